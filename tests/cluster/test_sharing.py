"""Live sharing, and explanations."""

import sys

from hack.testbed import manifests
from hack.testbed.cluster import eventually, run


def kernels_in(space, pod):
    return space.kubectl("exec", pod, "--", "sh", "-c", "ls $TORCHINDUCTOR_CACHE_DIR/kernels").stdout.split()


def explain(space, pod):
    command = (
        sys.executable,
        "-m",
        "compilecache",
        "explain",
        pod,
        "-n",
        space.name,
        "--context",
        space.cluster.context,
    )
    lines = run(*space.cluster.prefix, *command).stdout.splitlines()
    assert len(lines) <= 24
    return "\n".join(" ".join(line.split()) for line in lines)


def test_a_shape_that_one_replica_compiles_reaches_the_others_but_never_a_groups_ranks(space):
    space.with_cache(liveSharing=True, key={"rankLabel": "rank"})
    labels = {"rank-a": {"rank": "0"}, "rank-b": {"rank": "0"}, "one": {}, "two": {}}
    space.apply(*(manifests.pod(name, space.stand_in(), **own) for name, own in labels.items()))
    for name in labels:
        space.serving(name)
    for name in ("rank-a", "one"):
        space.compile_in(name, "shape")
    eventually(lambda: kernels_in(space, "two") == ["a", "shape"], interval=2)
    space.compile_in("two", "another")  # By the time that this has come back, a rank would have looked too.
    eventually(lambda: "another" in kernels_in(space, "one"), interval=2)
    assert kernels_in(space, "rank-b") == ["a"]


def test_a_miss_names_what_differs_and_reveals_no_value(space):
    space.with_cache(key={"inherit": False})
    space.await_event("Saved", space.start("first", space.stand_in(TOKEN="hunter2"))[0])
    second, said = space.start("second", space.stand_in({"resources": {"limits": {"cpu": "1"}}}, TOKEN="hunter3"))
    assert said == ["built a"]
    assert "differs in: env:TOKEN; limit:cpu" in space.await_event("Miss", second)["message"]

    space.await_event("Saved", second)
    story = explain(space, "second")
    for part in (
        "CompileCache cache: Ready=True",
        "container model is Ready",
        "Load cold",
        "env:TOKEN; limit",
        "Saved",
    ):
        assert part in story
    assert "hunter" not in story + str(space.events()) + space.on_store("grep -ra hunter . || true")


def test_explain_says_why_a_pod_was_not_injected(space):
    space.with_cache(space.claim(mode="ReadWriteOnce"))
    space.apply(manifests.pod("declined", space.stand_in()), manifests.pod("plain", space.stand_in(), cache=None))
    story = explain(space, "declined")
    assert "Not injected ClaimNotShareable: claim cache is ReadWriteOnce" in story
    assert story.count("Use a ReadWriteMany claim") == 1
    assert "Not injected it has no annotation compilecache.dev/cache" in explain(space, "plain")


LIKE_VLLM = """
rank=$VLLM_CACHE_ROOT/torch_compile_cache/$HOSTNAME/rank_0_0/backbone
mkdir -p $rank && echo "{}" > $rank/vllm_compile_cache.py
echo '{"env": {"VLLM_HOST_IP": "'$HOSTNAME'", "VLLM_USE_V1": 1}, "config_hash": "1"}' > $rank/cache_key_factors.json
"""


def test_pods_that_compile_their_restored_cache_again_degrade_it_with_the_cause(space):
    spec = space.stand_in()
    spec["containers"][0]["command"][2] = LIKE_VLLM + spec["containers"][0]["command"][2]
    space.with_cache()
    space.await_event("Saved", space.start("first", spec)[0])
    space.start("second", spec)
    message = space.await_condition("Degraded", "True", "Recompiled")["message"]
    assert (
        "vllm was given 1 compiled results and built 1 anew, likely because its own key changed in env.VLLM_HOST_IP."
        in message
    )
    space.kubectl("delete", "pod", "second")
    space.await_condition("Degraded", "False")
