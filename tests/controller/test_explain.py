"""What `explain` says of a pod's key."""

from compilecache.cli.commands.explain.pod import explanation
from compilecache.kube.kinds import PodObject


def test_explain_says_when_the_spec_stands_for_the_device(world):
    gpu = [{"resources": {"limits": {"nvidia.com/gpu": 1}}}]
    for name, spec in (("plain", {}), ("sandboxed", {"runtimeClassName": "gvisor"})):
        rows = dict(explanation(PodObject.parse(world.admit(name, gpu, **spec)), None, []))
        assert ("runtime class" in rows.get("Device", "")) == bool(spec)
