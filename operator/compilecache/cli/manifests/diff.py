"""inject --diff: the key factors in which workloads differ."""

import json
from collections.abc import Iterator

from msgspec import Struct, field

from compilecache.cli.manifests import config_maps
from compilecache.cli.manifests.reading import Manifest, of_kind
from compilecache.cli.manifests.templates import key_of_spec
from compilecache.cli.output import say
from compilecache.injection.containers import config_of
from compilecache.injection.copies import name_of
from compilecache.keys.key import Key, hashed, labels_of
from compilecache.protocol.pod_config import PodConfig
from compilecache.support.objects import Object, dig
from compilecache.support.text import printable

_LONGEST_LINE = 10_000


class Workload(Struct):
    owner: Manifest
    pods: dict[str, Object]  # By the field that holds each one's template.
    config_maps: dict[str, Manifest] = field(default_factory=dict)  # Those of the input that it reads, by their names.

    @property
    def configs(self) -> dict[str, PodConfig]:
        return {role: config for role, pod in self.pods.items() if (config := config_of(pod))}

    def title(self, role: str) -> str:
        return name_of(self.owner.body) + (f" ({role})" if len(self.pods) > 1 else "")

    def key(self, role: str, unseen: set[str]) -> Key:
        """Returns a pod's key. The ConfigMaps in `unseen` count by their names."""
        pod, config = self.pods[role], self.configs[role]
        seen = {name: found.body for name, found in self.config_maps.items() if name not in unseen}
        observed = config_maps.factors_of(pod, config, seen)
        observed |= {f"ConfigMap {name}": hashed(name) for name in config_maps.read_by(pod) if name in unseen}
        return Key(key_of_spec(pod, config).factors | self._of_its_leader(role), observed)

    def _of_its_leader(self, role: str) -> dict[str, str]:
        """Returns the factor that a LeaderWorkerSet's worker gets from its leader's spec."""
        leader = self.configs.get(role.replace(".workerTemplate", ".leaderTemplate"))
        return {"group": hashed(leader.factors)} if leader and role.endswith(".workerTemplate") else {}

    def missing(self, role: str) -> set[str]:
        return set(config_maps.read_by(self.pods[role])) - self.config_maps.keys()

    def unseen(self, role: str) -> Iterator[str]:
        config = self.configs[role]
        if config.observed.image == "tag":
            yield f"the image behind {config.image}"
        yield from (f"ConfigMap {name}" for name in sorted(self.missing(role)))
        yield from (f"code in {volume.factor.removeprefix('code:')}" for volume in config.observed.code)


def compare(workloads: list[Workload], files: list[list[Manifest]], as_json: bool) -> int:
    """Compares each pod with the first workload's of the same role, or else with its first."""
    cached = [workload for workload in workloads if workload.configs]
    if len(cached) < 2:
        say(f"--diff needs two workloads that get a cache, and the input holds {len(cached)}")
        return 1
    _hand_out_config_maps(cached, files)
    first, *others = cached
    rows, everything_unseen = [], []
    for workload in others:
        for role in workload.configs:
            peer_role = role if role in first.configs else next(iter(first.configs))
            missing = workload.missing(role) | first.missing(peer_role)
            differs = workload.key(role, missing).differences(first.key(peer_role, missing))
            unseen = list(dict.fromkeys([*first.unseen(peer_role), *workload.unseen(role)]))
            everything_unseen += unseen
            name, peer = workload.title(role), first.title(peer_role)
            rows.append({"name": name, "comparedWith": peer, "differs": differs, "unseen": unseen})
            if name == peer:  # Two versions of one workload.
                name, peer = f"{name} ({workload.owner.place})", f"{peer} ({first.owner.place})"
            verdict = f"differs from {peer} in: {labels_of(differs)}" if differs else f"has the same key as {peer}"
            if not as_json:
                print(printable(f"{name} {verdict}", _LONGEST_LINE))
    if as_json:
        print(json.dumps(rows, indent=2))
    elif everything_unseen:
        parts = "; ".join(dict.fromkeys(everything_unseen))
        say(f"these count in a pod's key too, and the input does not show them: {parts}")
    return 0


def _hand_out_config_maps(workloads: list[Workload], files: list[list[Manifest]]) -> None:
    """Gives each workload its version of the ConfigMaps that it reads.

    If there is one version for each reader, they pair up in their order. Otherwise a workload gets the last one in its
    own file, or else in the files that hold no workload.
    """
    everything = [found for file in files for found in file]
    owners = {id(workload.owner) for workload in workloads}
    shared = [found for file in files if owners.isdisjoint(map(id, file)) for found in file]
    wanted = [{name for pod in workload.pods.values() for name in config_maps.read_by(pod)} for workload in workloads]
    for name in set[str]().union(*wanted):
        readers = [workload for workload, names in zip(workloads, wanted, strict=True) if name in names]
        for number, workload in enumerate(readers):
            namespace = dig(workload.owner.body, "metadata", "namespace")
            own_file = next(file for file in files if id(workload.owner) in map(id, file))
            own, versions = (of_kind(found, "ConfigMap", namespace, name) for found in (own_file, everything))
            if len(own) != 1:
                own = [versions[number]] if len(versions) == len(readers) else own
            if found := own or of_kind(shared, "ConfigMap", namespace, name):
                with found[-1].must_be_valid():
                    config_maps.contents(found[-1].body)
                workload.config_maps[name] = found[-1]
