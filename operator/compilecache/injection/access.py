"""What the agent needs of the model to reach a bucket: its workload identity, and its proxy.

A cloud's webhook that ran before ours has given the identity to the model, and not to our containers. Variables and
mounts keep their names, so that such a webhook adds nothing twice.
"""

import re

from compilecache.api import names
from compilecache.api.resource import CompileCache, as_object
from compilecache.support.objects import Object, cloned, dig, listed

_TOKEN_FILES = (
    *("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    *("AZURE_FEDERATED_TOKEN_FILE", "GOOGLE_APPLICATION_CREDENTIALS"),
)
_SETTINGS = (
    *("AWS_ROLE_ARN", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_REGION", "AWS_DEFAULT_REGION"),
    *("AZURE_CLIENT_ID", "AZURE_TENANT_ID", "AZURE_AUTHORITY_HOST", "AZURE_STORAGE_ACCOUNT_NAME"),
)


def agent_access(model: Object, cache: CompileCache) -> Object:
    """Returns the env, envFrom and volumeMounts of our containers. agent.env beats what comes from the model."""
    given = as_object(cache.spec.agent.env)
    copied, sources, mounts = list[Object](), list[Object](), list[Object]()
    if cache.spec.storage.bucket:
        identity, mounts = _workload_identity(model)
        replaced = {variable["name"].upper() for variable in given}
        copied = identity + [variable for variable in _proxy(model) if variable["name"].upper() not in replaced]
        sources = _config_maps(model)
    env = {variable["name"]: _optional(variable) for variable in copied + given}
    return {"env": list(env.values()), "volumeMounts": mounts} | ({"envFrom": sources} if sources else {})


def _workload_identity(model: Object) -> tuple[list[Object], list[Object]]:
    env = [v for v in listed(model, "env") if v["name"] in _TOKEN_FILES + _SETTINGS and v.get("value")]
    files = {variable["name"]: variable["value"] for variable in env if variable["name"] in _TOKEN_FILES}.values()
    mounts = [
        mount | {"readOnly": True}
        for mount in listed(model, "volumeMounts")
        if any(_holds(mount, file) for file in files)
        and not _holds(mount, names.MOUNTS)
        # These two would need more of the model than we copy.
        and not (mount.get("subPathExpr") or mount.get("mountPropagation"))
    ]
    return (env, mounts) if mounts else ([], [])


def _holds(mount: Object, path: str) -> bool:
    return f"{path}/".startswith(mount["mountPath"].rstrip("/") + "/")


def _proxy(model: Object) -> list[Object]:
    """Returns the model's proxy variables, with the earlier ones that they refer to, as in http://$(NODE_IP):3128."""
    found: list[Object] = []
    referred_to: set[str] = set()
    for variable in reversed(listed(model, "env")):
        is_wanted = variable["name"].upper() in names.PROXY_VARIABLES or variable["name"] in referred_to
        if is_wanted and not dig(variable, "valueFrom", "fileKeyRef"):  # That would need a volume of the model's.
            found.insert(0, variable)
            referred_to.update(re.findall(r"\$\((\w+)\)", str(variable.get("value"))))
    return found


def _config_maps(model: Object) -> list[Object]:
    """Returns the model's ConfigMaps, which may hold proxy variables.

    Under a prefix, their other variables do nothing.
    """
    return [
        {"prefix": names.FROM_THE_MODEL, "configMapRef": source["configMapRef"] | {"optional": True}}
        for source in listed(model, "envFrom")
        if source.get("configMapRef") and not source.get("prefix")
    ]


def _optional(variable: Object) -> Object:
    """Returns the variable with its reference made optional.

    A missing Secret would otherwise keep the pod from starting.
    """
    variable = cloned(variable)
    for kind in ("secretKeyRef", "configMapKeyRef"):
        if reference := dig(variable, "valueFrom", kind):
            reference["optional"] = True
    return variable
