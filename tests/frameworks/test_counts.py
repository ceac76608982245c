"""Our counts of restored, used and built results, against the frameworks' own."""

import json
import shutil
import subprocess
import sys

import pytest

from compilecache.agent.sidecar import results
from compilecache.support.disk import keeps_access_times, modified_at
from hack.testbed.space import PROGRAMS
from tests.helpers import Fleet


@pytest.fixture
def as_a_pod(machine):
    """Returns the program's lines, and our counts by kind. They are the same before and after a save."""
    if not keeps_access_times(bytes(machine.root.parent)):
        pytest.skip("this disk keeps no access times")

    def run(program, *sizes):
        shutil.rmtree(machine.root, ignore_errors=True)
        pod = Fleet(machine.root.parent, machine.store).pod_at(machine.root)
        pod.load()
        (machine.root / "tmp").mkdir(exist_ok=True)
        (loaded := machine.root / ".compilecache/loaded").touch()
        run.counter = results.Results(pod.cache, modified_at(bytes(loaded)))
        env = machine.env | machine.variables()
        output = subprocess.check_output([sys.executable, PROGRAMS / program, *map(str, sizes)], env=env)
        before = run.counter.survey().counts()
        pod.save()
        assert run.counter.survey().counts() == before
        ours = {(count.framework, count.kind): (count.restored, count.used, count.built) for count in before}
        return [json.loads(line) for line in output.splitlines()], ours

    return run


@pytest.mark.parametrize(("program", "framework"), [("jax_function.py", "jax"), ("triton_kernels.py", "triton")])
def test_kernels_in_a_cold_a_half_warm_and_a_warm_pod(as_a_pod, monkeypatch, program, framework):
    for sizes, restored in (((64, 128), 0), ((128, 256), 2), ((64, 128, 256), 3)):
        [own], ours = as_a_pod(program, *sizes)
        assert ours == {(framework, "kernels"): (restored, own["hits"], own["builds"])}
    monkeypatch.setattr(results, "keeps_access_times", lambda _: False)
    assert [count.describe() for count in as_a_pod.counter.survey().counts()] == [
        f"{framework} kernels: restored 3, used unknown, built 0"
    ]


def test_inductor_in_a_cold_a_half_warm_and_a_warm_pod(as_a_pod):
    kernels = 0
    for sizes, graphs in (((16,), 0), ((16, 32), 1), ((32,), 2)):
        calls, ours = as_a_pod("model.py", *sizes)
        hits, built = (sum(call[name] for call in calls) for name in ("graph_hits", "kernels_built"))
        assert ours["inductor", "graphs"] == (graphs, hits, len(sizes) - hits)
        restored, used, ours_built = ours["inductor", "kernels"]
        assert (restored, ours_built, 0 < used <= restored) == (kernels, built, bool(hits))
        kernels += built
