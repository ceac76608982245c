"""The key factors that a pod's spec decides.

Everything counts, except what controllers generate and what engines.py knows to be harmless. Values may be secrets, so
only their hashes are kept.
"""

import re
from collections import defaultdict

from compilecache.api import names
from compilecache.api.spec import KeyOptions
from compilecache.cache.controllers import KSERVE_MODEL_ADDRESS, LWS
from compilecache.cache.key import hashed, matches_any
from compilecache.cache.rank import holds_the_rank, labels_with_a_rank
from compilecache.injection.arguments import argument_factors
from compilecache.injection.device import device_of
from compilecache.injection.engines import HarmlessSettings
from compilecache.injection.generated import Generated, without_addresses
from compilecache.injection.model import field_read_by, limit_factors
from compilecache.support.objects import Object, dig, listed, mapped

_VARIABLE_REFERENCE = re.compile(r"\$[({]?(\w+)")
_HOLDS_NO_MODEL = re.compile(r"/(dev|run|var/run|tmp/ray)(/.*)?|.*[/_.-]logs?(/.*)?")


class Factors:
    """The factors of one pod, which must hold no nulls."""

    def __init__(self, pod: Object, model: Object, options: KeyOptions) -> None:
        self._pod, self._model, self._options = pod, model, options
        self._sidecars = self._supplying_sidecars()
        self._generated = Generated(pod, [model, *listed(pod, "spec", "initContainers"), *self._sidecars])
        # Labels that give a rank, beside the controllers' own.
        self.rank_labels = tuple(filter(None, (options.rank_label, *self._generated.index_labels)))

    def hashes(self) -> dict[str, str]:
        pod, model, options = self._pod, self._model, self._options
        launch = [model.get("image", ""), *(" ".join(map(str, listed(model, part))) for part in ("command", "args"))]
        init_containers = [
            container
            for container in listed(pod, "spec", "initContainers")
            if not self._generated.has("init_containers", container["name"])
        ]
        values = self._process(model, HarmlessSettings("\n".join(launch), options.count)) | limit_factors(model)
        values |= self._volumes([model, *init_containers, *self._sidecars])
        # KServe's own webhook turns this into an init container, but after ours has run.
        if address := dig(pod, "metadata", "annotations", KSERVE_MODEL_ADDRESS):
            values[f"annotation:{KSERVE_MODEL_ADDRESS}"] = address
        for kind, containers in (("init", init_containers), ("sidecar", self._sidecars)):  # One may fetch the model.
            values |= {f"{kind}:{other['name']}": self._other_container(other) for other in containers}
        never_ignored = {"salt": options.salt, "device": device_of(pod, model)}
        values = self._without_ignored(values) | {name: value for name, value in never_ignored.items() if value}
        return {name: value if name == "image" else hashed(value) for name, value in sorted(values.items())}

    def _other_container(self, container: Object) -> Object:
        """Returns what counts of another container. Its rank is left out, so that the ranks still share kernels."""
        values = self._without_ignored(self._process(container))
        if labels_with_a_rank(mapped(self._pod, "metadata", "labels"), self.rank_labels):
            return {name: value for name, value in values.items() if not holds_the_rank(name)}
        return values

    def _is_ignored(self, factor: str) -> bool:
        return matches_any(factor, self._options.ignore)

    def _without_ignored(self, values: Object) -> Object:
        return {name: value for name, value in values.items() if not self._is_ignored(name)}

    def _process(self, container: Object, harmless: HarmlessSettings | None = None) -> Object:
        def left_out(flag: str) -> int | None:
            is_generated = self._generated.has("options", flag.removeprefix("--").replace("_", "-"))
            if is_generated and not matches_any(f"arg:{flag}", self._options.count):
                return 1
            return harmless.values_of(flag) if harmless else None

        words = [without_addresses(str(word)) for word in listed(container, "command") + listed(container, "args")]
        values: Object = {"image": _image(container.get("image", ""))}
        values |= argument_factors(words, container.get("workingDir", ""), left_out, self._is_ignored)
        for variable in listed(container, "env"):
            if not self._generated.has_variable(name := variable["name"]) or matches_any(
                f"env:{name}", self._options.count
            ):
                values[f"env:{name}"] = self._value(variable)
        if harmless:
            values = _without_harmless_variables(values, harmless)
        paths = [mount.get("subPathExpr") for mount in listed(container, "volumeMounts")]
        referred_to = _VARIABLE_REFERENCE.findall(str([*values.values(), *paths]))
        for variable in listed(container, "env"):
            if (name := variable["name"]) in referred_to and self._generated.has("names", name):
                values[f"env:{name}"] = self._value(variable)
        return values | ({"envFrom": container["envFrom"]} if container.get("envFrom") else {})

    def _value(self, variable: Object) -> object:
        if source := variable.get("valueFrom"):
            return self._reference(source)
        text = without_addresses(str(variable.get("value", "")))
        return sorted(text.split()) if variable["name"] == "KUBERAY_GEN_RAY_START_CMD" else text  # In no fixed order.

    def _reference(self, source: Object) -> object:
        """Returns what counts of a reference.

        A user's own label or annotation counts with its value, which may name the model.
        """
        kind, name = field_read_by(source)
        is_the_users = name and not self._generated.has("metadata", name)
        return [source, dig(self._pod, "metadata", kind, name) if is_the_users else None]

    def _supplying_sidecars(self) -> list[Object]:
        """Returns the other containers that can write to a volume in which the model may look for its files."""
        mounts = listed(self._model, "volumeMounts")
        read = {mount["name"] for mount in mounts if not _HOLDS_NO_MODEL.fullmatch(mount["mountPath"])}
        return [
            container
            for container in listed(self._pod, "spec", "containers")
            if container["name"] != self._model["name"]
            and any(mount["name"] in read and not mount.get("readOnly") for mount in listed(container, "volumeMounts"))
        ]

    def _volumes(self, containers: list[Object]) -> Object:
        mounts, found = defaultdict(list), {}
        for mount in (mount for container in containers for mount in listed(container, "volumeMounts")):
            mounts[mount["name"]].append([mount.get(part) for part in ("mountPath", "subPath", "subPathExpr")])
        for volume in listed(self._pod, "spec", "volumes"):
            if (own := mounts.get(name := volume["name"])) and (source := self._data_source(volume)):
                found[f"volume:{own[0][0] if self._generated.has('volumes', name) else name}"] = [source, own]
        return found

    def _data_source(self, volume: Object) -> object:
        source = {kind: value for kind, value in volume.items() if kind not in ("name", "emptyDir")}
        claim = dig(source, "persistentVolumeClaim", "claimName")
        name = claim or dig(source, "secret", "secretName") or dig(source, "configMap", "name") or ""
        has_token = any("serviceAccountToken" in part for part in listed(volume, "projected", "sources"))
        if has_token or self._generated.has("sources", name):
            return None
        if names.WARMS in mapped(self._pod, "metadata", "annotations") and (
            stands_for := dig(source, "ephemeral", "volumeClaimTemplate", "metadata", "annotations", names.WARMS)
        ):
            return stands_for  # A warm-up's empty volume counts as the StatefulSet's claim that it stands for.
        if "downwardAPI" in source:
            return [self._reference(item) for item in listed(source, "downwardAPI", "items")]
        if claim == f"{volume['name']}-{dig(self._pod, 'metadata', 'name')}":
            # A StatefulSet's claim: the owner says what is on it, and the ordinal does not.
            return dig(self._pod, "metadata", "labels", f"{LWS}/name") or re.sub(r"-\d+$", "", claim)
        return source


def _image(reference: str) -> str:
    """Returns the digest if there is one, since it names the same image in every registry."""
    return reference.rpartition("@")[2]


def _without_harmless_variables(values: Object, harmless: HarmlessSettings) -> Object:
    """Leaves out the harmless variables, except those that a counted factor refers to, as in `--model $(NAME)`."""
    counted = {n: value for n, value in values.items() if not (n.startswith("env:") and harmless.has_variable(n[4:]))}
    referred_to = {f"env:{name}" for name in _VARIABLE_REFERENCE.findall(str(list(counted.values())))}
    return {name: value for name, value in values.items() if name in counted or name in referred_to}
