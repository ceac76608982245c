"""Workload identity. A cloud's webhook that ran before ours has given it to the model, and not to our containers."""

from compilecache.api import names
from compilecache.support.objects import Object, listed

_TOKEN_FILES = (
    *("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    *("AZURE_FEDERATED_TOKEN_FILE", "GOOGLE_APPLICATION_CREDENTIALS"),
)
_SETTINGS = (
    *("AWS_ROLE_ARN", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_REGION", "AWS_DEFAULT_REGION"),
    *("AZURE_CLIENT_ID", "AZURE_TENANT_ID", "AZURE_AUTHORITY_HOST"),
)


def workload_identity(model: Object) -> tuple[list[Object], list[Object]]:
    """The variables and the mounts to copy. They keep their names, so that such a webhook adds nothing twice."""
    env = [v for v in listed(model, "env") if v["name"] in _TOKEN_FILES + _SETTINGS and v.get("value")]
    files = [variable["value"] for variable in env if variable["name"] in _TOKEN_FILES]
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
