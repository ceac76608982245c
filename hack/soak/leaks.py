"""Seeks the planted secret in all that we store, log and report."""

import tempfile
from collections import Counter
from pathlib import Path

from hack.soak.fleet import SECRET
from hack.testbed import commands
from hack.testbed.cluster import SYSTEM
from hack.testbed.space import is_injected
from tests.helpers import stored_content

_SCRIPT = b"\nimport os\nos.environ['"


class Leaks:
    def __init__(self, fleet):
        self.fleet, self.cluster, self.space = fleet, fleet.cluster, fleet.space
        self.found, self.searched = set(), Counter()

    def search_what_is_told(self):
        self._search("Events", self.space.events())
        for name in self.fleet.caches:
            self._search("statuses", self.space.status(name))
        for replica in self.cluster.items("pods", SYSTEM, "app.kubernetes.io/instance=compilecache"):
            self._search("logs", self.cluster.get("pods", SYSTEM, f"{replica['metadata']['name']}/log"))
        for pod in filter(is_injected, self.space.pods(self.fleet.some_cache())):
            self._search("logs", [pod["status"], self.space.log(pod, "compile-cache-save")])

    def search_a_store(self, name):
        with tempfile.TemporaryDirectory(dir=self.cluster.volumes) as folder:
            commands.said(self.space, "sync", f"cc://{self.space.name}/{name}", folder)  # It skips what is damaged.
            stored = stored_content(Path(folder))
        self.searched["stored scripts of torch's"] += stored.count(_SCRIPT)
        self._search("stores", stored)

    def _search(self, kind, content):
        self.searched[kind] += 1
        if SECRET in str(content):
            self.found.add(f"{kind} {self.searched[kind]}")
