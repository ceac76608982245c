"""What a warm-up's pods need of their namespace. The manifests' ConfigMaps are not applied yet, so it gets copies."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from compilecache.cli.cluster.access import Cluster, ClusterError
from compilecache.cli.commands.warm.outcome import CannotWarmError
from compilecache.cli.manifests.config_maps import contents
from compilecache.cli.manifests.reading import Manifest
from compilecache.injection.copies import name_of
from compilecache.kube import resources
from compilecache.support.objects import Object

_CONFIG_MAP = "ConfigMap"
_KINDS = {
    **dict.fromkeys(("configMap", "configMapRef", "configMapKeyRef"), _CONFIG_MAP),
    **dict.fromkeys(("secret", "secretRef", "secretKeyRef"), "Secret"),
    "persistentVolumeClaim": "claim",
}
_RESOURCES = {_CONFIG_MAP: resources.CONFIG_MAPS, "Secret": resources.SECRETS, "claim": resources.CLAIMS}


class _Reference(NamedTuple):
    kind: str
    name: str
    body: Object


def copies_for(cluster: Cluster, workload: Object, coming: list[Manifest], suffix: str) -> dict[str, Object]:
    """Returns copies of the ConfigMaps that the manifests bring or change, by their real names.

    Raises CannotWarmError if the pods need anything else that the cluster lacks.
    """
    references = list(_references(workload["spec"]))
    wanted, copies = config_maps_of(workload), {}
    bodies = {name_of(found.body): found for found in coming if name_of(found.body) in wanted}
    for name, found in bodies.items():
        with found.must_be_valid():
            own = contents(found.body)
        live = None
        with suppress(ClusterError):  # Then it gets a copy, to be sure.
            live = cluster.get(resources.CONFIG_MAPS, name)
        if live is None or contents(live) != own:
            data = {part: found.body[part] for part in ("data", "binaryData") if found.body.get(part)}
            copies[name] = {"metadata": {"name": f"{name[:230].rstrip('-.')}-{suffix}"}} | data
    needed = {(each.kind, each.name) for each in references if not each.body.get("optional")}
    for kind, name in sorted(needed - {(_CONFIG_MAP, name) for name in bodies}):
        with suppress(ClusterError):  # The user may not be allowed to look. The pod will tell.
            if not cluster.get(_RESOURCES[kind], name):
                raise CannotWarmError(f"it needs the {kind} {name}, which is not in the cluster; apply that first")
    return copies


def config_maps_of(workload: Object) -> set[str]:
    return {each.name for each in _references(workload["spec"]) if each.kind == _CONFIG_MAP}


def point_at(copies: dict[str, Object], value: Object) -> None:
    for reference in _references(value):
        if reference.kind == _CONFIG_MAP and reference.name in copies:
            reference.body["name"] = name_of(copies[reference.name])


def _references(value: object) -> Iterator[_Reference]:
    if isinstance(value, list):
        for item in value:
            yield from _references(item)
    for field, inner in value.items() if isinstance(value, dict) else ():
        if field in _KINDS and isinstance(inner, dict):
            if name := inner.get("name") or inner.get("secretName") or inner.get("claimName"):
                yield _Reference(_KINDS[field], str(name), inner)
        else:
            yield from _references(inner)
