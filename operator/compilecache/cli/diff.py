"""inject --diff: the key factors in which workloads differ."""

import json

from msgspec import Struct

from compilecache.cache.key import Key, factor_label
from compilecache.cli.manifests import Manifest
from compilecache.cli.output import say
from compilecache.cli.templates import key_of_spec
from compilecache.injection.containers import config_of
from compilecache.injection.copies import name_of
from compilecache.support.objects import Object
from compilecache.support.text import printable

_LONGEST_LINE = 10_000


class Workload(Struct):
    owner: Manifest
    pods: dict[str, Object]  # By the field that holds each one's template.

    def keys(self) -> dict[str, Key]:
        configs = ((role, pod, config_of(pod)) for role, pod in self.pods.items())
        return {role: key_of_spec(pod, config) for role, pod, config in configs if config}

    def title(self, role: str) -> str:
        return name_of(self.owner.body) + (f" ({role})" if len(self.pods) > 1 else "")


def compare(workloads: list[Workload], as_json: bool) -> int:
    """Compares each pod with the first workload's of the same role, or else with its first."""
    cached = [(workload, keys) for workload in workloads if (keys := workload.keys())]
    if len(cached) < 2:
        say(f"--diff needs two workloads that get a cache, and the input holds {len(cached)}")
        return 1
    (first, first_keys), *others = cached
    rows = []
    for workload, keys in others:
        for role, key in keys.items():
            peer_role = role if role in first_keys else next(iter(first_keys))
            name, peer, differs = workload.title(role), first.title(peer_role), key.differences(first_keys[peer_role])
            rows.append({"name": name, "comparedWith": peer, "differs": differs})
            if name == peer:  # Two versions of one workload.
                name, peer = f"{name} ({workload.owner.place})", f"{peer} ({first.owner.place})"
            words = "; ".join(map(factor_label, differs))
            verdict = f"differs from {peer} in: {words}" if words else f"has the same key as {peer}"
            if not as_json:
                print(printable(f"{name} {verdict}", _LONGEST_LINE))
    if as_json:
        print(json.dumps(rows, indent=2))
    return 0
