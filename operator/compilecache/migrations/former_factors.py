"""The factors that the first release read from a spec, to find what it stored. Nothing here may change."""

import re
from collections import defaultdict
from fnmatch import fnmatchcase

from compilecache.api.spec import KeyOptions
from compilecache.keys.arguments import factor_of, possible_secrets
from compilecache.keys.container import field_read_by, limit_factors
from compilecache.keys.key import hashed
from compilecache.support.objects import Object, dig, listed, mapped

_FLAG = re.compile(r"(--[A-Za-z][\w.-]{0,62}|-[A-Za-z]{1,3})(?:=(.*))?")
_GENERATED_VARIABLES = re.compile(
    r"LWS_(LEADER_ADDRESS|WORKER_INDEX)|(FQ_)?RAY_IP|RAY_(ADDRESS|CLUSTER_NAME|CLOUD_INSTANCE_ID)"
    r"|(PET_)?MASTER_ADDR|PET_RDZV_ENDPOINT|TPU_(NAME|WORKER_HOSTNAMES)"
    r"|INFERENCE_SERVICE_NAME|K_(SERVICE|CONFIGURATION|REVISION)"
)
_GENERATED_ADDRESS = re.compile(r"[a-z0-9][-a-z0-9]{0,62}-head-svc\b")  # KubeRay's, in commands too.
_GENERATED_METADATA = re.compile(
    r"(?!app\.)([^/]*\.)?(kubernetes\.io|k8s\.io|ray\.io|kubeflow\.org|knative\.dev|kserve\.io)/.*"
    r"|app|pod-template-(hash|generation)|controller-(revision-hash|uid)|job-name"
)
# KServe's own webhook turns this into an init container, but after ours has run.
_MODEL_ANNOTATIONS = ("internal.serving.kserve.io/storage-initializer-sourceuri",)
_POD_INDEX = "apps.kubernetes.io/pod-index"


def workload_factors(pod: Object, model: Object, options: KeyOptions) -> dict[str, str]:
    """Returns the factors of a pod, which must hold no nulls."""
    annotations = mapped(pod, "metadata", "annotations")
    values = _process(pod, model) | limit_factors(model) | _volumes(pod, model)
    values |= {f"annotation:{name}": annotations[name] for name in _MODEL_ANNOTATIONS if name in annotations}

    def kept(found: Object) -> Object:
        return {name: value for name, value in found.items() if not any(fnmatchcase(name, p) for p in options.ignore)}

    for container in listed(pod, "spec", "initContainers"):  # One of them may be what fetches the model.
        values[f"init:{container['name']}"] = kept(_process(pod, container))
    values = kept(values) | ({"salt": options.salt} if options.salt else {})
    return {name: value if name == "image" else hashed(value) for name, value in sorted(values.items())}


def rank_labels(model: Object, options: KeyOptions) -> tuple[str, ...]:
    """Returns the further labels that gave a rank. A StatefulSet's pods were alike, unless the model read its index."""
    read = {field_read_by(mapped(variable, "valueFrom")) for variable in listed(model, "env")}
    return tuple(filter(None, (options.rank_label, _POD_INDEX if ("labels", _POD_INDEX) in read else "")))


def _process(pod: Object, container: Object) -> Object:
    values: Object = {"image": container.get("image", "")} | _arguments(container)
    for variable in listed(container, "env"):
        if not _GENERATED_VARIABLES.fullmatch(variable["name"]):
            source = variable.get("valueFrom")
            value = _reference(pod, source) if source else _GENERATED_ADDRESS.sub("", str(variable.get("value", "")))
            unordered = variable["name"] == "KUBERAY_GEN_RAY_START_CMD"  # Its flags come in no fixed order.
            values[f"env:{variable['name']}"] = sorted(str(value).split()) if unordered else value
    return values | ({"envFrom": container["envFrom"]} if container.get("envFrom") else {})


def _arguments(container: Object) -> dict[str, list[str]]:
    """A flag and the word after it are one factor, also inside `sh -c`. All other words are the command."""
    line = " ".join(map(str, listed(container, "command") + listed(container, "args")))
    found: dict[str, list[str]] = defaultdict(list, command=[container.get("workingDir", "")])
    owner = "command"
    words = _GENERATED_ADDRESS.sub("", line).replace("\\\n", " ").split()
    secrets = possible_secrets(words)
    for word in words:
        if flag := _FLAG.fullmatch(word):
            owner = factor_of(flag[1], secrets)
            found[owner].append("")  # So that a flag without a value counts.
            if flag[2] is None:
                continue
        found[owner].append(flag[2] if flag else word)
        owner = "command"
    return dict(found)


def _reference(pod: Object, source: Object) -> object:
    """Returns what counts of a reference. A user's own label or annotation counts with its value."""
    kind, name = field_read_by(source)
    return [source, dig(pod, "metadata", kind, name) if name and not _GENERATED_METADATA.fullmatch(name) else None]


def _volumes(pod: Object, model: Object) -> Object:
    mounts = defaultdict(list)
    for container in [model, *listed(pod, "spec", "initContainers")]:
        for mount in listed(container, "volumeMounts"):
            mounts[mount["name"]].append([mount.get(part) for part in ("mountPath", "subPath", "subPathExpr")])
    return {
        f"volume:{volume['name']}": [source, mounts[volume["name"]]]
        for volume in listed(pod, "spec", "volumes")
        if volume["name"] in mounts and (source := _data_source(pod, volume))
    }


def _data_source(pod: Object, volume: Object) -> object:
    source = {kind: value for kind, value in volume.items() if kind not in ("name", "emptyDir")}
    if any("serviceAccountToken" in part for part in listed(volume, "projected", "sources")):
        return None
    if "downwardAPI" in source:
        return [_reference(pod, item) for item in listed(source, "downwardAPI", "items")]
    claim = dig(source, "persistentVolumeClaim", "claimName")
    if claim == f"{volume['name']}-{dig(pod, 'metadata', 'name')}":
        # A StatefulSet's claim: the owner says what is on it, and the ordinal does not.
        return dig(pod, "metadata", "labels", "leaderworkerset.sigs.k8s.io/name") or re.sub(r"-\d+$", "", claim)
    return source
