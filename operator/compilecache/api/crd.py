"""The CustomResourceDefinition, derived from the types beside this file."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import inspect

from compilecache.api import names
from compilecache.api.resource import CompileCache

_RULES = "x-kubernetes-validations"
_SCALARS = {inspect.StrType: "string", inspect.IntType: "integer", inspect.BoolType: "boolean"}
_COLUMNS = (
    ("Ready", "string", '.status.conditions[?(@.type=="Ready")].status', 0),
    ("Warm", "integer", ".status.pods.warm", 0),
    ("Cold", "integer", ".status.pods.cold", 0),
    ("Failed", "integer", ".status.pods.loadFailed", 0),
    ("Not injected", "integer", ".status.pods.notInjected", 1),
    ("Keys", "integer", ".status.store.keys", 1),
    ("Size", "string", ".status.store.size", 0),
    ("Last save", "date", ".status.store.lastSaveTime", 0),
    ("Seconds saved", "integer", ".status.startup.secondsSaved", 0),
    ("Problem", "string", '.status.conditions[?(@.type=="Degraded")].reason', 0),
    ("Age", "date", ".metadata.creationTimestamp", 0),
)


def definition(frameworks: Iterable[str]) -> dict[str, Any]:
    columns = [dict(zip(("name", "type", "jsonPath", "priority"), column, strict=True)) for column in _COLUMNS]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names.PLURAL}.{names.GROUP}", "annotations": {"helm.sh/resource-policy": "keep"}},
        "spec": {
            "group": names.GROUP,
            "scope": "Namespaced",
            "names": {"kind": names.KIND, "plural": names.PLURAL, "singular": names.KIND.lower(), "shortNames": ["cc"]},
            "versions": [
                {
                    "name": names.VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": root_schema(frameworks)},
                }
            ],
        },
    }


def root_schema(frameworks: Iterable[str]) -> dict[str, Any]:
    root = _schema(CompileCache)
    del root["required"]
    root["properties"]["spec"]["properties"]["frameworks"]["items"]["enum"] = [names.DEFAULT_FRAMEWORKS, *frameworks]
    root["properties"] |= {"metadata": {"type": "object"}, "status": _without_defaults(root["properties"]["status"])}
    return root | {
        "description": "A compile cache that annotated pods share.",
        _RULES: [{"rule": "size(self.metadata.name) <= 63", "message": "use a name of at most 63 characters"}],
    }


def _schema(annotation: Any) -> dict[str, Any]:
    """Returns a type's OpenAPI schema. msgspec's own has references and null types, which Kubernetes does not allow."""
    own: dict[str, Any] = {}
    rules: list[object] = []
    for meta in getattr(annotation, "__metadata__", ()):
        own |= {"description": meta.description} if meta.description else meta.extra_json_schema
        rules += own.pop(_RULES, [])
    bare = _bare(annotation.__origin__ if hasattr(annotation, "__metadata__") else annotation)
    rules = bare.pop(_RULES, []) + rules
    return bare | own | ({_RULES: rules} if rules else {})


def _bare(annotation: Any) -> dict[str, Any]:
    info = inspect.type_info(annotation)
    if isinstance(info, inspect.UnionType):
        members = [member for member in annotation.__args__ if member is not type(None)]
        if members[1:] == [bool]:
            return {"x-kubernetes-preserve-unknown-fields": True, "enum": [*members[0].__args__, False]}
        return _schema(members[0]) if len(members) == 1 else {"x-kubernetes-int-or-string": True}
    if isinstance(info, inspect.LiteralType):
        return {"type": "string", "enum": list(annotation.__args__)}
    if isinstance(info, inspect.EnumType):
        return {"type": "string", "enum": [member.value for member in annotation]}
    if isinstance(info, inspect.VarTupleType):
        return {"type": "array", "items": _schema(annotation.__args__[0])}
    if isinstance(info, inspect.DictType):
        if isinstance(info.value_type, inspect.AnyType):
            return {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        return {"type": "object", "additionalProperties": _schema(annotation.__args__[1])}
    if isinstance(info, inspect.StructType):
        fields = msgspec.structs.fields(annotation)
        required = [field.encode_name for field in fields if field.required]
        properties = {field.encode_name: _schema(field.type) | _default(field.default) for field in fields}
        return {"type": "object", "properties": properties} | ({"required": required} if required else {})
    return {"type": _SCALARS[type(info)]}


def _default(value: object) -> dict[str, object]:
    if isinstance(value, msgspec.Struct):
        return {"default": {}}  # Which makes the API server fill in the defaults of its fields.
    return {"default": value} if isinstance(value, str | bool) and value != "" else {}


def _without_defaults(node: dict[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in node.items() if name != "default"}
    if "properties" in kept:
        kept["properties"] = {name: _without_defaults(child) for name, child in kept["properties"].items()}
    return kept
