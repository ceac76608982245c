"""Warnings for whoever applies an object that has one of our labels or annotations in vain."""

from collections.abc import Sequence

from compilecache.api import names
from compilecache.controller.cluster import Cluster
from compilecache.injection.containers import Installation
from compilecache.injection.misplaced import misplaced
from compilecache.injection.namespaces import EVERY_POD, WITH_AN_ACCELERATOR, label_of
from compilecache.support.objects import Object
from compilecache.support.text import printable

_MOST_WARNINGS = 10


def warnings_for(cluster: Cluster, installation: Installation, found: Object) -> list[str]:
    warnings = misplaced(found)
    if found.get("kind") == "Namespace" and label_of(found) in (WITH_AN_ACCELERATOR, EVERY_POD):
        warnings += _why_in_vain(cluster, installation, found["metadata"].get("name") or "")
    return [printable(f"compilecache: {warning}", 250) for warning in warnings[:_MOST_WARNINGS]]


def _why_in_vain(cluster: Cluster, installation: Installation, namespace: str) -> Sequence[str]:
    if cluster.namespaces and namespace not in cluster.namespaces:
        return [f"the label {names.ENABLED} does nothing until the chart's `namespaces` lists this one"]
    if installation.defaults is None and not cluster.caches.get(namespace, names.DEFAULT_CACHE):
        return [f"its pods get no cache until it has a CompileCache named {names.DEFAULT_CACHE}"]
    return []
