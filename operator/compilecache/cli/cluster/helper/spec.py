"""A helper pod is cut from one that the webhook has injected in a dry run.

It is not injected itself, so it counts in no status, and one that is stuck pauses nothing.
"""

from compilecache.api import names
from compilecache.injection.containers import agent_command
from compilecache.injection.volumes import GCS_FUSE_SIDECAR
from compilecache.support.objects import Object, cloned, listed, mapped

_OPTED_OUT = {names.ENABLED: "false"}  # Or a labelled namespace would have it injected.
_AMOUNTS = {"cpu": "500m", "memory": "256Mi", "ephemeral-storage": "1Gi"}
_LOCKED_DOWN = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
# The agent's user and resources follow the model's, so a policy may admit one of these and refuse another.
_MODELS: dict[str, Object] = {
    "a plain pod": {},
    "a pod with resources": {"resources": {"limits": _AMOUNTS}},
    "a non-root pod": {"securityContext": _LOCKED_DOWN},
    "a non-root pod with resources": {"securityContext": _LOCKED_DOWN, "resources": {"limits": _AMOUNTS}},
}


def sample_pods(image: str, name: str, labels: dict[str, str], **spec: object) -> dict[str, Object]:
    """Returns pods that stand in for a model's, by their description. They want no cache yet."""
    # It never passes its probe, so that no Service that its labels match sends it requests.
    own = {"name": "model", "image": image, "readinessProbe": {"tcpSocket": {"port": 1}}}
    return {
        title: {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "generateName": f"{name}-",
                "labels": {"app.kubernetes.io/name": name} | labels,
                "annotations": dict(_OPTED_OUT),
            },
            "spec": {"containers": [own | model], "restartPolicy": "Never"} | spec,
        }
        for title, model in _MODELS.items()
    }


def helper_container(agent: Object, name: str, module: str, *arguments: str) -> Object:
    kept = {field: value for field, value in agent.items() if field not in ("restartPolicy", "lifecycle")}
    command = agent_command(*arguments, module=module)
    return kept | {"name": name, "command": command, "terminationMessagePolicy": "FallbackToLogsOnError"}


def helper_pod(sample: Object, injected: Object, label: str, *containers: Object) -> Object:
    """Returns a pod in which all containers but the last are init containers. No CompileCache may be named `label`."""
    pod, annotations = cloned(sample), mapped(injected, "metadata", "annotations")
    mounted = {mount["name"] for container in containers for mount in listed(container, "volumeMounts")}
    asked = {GCS_FUSE_SIDECAR: annotations[GCS_FUSE_SIDECAR]} if GCS_FUSE_SIDECAR in annotations else {}
    pod["metadata"] = {
        "labels": pod["metadata"]["labels"] | {names.CACHE: label},  # As a NetworkPolicy may ask for.
        "annotations": asked | _OPTED_OUT | {names.HELPER_FOR: annotations[names.CACHE]},
    }
    pod["spec"] |= {
        "initContainers": list(containers[:-1]),
        "containers": [containers[-1] | {"readinessProbe": pod["spec"]["containers"][0]["readinessProbe"]}],
        "volumes": [volume for volume in injected["spec"]["volumes"] if volume["name"] in mounted],
        "imagePullSecrets": listed(injected, "spec", "imagePullSecrets"),
    }
    return pod
