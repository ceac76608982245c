"""What a key that misses takes from the nearest one."""

import os
from itertools import permutations

import pytest

from compilecache.engine.root import CacheRoot
from compilecache.keys.key import Key
from tests.helpers import kernels
from tests.layouts import (
    ELF,
    FLASH,
    GENERATED,
    HEADERS,
    JAX,
    PICKLE,
    deep_gemm,
    flashinfer_module,
    rank,
    triton_kernel,
    under,
    vllm_kernels,
    vllm_model_infos,
    vllm_run,
    without,
)

PARENT = {"image": "a", "arg:--x": "1", "path": "/cache"}
PARENT |= {"limit:nvidia.com/gpu": "1", "accelerator": "10de:2330", "driver": "nvidia 580.105.08", "cpu": "a"}

UNCAPPED_JAX = {"jax/jit_f-1-cache": JAX, "vllm/xla_cache/jit_f-1-cache": JAX}
NAMED_WITH_TOOL_VERSIONS = (
    triton_kernel("triton/AAA", name=GENERATED) | {"jax/jit_g-2-cache": JAX, "jax/jit_g-2-atime": "8"} | UNCAPPED_JAX
)
NAMED_BY_INPUTS = (
    {"inductor/ab/cab.main.so": ELF, "inductor/ab/cab.main.cpp": "c", "cutedsl/cute_dsl_ab.mlir": "ir"}
    | vllm_kernels()
    | vllm_model_infos()
    | flashinfer_module("pre")
    | {f"{FLASH}/cached_ops/cake_gdn/sm_90a/a.cubin": ELF}
    | {"triton/LLL/__triton_launcher.so": ELF}
    | under(HEADERS, {"a.h": "#include", "a.h.gch": "gpch+014"})
    | deep_gemm("deepgemm", "kernel.cu", "kernel.cubin")
)
KERNELS = NAMED_WITH_TOOL_VERSIONS | NAMED_BY_INPUTS
OTHER_TRITON = triton_kernel("triton/BBB", name="triton_per_token_quant")
GRAPHS = {"inductor/fxgraph/xy/fxy/one": PICKLE, "inductor/aotautograd/a/one": PICKLE} | {
    name: content for name, content in vllm_run().items() if "/fxgraph/" in name or "/aotautograd/" in name
}
AUTOTUNED = {
    "vllm/flashinfer_autotune_cache/0.7.8/90a/f3/autotune_configs_dp0_rank0.json": "{}",
    "sglang/flashinfer/autotune/0.7.8/sm90/f3/rank_tp0.json": "{}",
    "sglang/flashinfer/autotune/managed/f3/v2/e1/entries/a.json": "{}",
    "flashinfer/.cache/flashinfer/autotune/v2/e1/entries/a.json": "{}",
}
EXACT = (
    rank("vllm")
    | {"extensions/e/e.so": ELF, "cuda/index": "i", "mine/a": "a"}
    | under("inductor", {"dynamo/code_state_job.pkl": PICKLE, "cache/5e1f": "{}", "aoti_eager/aten/cpu/op.json": "{}"})
    | under(f"{FLASH}/cached_ops/norm_sm90a_cute_dsl", {"meta.json": "{}", "k.o": ELF})
)
ALL_KEYS = KERNELS | OTHER_TRITON | GRAPHS | AUTOTUNED | EXACT | without(vllm_run(), "/locks/")


def key(**changes):
    return Key(PARENT | changes)


@pytest.mark.parametrize(
    ("change", "inherited", "words"),
    [
        ({"arg:--x": "2"}, KERNELS | OTHER_TRITON, "arg:--x"),
        ({"arg:--x": "2", "env:NEW": "1"}, KERNELS, "arg:--x; env:NEW"),
        ({"command": "2"}, KERNELS, "command"),
        ({"volume:code": "2"}, KERNELS, "volume:code"),
        (
            {"env:JAX_COMPILATION_CACHE_MAX_SIZE": "9"},
            without(KERNELS, *UNCAPPED_JAX),
            "env:JAX_COMPILATION_CACHE_MAX_SIZE",
        ),
        ({"image": "b"}, NAMED_WITH_TOOL_VERSIONS, "image"),
        ({"accelerator": "10de:20b0", "image": "b"}, {}, "GPU model; image"),
        ({"driver": "nvidia 590.44.01"}, {}, "driver version"),
        ({"device": "b"}, {}, "the device that its spec asks for"),
        ({"arg:--x": "2", "driver": "nvidia 580.126.09"}, KERNELS | OTHER_TRITON, "arg:--x; driver version"),
        ({"shell": "sh -c"}, KERNELS | OTHER_TRITON, "shell"),
        ({"sidecar:code": "2"}, KERNELS, "sidecar:code"),
        ({"salt": "1"}, {}, "salt"),
        ({"path": "/other"}, {}, "cache root"),
    ],
)
@pytest.mark.parametrize("graphs", [False, True])
def test_only_what_is_safe_is_inherited_and_the_difference_is_named(fleet, change, inherited, words, graphs):
    assert fleet.pod(ALL_KEYS, key=key()).save().files == len(ALL_KEYS)
    pod = fleet.pod(key=key(**change), inherit_graphs=graphs, is_checked_engine=True)
    result = pod.load()
    assert pod.files.keys() == (inherited | GRAPHS if inherited and graphs else inherited).keys()
    assert (result.status, result.inherited_from) == (("loaded", key().id) if inherited else ("miss", ""))
    assert result.message.endswith(f"differs in: {words}")


def test_another_rank_passes_on_its_kernels_and_never_its_graphs(fleet, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Key, "in_group", False)  # The first release kept a rank's graphs beside its kernels.
        fleet.pod(ALL_KEYS, key=key(rank="1")).save()
    pod = fleet.pod(key=key(), inherit_graphs=True, is_checked_engine=True)
    assert (pod.load().differs, pod.files.keys()) == (("rank",), (KERNELS | OTHER_TRITON).keys())


def test_the_same_image_beats_fewer_differences_and_other_hardware_is_never_picked(fleet):
    candidates = {
        "image": key(image="b"),
        "gpu": key(accelerator="x"),
        "flags": key(a="1", b="2"),
        "far": key(a="1", b="2", c="3"),
    }
    for name, candidate in candidates.items():
        fleet.pod({f"jax/{name}-cache": JAX}, key=candidate).save()
    assert list(fleet.warm_pod(key=key()).files) == ["jax/flags-cache"]


@pytest.mark.parametrize("inherit", [True, False])
def test_after_a_driver_patch_only_the_drivers_own_cache_is_lost(fleet, inherit):
    fleet.pod(ALL_KEYS, key=key()).save()
    pod = fleet.pod(key=key(driver="nvidia 580.126.09"), inherit=inherit)
    result = pod.load()
    assert pod.files.keys() == ALL_KEYS.keys() - {"cuda/index"}
    assert (result.status, result.inherited_from) == ("loaded", "")
    assert result.message.endswith("this workload's key on a node with another driver version")
    pod.write({"cuda/index": "new"}).save()
    assert [fleet.warm_pod(key=one).files["cuda/index"] for one in (key(), pod.cache.key)] == [b"i", b"new"]


def test_only_kernels_without_host_code_cross_cpu_models(fleet):
    fleet.pod(ALL_KEYS, key=key()).save()
    on_the_gpu = {name.rpartition("/")[0] for name in KERNELS | OTHER_TRITON if name.endswith(".cubin")}
    files = fleet.warm_pod(key=key(cpu="b")).files
    assert {name.rpartition("/")[0] for name in files} == on_the_gpu
    assert not [name for name in files if name.endswith((".so", ".o"))]


ON_THE_CPU = {"inductor/ab/cab.main.so": ELF, "inductor/fxgraph/xy/fxy/one": PICKLE}
NODES = [
    {},
    {"accelerator": "10de:2330", "driver": "nvidia 580.1"},
    {"accelerator": "10de:20b0", "driver": "nvidia 570.1"},
]


@pytest.mark.parametrize(("first", "second"), list(permutations(NODES, 2)))
@pytest.mark.parametrize(
    ("stored", "restored"),
    [(ON_THE_CPU | {"mine/a": "a"}, ON_THE_CPU), (ON_THE_CPU | triton_kernel("triton/AAA"), {})],
    ids=["used none", "got one unasked"],
)
def test_a_pod_that_asks_for_no_accelerator_does_not_depend_on_the_nodes(fleet, first, second, stored, restored):
    fleet.pod(stored, key=Key({"image": "a", "limit:cpu": "4"} | first)).save()
    assert fleet.warm_pod(key=Key({"image": "a", "limit:cpu": "4"} | second)).files.keys() == restored.keys()


def test_the_nearest_key_is_one_with_much_to_give_for_the_same_model(fleet):
    fleet.pod(kernels("full", 10), key=key(a="1", b="2")).save()
    fleet.pod(kernels("crashed", 1), key=key(a="1")).save()
    fleet.pod({"mine/a": "a" * 10_000}, key=key(b="1")).save()
    fleet.pod(kernels("other-model", 100), key=key(command="2")).save()
    assert fleet.warm_pod(key=key()).files.keys() == kernels("full", 10).keys()


@pytest.mark.parametrize(
    "added",
    [
        {"sidecar:weights": "a"},
        {"device": "a"},
        {"positional": "a"},
        {"env:K_SERVICE": "a"},
        {"rank": "pod-index=1"},
        {"rank": "replica-index=1"},
    ],
)
def test_a_key_that_the_first_release_gave_to_unlike_pods_passes_on_its_kernels_alone(fleet, added):
    fleet.pod(KERNELS | GRAPHS | EXACT, key=key()).save()
    assert fleet.warm_pod(key=key(**added), former_key=key()).files.keys() == KERNELS.keys()


def test_a_rollout_inherits_from_a_key_that_the_first_release_hashed_otherwise(fleet):
    fleet.pod(KERNELS | GRAPHS, key=key()).save()
    pod = fleet.pod(key=key(cpu="new", command="new", **{"arg:--x": "new"}), former_key=key(**{"arg:--x": "2"}))
    assert (pod.load().differs, pod.files.keys()) == (("arg:--x",), KERNELS.keys())


def test_inheritance_can_be_turned_off_and_never_refills_a_quarantined_key(fleet):
    fleet.pod(kernels("a"), key=key()).save()
    assert fleet.pod(key=key(a="1"), inherit=False).load().status == "miss"
    quarantined = fleet.pod(key=key(a="2"))
    quarantined.cache.key_folder.start_generation(2)
    assert quarantined.load().status == "miss"


def test_a_damaged_parent_is_a_plain_miss(fleet):
    fleet.pod(kernels("a"), key=key()).save()
    [layer] = fleet.layers
    layer.write_bytes(bytes(100) + layer.read_bytes()[100:])
    result = fleet.pod(key=key(a="1")).load()
    assert (result.status, result.reason) == ("miss", "")


def roll_out(fleet, number, needed, reads):
    """Returns how many files the new key's first pod had to build, and how many its second pod restores."""
    pod = fleet.warm_pod(key=key(rollout=str(number)))
    missing = {name: content for name, content in needed.items() if not (pod.root / name).exists()}
    for name in needed.keys() - missing.keys() if reads else ():
        (pod.root / name).read_bytes()
    pod.write(missing).save()
    return len(missing), fleet.pod(key=pod.cache.key).load().files


@pytest.mark.parametrize("reads", [True, False], ids=["relatime", "noatime"])
def test_twenty_new_models_leave_two_models_worth_and_twenty_new_flags_build_nothing(fleet, reads):
    models = [roll_out(fleet, n, kernels(f"model{n}", 10), reads) for n in range(20)]
    assert models[-1] == (10, 20)
    flags = [roll_out(fleet, n, kernels("model19", 10), reads) for n in range(20, 40)]
    assert set(flags) == {(0, 10)}


@pytest.mark.parametrize("reads", [True, False], ids=["relatime", "noatime"])
def test_a_model_that_changes_a_little_each_time_stays_bounded_and_mostly_warm(fleet, reads):
    files = list(kernels("k", 60).items())
    built, restored = zip(*(roll_out(fleet, n, dict(files[2 * n : 2 * n + 20]), reads) for n in range(20)), strict=True)
    assert max(restored) <= 2 * 20
    assert sum(built) <= 20 * 20 / 3


def test_a_savers_own_reads_do_not_pass_for_the_models(fleet):
    for number in range(6):
        pod = fleet.warm_pod(key=key(rollout=str(number))).write(
            triton_kernel(f"triton/{'ABCDEF'[number]}", name=GENERATED)
        )
        pod.save()
        for layer in fleet.store.glob(f"keys/{pod.cache.key.id}/*.layer"):  # Lost, so that all is offered again.
            layer.unlink()
        pod.save()
    assert sorted(os.listdir(fleet.warm_pod(key=pod.cache.key).root / "triton")) == ["E", "F"]


@pytest.mark.parametrize(("extras", "inherited"), [((), 1), ((("quack", ""),), 0)])
def test_an_extra_cache_with_a_frameworks_name_is_not_inherited(fleet, extras, inherited):
    def pod(flag):
        pod = fleet.pod(key=Key({"image": "a", "arg:--size": flag}), is_checked_engine=True)
        return pod.using(root=CacheRoot(str(pod.root), extras))

    assert pod("1").write({"quack/a/kernel.o": "code"}).save().files == 1
    assert pod("2").load().files == inherited
