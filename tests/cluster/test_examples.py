"""The manifests in examples/. Their pods are made in dry runs, since no node has their images or GPUs."""

import pytest
import yaml

from hack.testbed.cluster import REPOSITORY, eventually
from hack.testbed.controllers import KINDS, install
from hack.testbed.space import is_injected

EXAMPLES = sorted((REPOSITORY / "examples").glob("*.yaml"))


def pods_of(space, workload):
    kind, name = workload["kind"], workload["metadata"]["name"]
    children = KINDS[kind][1](name, workload["spec"]) if kind in KINDS else [(f"{kind.lower()}s", workload)]
    for resource, child in children:
        if resource != "pods":
            child = space.cluster.create(resource, space.name, child, "?dryRun=All")["spec"]["template"]
            child["metadata"]["name"] = name
        yield space.cluster.create("pods", space.name, child, "?dryRun=All")


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_it_is_accepted_without_a_warning_and_its_models_are_injected(space, example):
    *needs, workload = yaml.safe_load_all(example.read_text())
    if workload["kind"] in KINDS:
        install(space.cluster, workload["kind"])
    assert eventually(lambda: space.kubectl("apply", "--dry-run=server", "-f", example)).stderr == ""

    [cache] = (found for found in needs if found["kind"] == "CompileCache")
    cache["spec"].setdefault("storage", {"claimName": "shared"})  # This cluster has no built-in store.
    space.apply(space.claim("shared"), *needs)
    models = [pod for pod in pods_of(space, workload) if pod["spec"]["containers"][0]["name"] != "head"]
    assert {is_injected(pod) for pod in models} == {True}
