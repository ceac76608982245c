"""Live sharing, and explanations."""

import sys

from compilecache.api.names import ROOT, STORE_MOUNT
from hack.testbed import manifests
from hack.testbed.cluster import eventually, run
from hack.testbed.space import load_result

# tests/injection checks these factors against that release's own output.
SAVE_AS_THE_FIRST_RELEASE = f"""
import shutil
from msgspec import structs
from compilecache.agent import container
from compilecache.engine import root, save
from compilecache.store.backends.address import open_store
_, cache = container.set_up(until_the_end=False)
shutil.copytree("{ROOT}/inductor", "/dev/shm/copy/inductor")
store, copy = open_store("{STORE_MOUNT}/{manifests.NAME}"), root.CacheRoot("/dev/shm/copy")
print(save.save(structs.replace(cache, key=cache.former_key, backend=store, root=copy)).key)
"""


def kernels_in(space, pod):
    return space.kubectl("exec", pod, "--", "sh", "-c", "ls $TORCHINDUCTOR_CACHE_DIR/ab").stdout.split()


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


def test_a_pod_finds_the_key_that_counted_its_port_and_the_next_port_changes_nothing(space):
    def serve(name, port, **options):
        return space.start(name, space.stand_in({"args": ["model", "--port", port]}), **options)

    space.with_cache(key={"inherit": False})
    space.apply(manifests.compile_cache("elsewhere"))
    space.await_event("Saved", serve("old", "8000", cache="elsewhere")[0])
    in_its_sidecar = ("exec", "old", "--container=compile-cache-save", "--", "python", "-c", SAVE_AS_THE_FIRST_RELEASE)
    former_key = space.kubectl(*in_its_sidecar).stdout.strip()

    upgraded, said = serve("upgraded", "8000")
    assert said == ["hit a"]
    assert f"from {former_key}, the key that an earlier" in load_result(upgraded)["message"]
    space.await_event("Saved", upgraded)
    moved, said = serve("moved", "8001")
    assert (said, load_result(moved)["key"]) == (["hit a"], load_result(upgraded)["key"])


def test_the_pre_stop_hook_leaves_a_file_that_is_still_being_written(space):
    writer = 'exec 3>$MINE/file; echo half >&3; trap "sleep 6; echo whole >&3; exit" TERM'
    script = f"{writer}; echo serving; sleep infinity 3>&- & wait"
    space.with_cache(extraCaches=[{"name": "mine", "env": "MINE"}])
    spec = space.stand_in({"command": ["sh", "-c", script]}, {"securityContext": {"runAsUser": 0}})
    spec["terminationGracePeriodSeconds"] = 60
    space.start("writer", spec)
    space.kubectl("delete", "pod", "writer")
    assert "saved 1 file (11B)" in space.await_event("Saved")["message"]
    assert len(space.events("Saved")) == 1


def test_explain_says_why_a_pod_was_not_injected(space):
    space.with_cache(space.claim(mode="ReadWriteOnce"))
    space.apply(manifests.pod("declined", space.stand_in()), manifests.pod("plain", space.stand_in(), cache=None))
    story = explain(space, "declined")
    assert "Not injected ClaimNotShareable: claim cache is ReadWriteOnce" in story
    assert story.count("Use a ReadWriteMany claim") == 1
    assert "Not injected it has no annotation compilecache.dev/cache" in explain(space, "plain")


LIKE_VLLM = """
mkdir -p $VLLM_CACHE_ROOT/torch_compile_cache && cd $VLLM_CACHE_ROOT/torch_compile_cache
model=torch_aot_compile/$HOSTNAME/rank_0_0 notes=$HOSTNAME/rank_0_0/backbone
mkdir -p $model $notes && echo graph > $model/model
echo '{"env": {"VLLM_HOST_IP": "'$HOSTNAME'", "VLLM_API_KEY": "hunter2"}}' > $notes/cache_key_factors.json
"""


def test_pods_that_compile_their_restored_cache_again_degrade_it_with_the_cause(space):
    spec = space.stand_in()
    spec["containers"][0]["command"][2] = LIKE_VLLM + spec["containers"][0]["command"][2]
    space.with_cache()
    space.await_event("Saved", space.start("first", spec)[0])
    space.start("second", spec)
    message = space.await_condition("Degraded", "True", "Recompiled")["message"]
    assert (
        "vllm was given 1 compiled results and built 1 anew, likely because its own hash changed in env.VLLM_HOST_IP."
        in message
    )
    assert space.status()["pods"].items() >= {"warm": 1, "recompiled": 1, "inherited": 0}.items()
    notes = space.kubectl("exec", "second", "--", "sh", "-c", "cd $VLLM_CACHE_ROOT; grep -rl hunter2 .").stdout
    assert notes == "./torch_compile_cache/second/rank_0_0/backbone/cache_key_factors.json\n"
    space.kubectl("delete", "pod", "second")
    space.await_condition("Degraded", "False")
