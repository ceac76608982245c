"""Each framework's folder as its source lays it out: what is saved, and what is held back."""

import fcntl
import os
import zlib

import pytest

from compilecache.agent.observing import waiting
from compilecache.engine.root import CacheRoot
from compilecache.frameworks.declarations import FRAMEWORKS
from tests.helpers import Fleet, cli, noise
from tests.layouts import (
    ELF,
    FLASH,
    HEADERS,
    JAX,
    PICKLE,
    RANK,
    deep_gemm,
    flashinfer_module,
    rank,
    triton_kernel,
    under,
    vllm_run,
    without,
)

AOT = "torch_compile_cache/torch_aot_compile"

# For each: what is saved, and what lies beside it and is not.
LAYOUTS = {
    "inductor": (
        under(
            "inductor",
            {"ab/cab.main.so": ELF, "ab/cab.main.cpp": "c", "fxgraph/xy/fxy/one": "p", "cd/x.best_config": "{}"},
        )
        | triton_kernel("inductor/triton/0/AAA"),
        under(
            "inductor",
            {"ab/empty.so": b"", "ab/blank.so": bytes(4096), "ab/short.so": ELF[:-1], "cd/y.best_config": "{"},
        )
        | under("inductor", {"locks/cab.lock": "", "ab/.12.34.tmp": "half", "fxgraph/xy/fxy/.1.2.tmp": "half"})
        | under("inductor", {"aotautograd/a/one": PICKLE[:-1], "ab/empty.py": ""})
        | triton_kernel("inductor/triton/0/BBB", missing="__grp__add.json"),
    ),
    "tmp": (
        under(HEADERS, {"a.h": "#include", "a.h.gch": "gpch+014"}),
        under(HEADERS, {"b.h": "#include", "b.h.gch": "gpcWrite", "c.h": "#include", "locks/a.lock": ""})
        | under("tmp", {"upload.bin": "private", "app/key.pem": "private", "torchinductor_root/other/x": "private"}),
    ),
    "triton": (
        triton_kernel("triton/AAA") | {"triton/LLL/__triton_launcher.so": ELF, "triton/TTT/add.autotune.json": "{}"},
        triton_kernel("triton/BBB", missing="add.cubin")
        | triton_kernel("triton/CCC", missing="__grp__add.json")
        | {"triton/AAA/tmp.pid_7_1f/add.ptx": "half"},
    ),
    "triton, with a subfolder for each rank": (
        triton_kernel("triton/rank_0/AAA")
        | triton_kernel(f"triton/1/{'7Q' * 26}")
        | triton_kernel(f"triton/{'2B' * 26}"),
        triton_kernel("triton/rank_0/BBB", missing="add.cubin"),
    ),
    "inductor, with a subfolder for each rank": (
        under("inductor/rank0", {"ab/cab.main.so": ELF, "fxgraph/xy/fxy/one": "p"}),
        under("inductor/rank0", {"aotautograd/a/one": PICKLE[:-1], "ab/empty.py": ""}),
    ),
    "minimax": (
        under("minimax/fmha/v2/9f", {"manifest.json": "{}", "a-1/a-2.so": ELF, "a-1/entry.json": "{}"})
        | under("minimax/sparse/v2/9f", {"manifest.json": "{}", "a_1.o": ELF, "a_1.json": "{}"}),
        under("minimax/fmha/v2/9f", {"b-1/build.ninja": "n", "a-1/.lock": "", "a-1/.entry.json.x.tmp": "{"})
        | under("minimax/sparse/v2/9f", {"b_1.o": ELF, "c_1.o.tmp.7": ELF}),
    ),
    "b12x": (under("b12x/9f", {"9fa.o": ELF, "9fa.json": "{}"}), under("b12x/9f", {"9fa.lock": "", "9fb.o": ELF[:70]})),
    "flashinfer-knobs": ({"flashinfer-knobs/knobs.json": "{}"}, {"flashinfer-knobs/.moe_ep_knob_cache.x": "{"}),
    "flydsl": ({"flydsl/kernel/a.pkl": "p"}, {}),
    "jax": (
        under("jax", {"jit_f-1-cache": JAX, "jit_f-1-atime": "8", "jit_g-2-cache": zlib.compress(b"x" * 99)}),
        under("jax", {"jit_h-3-cache": JAX[:-1], "jit_i-4-cache": b""}),
    ),
    "jax, with a size cap": (
        under("jax", {"jit_f-1-cache": JAX, "jit_f-1-atime": "8"}),
        under("jax", {"g-cache": JAX, "h-cache": JAX, "h-atime": "", "i-atime": "8", ".lockfile": ""}),
    ),
    "extensions": (
        under(
            "extensions/done",
            {"build.ninja": "n", ".ninja_log": "l", ".ninja_deps": "d", "main.o": ELF, "done.so": ELF},
        ),
        under("extensions/again", {"lock": "", "again.so": ELF}) | under("extensions/killed", {"build.ninja": "n"}),
    ),
    "vllm": (without(vllm_run(), "/locks/"), vllm_run()),
    "vllm, killed or on other hardware": (
        rank("vllm")
        | deep_gemm("vllm/deep_gemm", "kernel.cu", "kernel.cubin")
        | {"vllm/xla_cache/jit_f-1-cache": JAX, "vllm/torch_aot_compile/9ab2/rank_0_0/model": PICKLE},
        without(rank("vllm", "torch_compile_cache/5d1f/rank_1_0/backbone"), "artifact_0")
        | without(rank("vllm", "torch_compile_cache/5d1f/rank_2_0/backbone"), ".py")
        | under("vllm", {"torch_compile_cache/5d1f/rank_3_0/backbone/vllm_compile_cache.py": "{(None, 0"})
        | under("vllm", {f"{RANK}/cache_key_factors.json": '{"env": {"VLLM_API_KEY": "hunter2"}}'})
        | under(f"vllm/{AOT}/9ab2", {"rank_0_0/model.77.tmp": PICKLE, "rank_1_0/model": PICKLE[:-1]})
        | under("vllm", {"gpu_p2p_access_cache_for_0,1.json": "{}", f"{AOT}/9ab2/inductor_cache/ab/half.so": b""})
        | under("vllm", {"modelinfos/half.json": '{"a":', "modelinfos/tmpx1_y": "{}", "deep_gemm/tmp/1/kernel.cu": "c"})
        | under("vllm", {"xla_cache/jit_g-2-cache": JAX[:-1], "torch_aot_compile/9ab2/rank_1_0/model": PICKLE[:-1]}),
    ),
    "sglang": (
        rank("sglang") | under("sglang/jit/sm90/rope/build-1/deps-2", {"rope.so": ELF, "sgl_deps.json": "{}"}),
        under("sglang", {"paged_experts/0.bin": "weights", "ple/0.bin": "weights", "jit/sm90/rope/.staging-x/a.o": ELF})
        | under("sglang/jit/sm90/rope/build-1/deps-3", {"rope.so": ELF})
        | deep_gemm("sglang/deep_gemm", "kernel.cu"),
    ),
    "flashinfer": (
        flashinfer_module("pre")
        | under(f"{FLASH}/cached_ops", {"cake_gdn/sm_90a/a.cubin": ELF, "kda_ptx/b.cubin": ELF}),
        under(FLASH, {"generated/dec/k.cu": "c", "cached_ops/dec/k.cuda.o": ELF, "flashinfer_jit.log": "log"})
        | under(FLASH, {"generated/gen_gemm_sm90/k.cu": "c", "cached_ops/gemm_sm90/build.ninja": "n"})
        | under(FLASH, {"cached_ops/tmp/pre.lock": "", "cached_ops/kda_ptx/tmpab12/kernel.cubin": ELF}),
    ),
    "deepgemm": (
        deep_gemm("deepgemm", "kernel.cu", "kernel.cubin"),
        deep_gemm("deepgemm", "kernel.cubin") | {"deepgemm/tmp/1-2/kernel.cu": "c"},
    ),
    "tilelang": (
        under("tilelang/0.1.16/linux-x86_64/kernels/ab", {"kernel_lib.so": ELF, "params.pkl": "p"}),
        under("tilelang/0.1.16/linux-x86_64", {".staging/cd_1/params.pkl": "p", "kernels/ef/kernel_lib.so": ELF[:70]})
        | {"tilelang/tmp/7_1f": "half"},
    ),
    "cutedsl": ({"cutedsl/cute_dsl_ab.mlir": "ir"}, {"cutedsl/tmp.pid_7_1f/cute_dsl_cd.mlir": "half"}),
    "cuda": (under("cuda", {"index": "i", "0/a/b": "e"}), {}),
    "flashattention": (
        {"flashattention/9f/fwd/ab.o": ELF},
        under("flashattention/9f/fwd", {"ab.lock": "", ".cd.7.tmp.o": ELF}),
    ),
    "quack": (
        under("quack", {"9f/ab.o": ELF, "KEY/gemm.autotune.json": "{}"}),
        under("quack", {"9f/ab.lock": "", "9f/cd.o.tmp.7": ELF, "KEY/tmp.pid_7_1f/gemm.autotune.json": "{"}),
    ),
    "humming": (
        under(
            "humming", {f"{'a' * 32}/kernel.cu": "c", f"{'a' * 32}/kernel.cubin": ELF, "launcher/torch211/9f/a.so": ELF}
        ),
        under(f"humming/{'b' * 32}", {"kernel.cu": "c", "kernel_tmp.cubin": ELF}),
    ),
    "tvm-ffi": (
        under("tvm-ffi", {"add_9f/add.so": ELF, "add_9f/.ninja_log": "l", "libtorch_c_dlpack_addon.so": ELF}),
        under("tvm-ffi", {"add_9f/lock": "", "sub_1c/build.ninja": "n", "mul_2d/cpp_0.o": ELF}),
    ),
    "numba": (
        under("numba/app_9f", {"m.f-3.py311.nbi": "i", "m.f-3.py311.1.nbc": "c"}),
        under("numba/app_9f", {"m.g-9.py311.nbi.tmp.1f": "half"}),
    ),
    "warp": (
        under("warp/1.20.1/wp_app_9f", {"wp_app_9f.o": ELF, "wp_app_9f.meta": "{}"}),
        under("warp/1.20.1", {"wp_a_1c_p7_t139/a.o": ELF, "wp_a_1c_p7_t139/a.meta": "{}", "wp_b_2d/b.cpp": "c"}),
    ),
    "cupy": (under("cupy", {"9f.cubin": "digest and code", "1c.hsaco": "digest and code"}), {"cupy/tmpab12": "half"}),
    "neuron": (
        under("neuron/neuronxcc-2.21/MODULE_9f+1c", {"model.hlo_module.pb": "h", "model.neff": "n", "model.done": ""}),
        under("neuron/neuronxcc-2.21", {"MODULE_2d+1c/model.log": "failed", "MODULE_3e+1c/model.neff": "half"}),
    ),
    "miopen": (
        under("miopen", {"kernels/gfx942.ukdb": "d", "tuning/gfx942.ufdb.txt": "t"}),
        {"miopen/tuning/a.lock": ""},
    ),
    "comgr": ({"comgr/llvmcache-9f": "code"}, under("comgr", {"llvmcache.timestamp": "", "Cache-1c.tmp.o": ELF})),
    "mine": (
        {"mine/.config": "c", "mine/locksmith": "l"},
        {"mine/lock": "", "mine/a.lock": "", "mine/a/b.tmp": "half", "mine/x.o.tmp.77": "half"},
    ),
}


def test_every_framework_with_a_folder_is_covered_here():
    assert {name for name, framework in FRAMEWORKS.items() if framework.folders} <= LAYOUTS.keys()


@pytest.mark.parametrize(("saved", "held_back"), LAYOUTS.values(), ids=LAYOUTS)
def test_only_whole_units_are_saved(fleet, saved, held_back):
    pod = fleet.pod(saved | held_back)
    for index in pod.root.rglob("*_compile_cache.py"):  # These name their artifacts by absolute path.
        index.write_text(index.read_text().replace("_0', '", f"_0', '{pod.root}/"))
    assert pod.save().status == "saved"
    assert fleet.warm_pod().files == {name: pod.files[name] for name in saved}


@pytest.mark.parametrize(
    ("files", "lock"),
    [
        ({"inductor/ab/cab.main.so": ELF}, "inductor/locks/cab.lock"),
        (under(HEADERS, {"a.h": "#include", "a.h.gch": "gpch+014"}), f"{HEADERS}/locks/a.lock"),
        ({f"{FLASH}/cached_ops/pre/pre.so": ELF}, f"{FLASH}/cached_ops/tmp/pre.lock"),
        (flashinfer_module("gemm_sm90", "gen_gemm_sm90"), f"{FLASH}/cached_ops/tmp/gemm_sm90.lock"),
        (under("extensions/e", {"e.o": ELF, "e.so": ELF, ".ninja_log": "1\t2\t3\te.so\t4"}), "extensions/e/lock"),
    ],
    ids=["inductor", "header", "flashinfer", "flashinfer gemm", "extension from torch 2.14"],
)
def test_a_unit_waits_while_its_compiler_holds_the_lock(fleet, files, lock):
    pod = fleet.pod(files | {lock: ""})
    with open(pod.root / lock) as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert pod.save().status == "skipped"
    assert pod.save().files == len(files)


def test_numbas_folder_waits_while_an_index_lacks_its_entry(fleet):
    pod = fleet.pod(LAYOUTS["numba"][0] | {"numba/app_9f/m.g-9.py311.nbi": "i"})
    assert pod.save().status == "skipped"
    assert pod.write({"numba/app_9f/m.g-9.py311.1.nbc": "c"}).save().files == 4


@pytest.mark.parametrize("folder", ["numba/app", "miopen", "cuda", "mine"])
@pytest.mark.parametrize("at_once", [True, False])
def test_files_whose_names_do_not_cover_them_are_never_joined_with_another_pods(fleet, folder, at_once):
    def function(name, by):
        return under(folder, {f"m.{name}.py311.nbi": by, f"m.{name}.py311.1.nbc": by})

    def new_pod(fleet):
        (pod := with_extra(fleet.pod(), "")).load()
        return pod

    other = Fleet(fleet.folder, fleet.folder / "other") if at_once else fleet
    first, second = new_pod(fleet), new_pod(other)
    first.write(function("body", "first")).save()
    second.write(function("body", "second") | function("wrapper", "second")).save()
    if at_once:
        assert cli("sync", other.store, fleet.store).returncode == 0
    third = new_pod(fleet)
    assert third.files in (first.files, second.files)
    third.write(function("more", "third")).save()
    assert new_pod(fleet).files == third.files


def with_extra(pod, unit):
    return pod.using(root=CacheRoot(str(pod.root), (("mine", unit),)))


def test_an_extra_cache_that_was_stored_file_by_file_opens_whole_and_then_gives_way(fleet):
    files = {"mine/a": noise(600_000), "mine/b": b"b"}
    with_extra(fleet.pod(files), "**").save()
    pod = with_extra(fleet.pod(size_cap=1_000_000), "")
    assert (pod.load().files, pod.files) == (2, files)
    assert pod.write({"mine/c": "c"}).save().files == 3
    with_extra(fleet.pod({"mine/late": "of a pod with the earlier agent"}), "**").save()
    (last := with_extra(fleet.pod(), "")).load()
    assert last.files == pod.files


def test_one_new_file_does_not_keep_a_whole_folder_of_the_earlier_code(fleet):
    pod = with_extra(fleet.pod({"mine/stale": "old", "mine/log": "new"}), "")
    os.utime(pod.root / "mine/stale", (1, 1))
    waiting.hide(pod.cache, lambda _: True, 2)
    assert pod.files == {"mine/log": b"new"}


def test_an_extra_cache_whose_files_stand_alone_is_the_union_of_its_pods(fleet):
    for name in "ab":
        with_extra(fleet.pod({f"mine/deep/{name}": name}), "**").save()
    assert fleet.warm_pod().files == {"mine/deep/a": b"a", "mine/deep/b": b"b"}


def test_files_that_are_not_yet_quiet_wait(fleet):
    pod = fleet.pod({"mine/old": "a", "mine/new": "b"})
    os.utime(pod.root / "mine/old", (1e9, 1e9))
    pod.save(quiet=600)
    assert fleet.warm_pod().files == {"mine/old": b"a"}


def test_exclude_takes_names_and_paths(fleet):
    files = {
        "mine/a.log": "",
        "mine/deep/b.log": "",
        "mine/logs/c": "",
        "mine/deep/logs/d": "d",
        "mine/(e": "",
        "f": "f",
    }
    fleet.pod(files, exclude=("*.log", "mine/logs/", "(e")).save()
    assert fleet.warm_pod().files == {"mine/deep/logs/d": b"d", "f": b"f"}
