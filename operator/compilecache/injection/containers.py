"""The volumes and containers that a pod gets."""

import msgspec
from msgspec import Struct

from compilecache.api import names
from compilecache.api.agent import OperatorContact, PodConfig
from compilecache.api.resource import CompileCache
from compilecache.injection.resources import Budget
from compilecache.support.objects import Object, append, cloned, dig, listed, made, named

_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
_TOKEN_LIFE = 86400  # Each new token costs the API server a request from the kubelet, and a review by each replica.


class Installation(Struct, frozen=True):
    """What the chart decides."""

    image: str
    pull_policy: str = "IfNotPresent"
    pull_secrets: tuple[str, ...] = ()
    operator: OperatorContact | None = None


def add_volumes(pod: Object, cache: CompileCache) -> list[Object]:
    """Returns their mounts. The first is the cache root, and the others are for our containers alone."""
    root = _add_volume(pod, "compile-cache", {"emptyDir": {}})  # With a sizeLimit, a large cache would evict the pod.
    annotations = made(pod, "metadata", "annotations")
    annotations[_SAFE_TO_EVICT] = ",".join(filter(None, (annotations.get(_SAFE_TO_EVICT), root)))
    mounts: list[Object] = [{"name": root, "mountPath": names.ROOT}]
    if cache.claim_name:
        mounts.append(_add_claim(pod, cache.claim_name, cache.only_reads))
    for path, user in ((names.CREDENTIALS_MOUNT, cache.spec.storage.bucket), (names.SIGNING_MOUNT, cache.spec.signing)):
        if user and user.secret_name:
            # Optional, or a missing Secret would keep the pod from starting. Files, as they follow its changes.
            source = {"secret": {"secretName": user.secret_name, "optional": True}}
            name = _add_volume(pod, f"compile-cache-{path.rpartition('/')[2]}", source)
            mounts.append({"name": name, "mountPath": path, "readOnly": True})

    sources = [
        {"downwardAPI": {"items": [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]}},
        {"serviceAccountToken": {"path": "token", "audience": names.TOKEN_AUDIENCE, "expirationSeconds": _TOKEN_LIFE}},
    ]
    about = _add_volume(pod, "compile-cache-pod", {"projected": {"sources": sources}})
    return [*mounts, {"name": about, "mountPath": names.POD_MOUNT, "readOnly": True}]


def _add_claim(pod: Object, claim_name: str, read_only: bool) -> Object:
    access = {"readOnly": True} if read_only else {}
    # The kubelet waits for ever on a pod that lists one claim twice.
    own = [
        v["name"] for v in listed(pod, "spec", "volumes") if dig(v, "persistentVolumeClaim", "claimName") == claim_name
    ]
    source = {"persistentVolumeClaim": {"claimName": claim_name} | access}
    return {
        "name": own[0] if own else _add_volume(pod, "compile-cache-store", source),
        "mountPath": names.STORE_MOUNT,
    } | access


def _add_volume(pod: Object, name: str, source: Object) -> str:
    while named(listed(pod, "spec", "volumes"), name):
        name += "-x"
    append(pod["spec"], "volumes", {"name": name, **source})
    return name


def add_agents(pod: Object, installation: Installation, config: PodConfig, shared: Object, budget: Budget) -> None:
    """They come last, so that the user's init containers run as they always did. `shared` goes into both."""

    def agent(name: str, role: str, resources: Object) -> Object:
        return {
            "name": name,
            "image": installation.image,
            "imagePullPolicy": installation.pull_policy,
            "command": _command(role),
            "resources": resources,
            **cloned(shared | {"env": [_variable(names.CONFIG_VARIABLE, config), *shared["env"]]}),
        }

    loader, sidecar = agent(names.LOADER, "load", budget.loader), agent(names.SIDECAR, "sidecar", budget.sidecar)
    sidecar |= {"restartPolicy": "Always", "lifecycle": {"preStop": {"exec": {"command": _command("prestop")}}}}
    if installation.operator:
        append(sidecar, "env", _variable(names.OPERATOR_VARIABLE, installation.operator))
    append(pod["spec"], "initContainers", loader, sidecar)
    present = listed(pod, "spec", "imagePullSecrets")
    append(pod["spec"], "imagePullSecrets", *({"name": s} for s in installation.pull_secrets if not named(present, s)))


def config_of(pod: Object) -> PodConfig | None:
    """None unless the pod is injected."""
    value = named(listed(_agent(pod, names.LOADER), "env"), names.CONFIG_VARIABLE).get("value")
    try:
        return msgspec.json.decode(value, type=PodConfig) if value else None
    except (ValueError, RecursionError):
        return None


def repair_sidecar(pod: Object) -> None:
    """For when an old webhook has dropped the restartPolicy, which it may do once more after us.

    Then the hook must be gone, or the API server refuses the pod, and the sidecar must know that it may be in the way.
    """
    sidecar = _agent(pod, names.SIDECAR)
    if not sidecar or sidecar.get("restartPolicy") == "Always":
        return
    sidecar["restartPolicy"] = "Always"
    sidecar.pop("lifecycle", None)
    if variable := named(listed(sidecar, "env"), names.OPERATOR_VARIABLE):
        contact = msgspec.json.decode(variable["value"], type=OperatorContact)
        variable |= _variable(names.OPERATOR_VARIABLE, msgspec.structs.replace(contact, maybe_plain=True))


def _agent(pod: Object, name: str) -> Object:
    return named(listed(pod, "spec", "initContainers"), name)


def _command(role: str) -> list[str]:
    return ["python", "-I", "-m", "compilecache.agent.pod", role]  # -I: other webhooks set PYTHONPATH everywhere.


def _variable(name: str, value: Struct) -> Object:
    # The kubelet would expand $(NAME) in a user's text.
    return {"name": name, "value": msgspec.json.encode(value).decode().replace("$", "\\u0024")}
