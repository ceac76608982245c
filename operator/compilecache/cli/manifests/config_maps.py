"""The ConfigMaps among a command's manifests, as the pods beside them would read them."""

import base64
from collections.abc import Iterator

from compilecache.agent.observing.config_maps import File, look_at_config
from compilecache.api import names
from compilecache.injection.containers import agents_of
from compilecache.injection.observed import config_maps_in
from compilecache.protocol.pod_config import PodConfig
from compilecache.support.objects import Object, listed, mapped, named


def read_by(pod: Object) -> list[str]:
    """Returns the names of the ConfigMaps that count in an injected pod's key."""
    return sorted({source["name"] for sources in _mounted(pod).values() for source in sources})


def factors_of(pod: Object, config: PodConfig, config_maps: dict[str, Object]) -> dict[str, str]:
    """Returns the factors that an injected pod would observe in these ConfigMaps, which are by their names."""
    files: dict[str, bytes] = {}
    for folder, sources in _mounted(pod).items():
        for source in sources:
            data = contents(config_maps.get(source["name"], {}))
            paths = {item["path"]: item["key"] for item in listed(source, "items")} or {key: key for key in data}
            files |= {f"{folder}/{path}": data[key] for path, key in paths.items() if key in data}

    def files_at(place: str) -> Iterator[File]:
        for path, content in files.items():
            if f"{path}/".startswith(f"{place}/"):
                yield File(path.removeprefix(place).lstrip("/"), content)

    return look_at_config(config.observed, files_at).factors


def contents(config_map: Object) -> dict[str, bytes]:
    texts = {key: str("" if text is None else text).encode() for key, text in mapped(config_map, "data").items()}
    return texts | {key: base64.b64decode(text) for key, text in mapped(config_map, "binaryData").items()}


def _mounted(pod: Object) -> dict[str, list[Object]]:
    """Returns the references to ConfigMaps that the agent mounts, by its folder for them."""
    mounts = (mount for agent in agents_of(pod) for mount in listed(agent, "volumeMounts"))
    return {
        mount["mountPath"]: config_maps_in(named(listed(pod, "spec", "volumes"), mount["name"]))
        for mount in mounts
        if mount["mountPath"].startswith(names.OBSERVED_MOUNTS)
    }
