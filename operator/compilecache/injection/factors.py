"""The key factors that a pod's spec decides.

Everything counts, except what differs between like pods and what engines.py knows to be harmless. Values may be
secrets, so only their hashes are kept.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import pairwise

from compilecache.api.resource import without_nulls
from compilecache.api.spec import KeyOptions
from compilecache.cache.key import hashed
from compilecache.cache.rank import LWS
from compilecache.injection.engines import Harmless
from compilecache.injection.model import accelerators, field_read_by
from compilecache.support.objects import Object, dig, listed, mapped
from compilecache.support.quantities import parse_quantity

_FLAG = re.compile(r"(--[A-Za-z][\w.-]{0,62}|-[A-Za-z]{1,3})(?:=(.*))?")
_SHELL_OPERATOR = re.compile(r"[;&|<>].*")  # With what follows it in the same word.
_PLAIN_WORD = re.compile(r"[\w./:@+-]+")  # One that a shell leaves as it is.
_VARIABLE_REFERENCE = re.compile(r"\$[({]?(\w+)")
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
    launch = [model.get("image") or "", *(" ".join(map(str, listed(model, part))) for part in ("command", "args"))]
    return _factors(pod, model, options, Harmless("\n".join(launch), options.count))


def first_release_factors(pod: Object, model: Object, options: KeyOptions) -> dict[str, str]:
    """What the first release made of this pod. It knew of no harmless settings, so it has every factor that we have."""
    return _factors(pod, model, options, harmless=None)


def _factors(pod: Object, model: Object, options: KeyOptions, harmless: Harmless | None) -> dict[str, str]:
    pod, model = without_nulls(pod), without_nulls(model)
    annotations = mapped(pod, "metadata", "annotations")
    values = _process(pod, model, harmless) | _limits(model) | _volumes(pod, model)
    values |= {f"annotation:{name}": annotations[name] for name in _MODEL_ANNOTATIONS if name in annotations}

    def kept(found: Object) -> Object:
        return {name: value for name, value in found.items() if not any(fnmatchcase(name, p) for p in options.ignore)}

    for container in listed(pod, "spec", "initContainers"):  # One of them may be what fetches the model.
        values[f"init:{container['name']}"] = kept(_process(pod, container))
    values = kept(values) | ({"salt": options.salt} if options.salt else {})
    return {name: value if name == "image" else hashed(value) for name, value in sorted(values.items())}


def rank_labels(model: Object, options: KeyOptions) -> tuple[str, ...]:
    """A StatefulSet's pods are alike, unless the model asks which one it is."""
    read = {field_read_by(mapped(variable, "valueFrom")) for variable in listed(model, "env")}
    return tuple(filter(None, (options.rank_label, _POD_INDEX if ("labels", _POD_INDEX) in read else "")))


def _process(pod: Object, container: Object, harmless: Harmless | None = None) -> Object:
    values: Object = {"image": container.get("image", "")} | _arguments(container, harmless)
    for variable in listed(container, "env"):
        if not _GENERATED_VARIABLES.fullmatch(variable["name"]):
            source = variable.get("valueFrom")
            value = _reference(pod, source) if source else _GENERATED_ADDRESS.sub("", str(variable.get("value", "")))
            unordered = variable["name"] == "KUBERAY_GEN_RAY_START_CMD"  # Its flags come in no fixed order.
            values[f"env:{variable['name']}"] = sorted(str(value).split()) if unordered else value
    if harmless:
        values = _without_harmless_variables(values, harmless)
    return values | ({"envFrom": container["envFrom"]} if container.get("envFrom") else {})


def _without_harmless_variables(values: Object, harmless: Harmless) -> Object:
    """One that a counted factor refers to, as in `--model $(NAME)`, still counts."""
    counted = {n: value for n, value in values.items() if not (n.startswith("env:") and harmless.has_variable(n[4:]))}
    referred_to = {f"env:{name}" for name in _VARIABLE_REFERENCE.findall(str(list(counted.values())))}
    return {name: value for name, value in values.items() if name in counted or name in referred_to}


def _arguments(container: Object, harmless: Harmless | None) -> dict[str, list[str]]:
    """A flag and the word after it are one factor, also inside `sh -c`. All other words are the command."""
    elements = map(str, listed(container, "command") + listed(container, "args"))
    # A harmless flag's values end with its line, and so also with a script or with an empty element.
    text = " ".join(element if element.split() == [element] else f"{element} \n" for element in elements)
    lines = [line.split() for line in _GENERATED_ADDRESS.sub("", text).replace("\\\n", " ").split("\n")]
    found: dict[str, list[str]] = defaultdict(list, command=[container.get("workingDir", "")])
    owner = "command"
    for word in (word for line in lines for word in (_without_harmless_flags(line, harmless) if harmless else line)):
        if flag := _FLAG.fullmatch(word):
            owner = f"arg:{flag[1]}"
            found[owner].append("")  # So that a flag without a value counts.
            if flag[2] is None:
                continue
        if word:
            found[owner].append(flag[2] if flag else word)
        owner = "command"
    return dict(found)


def _without_harmless_flags(line: list[str], harmless: Harmless) -> Iterator[str]:
    """An empty word stands where one was, so that the flag before it does not take the next word for its value."""
    values_left = 0
    for before, word in pairwise(["", *line]):
        flag, follows_flag = _FLAG.fullmatch(word), before.startswith("-")
        taken = harmless.values_of(flag[1]) if flag else None
        if flag and taken is not None:
            values_left = taken if flag[2] is None else 0
            yield ""
        elif values_left and not word.startswith("-") and (follows_flag or _PLAIN_WORD.fullmatch(word)):
            values_left -= 1
        else:
            values_left = 0
            yield word
            continue
        if next_command := _SHELL_OPERATOR.search(word):
            values_left = 0
            yield next_command[0]


def _reference(pod: Object, source: Object) -> object:
    """A label or annotation of the user's is part of the spec, and may be all that names the model."""
    kind, name = field_read_by(source)
    return [source, dig(pod, "metadata", kind, name) if name and not _GENERATED_METADATA.fullmatch(name) else None]


def _limits(model: Object) -> Object:
    cpu = dig(model, "resources", "limits", "cpu")  # Inductor builds the thread count into its kernels.
    amounts = accelerators(model) | ({"cpu": round(parse_quantity(cpu), 3)} if cpu else {})
    return {f"limit:{name}": amount for name, amount in amounts.items()}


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
        return dig(pod, "metadata", "labels", f"{LWS}/name") or re.sub(r"-\d+$", "", claim)
    return source
