"""Every cache that we know. Each lives in the subfolder of the cache root that bears its name."""

from collections.abc import Mapping

from msgspec import Struct

from compilecache.cache import whole
from compilecache.cache.layout import Layout, Reuse, UnitRule


class Framework(Struct, frozen=True):
    name: str
    folders: Mapping[str, str]  # Variable -> the folder that it names, relative to the framework's own.
    layout: Layout = Layout()
    settings: Mapping[str, str] = {}  # Variables that make the cache more useful, but that it can do without.

    def variables(self, root: str) -> dict[str, str]:
        return {name: f"{root}/{self.name}/{folder}".rstrip("/") for name, folder in self.folders.items()}


# Applies everywhere, also to folders that no framework owns. A restored lock file can hang or crash its compiler.
GENERAL = Layout(
    never=(
        *("**/lock", "**/locks/", "**/*.lock", "**/.lockfile"),
        *("**/*.tmp", "**/.*.tmp.*", "**/tmp.pid_*", "**/.staging*", "**/.nfs*"),
    )
)

SAME_IMAGE, ANY_IMAGE = Reuse.SAME_IMAGE, Reuse.ANY_IMAGE

TRITON = Layout(units=(UnitRule("*/", whole.triton_kernel, reuse=ANY_IMAGE, product=True),))

INDUCTOR = Layout(
    units=(
        UnitRule("triton/*/*/", whole.triton_kernel, reuse=ANY_IMAGE),
        # Each cold run gives the same graph a new file name, so it is the folder that counts.
        UnitRule("fxgraph/*/*/", whole.has_files, reuse=ANY_IMAGE, product=True),
        UnitRule("aotautograd/*/", whole.has_files, reuse=ANY_IMAGE),
        UnitRule("*/*.so", whole.inductor_binary, reuse=SAME_IMAGE),
        UnitRule("*/*.best_config", whole.json_file, reuse=SAME_IMAGE),
        UnitRule("**", reuse=SAME_IMAGE),
    )
)

DEEP_GEMM = Layout(
    never=("tmp/",),
    units=(UnitRule("cache/*/", whole.has("kernel.cu", "kernel.cubin"), reuse=SAME_IMAGE, product=True),),
)

TILELANG = Layout(
    units=(
        UnitRule("**/kernels/*/", whole.has_files, reuse=SAME_IMAGE, product=True),
        UnitRule("**/autotuner/*/", whole.has_files),
    )
)

AUTOTUNE = Layout(units=(UnitRule("**/*.json", whole.json_file, by_agreement=True), UnitRule("**", by_agreement=True)))

# ninja compares the times of sources and objects, so both must come from one build. It also rebuilds what is stale.
FLASHINFER = (
    AUTOTUNE.under("autotune/")
    + AUTOTUNE.under("*/*/autotune/")
    + Layout(
        never=("*/*/cached_ops/tmp/", "*/*/flashinfer_jit.log"),
        units=(UnitRule("*/*/{cached_ops,generated}/*/", whole.flashinfer_module, reuse=SAME_IMAGE),),
    )
).under(".cache/flashinfer/")

# Their own keys leave out settings that matter, so their compiled graphs are valid under our exact key alone.
SERVING_ENGINE = DEEP_GEMM.under("deep_gemm/") + Layout(
    never=("gpu_p2p_access_cache_for_*",),  # The wiring of one node.
    units=(UnitRule("torch_compile_cache/*/rank_*/", whole.compiled_rank, product=True),),
)

VLLM = (
    SERVING_ENGINE
    + INDUCTOR.under("torch_compile_cache/torch_aot_compile/*/inductor_cache/")
    + AUTOTUNE.under("flashinfer_autotune_cache/")
    + Layout(never=("dummy_cache/", "assets/"), units=(UnitRule("*/**/*.json", whole.json_file),))
)

SGLANG = (
    SERVING_ENGINE
    + AUTOTUNE.under("flashinfer/autotune/")
    + Layout(
        never=("paged_experts/", "ple/", "model_streamer/", "humming/tmp/"),  # The first three hold weights.
        units=(UnitRule("jit/*/*/build-*/deps-*/", whole.has("sgl_deps.json"), reuse=SAME_IMAGE),),
    )
)

JAX = Layout(
    units=(
        UnitRule("*-cache", whole.jax_entry, reuse=ANY_IMAGE, product=True),
        UnitRule("*-atime", write_once=True, reuse=ANY_IMAGE),
    )
)

FRAMEWORKS = {
    framework.name: framework
    for framework in (
        Framework("inductor", {"TORCHINDUCTOR_CACHE_DIR": ""}, INDUCTOR),
        Framework("triton", {"TRITON_CACHE_DIR": ""}, TRITON),
        Framework("jax", {"JAX_COMPILATION_CACHE_DIR": ""}, JAX, {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}),
        Framework("extensions", {"TORCH_EXTENSIONS_DIR": ""}, Layout(units=(UnitRule("*/", whole.torch_extension),))),
        Framework("vllm", {"VLLM_CACHE_ROOT": "", "VLLM_XLA_CACHE_PATH": "xla_cache"}, VLLM),
        Framework(
            "sglang",
            {"SGLANG_CACHE_DIR": "", "SGLANG_JIT_CACHE_DIR": "jit", "SGLANG_DG_CACHE_DIR": "deep_gemm"},
            SGLANG,
        ),
        Framework("flashinfer", {"FLASHINFER_WORKSPACE_BASE": ""}, FLASHINFER),
        Framework("deepgemm", {"DG_JIT_CACHE_DIR": ""}, DEEP_GEMM),
        Framework("tilelang", {"TILELANG_CACHE_DIR": ""}, TILELANG),
        Framework("cutedsl", {"CUTE_DSL_CACHE_DIR": ""}, Layout(units=(UnitRule("*", reuse=SAME_IMAGE),))),
        # The driver's index is undocumented, so it is never parted from the entries that it was written with.
        Framework("cuda", {"CUDA_CACHE_PATH": ""}, Layout(units=(UnitRule("", whole.has_files),))),
    )
}

# On CPU, Inductor keeps a precompiled header under TMPDIR whatever its own variable says, and rebuilding it costs
# more than the rest of a warm start. Everything else in there is the application's, and is not even listed.
TEMP = Framework(
    "tmp",
    {"TMPDIR": ""},
    Layout(
        only="torchinductor_*/precompiled_headers/",
        units=(UnitRule("*/*/*.h{,.gch,.pch}", whole.precompiled_header, reuse=SAME_IMAGE),),
    ),
)


def layout_of(folder: str) -> Layout:
    framework = TEMP if folder == TEMP.name else FRAMEWORKS.get(folder)
    return framework.layout + GENERAL if framework else GENERAL
