"""Every cache that we know. Each lives in the subfolder of the cache root that bears its name."""

import re
from collections.abc import Mapping

from msgspec import Struct

from compilecache.cache import hidden_inputs, whole
from compilecache.cache.layout import Companion, Layout, Reuse, UnitRule


class Framework(Struct, frozen=True):
    name: str
    folders: Mapping[str, str]  # Variable -> the folder that it names, relative to the framework's own.
    layout: Layout = Layout()
    settings: Mapping[str, str] = {}  # Variables that make the cache more useful, but that it can do without.
    not_for: str = ""  # A regex for the images and commands that its variables would harm.
    defaults: tuple[str, ...] = ()  # Where it keeps its cache without our variables.

    def harms(self, program: str) -> bool:
        return bool(self.not_for and re.search(self.not_for, program, re.I))

    def variables(self, root: str) -> dict[str, str]:
        return {name: f"{root}/{self.name}/{folder}".rstrip("/") for name, folder in self.folders.items()}


SQLITE_JOURNALS = (b"-journal", b"-wal", b"-shm")

# Applies everywhere, also to folders that no framework owns. A restored lock file can hang or crash its compiler.
GENERAL = Layout(
    never=(
        *("**/lock", "**/locks/", "**/*.lock", "**/.lockfile"),
        *("**/*.tmp", "**/*.tmp.*", "**/tmp.pid_*", "**/.staging*", "**/.nfs*"),
        "**/cache_key_factors.json",  # vLLM's note of its variables, API key included. It never reads it.
    ),
    companions=tuple(Companion(f"**{ending.decode()}", "**") for ending in SQLITE_JOURNALS),
)

SAME_IMAGE, ANY_IMAGE = Reuse.SAME_IMAGE, Reuse.ANY_IMAGE

TRITON = Layout(
    units=(
        UnitRule(
            "*/",
            whole.triton_kernel,
            write_once=True,
            reuse=ANY_IMAGE,
            hidden_inputs=hidden_inputs.of_triton_kernel,
            product=True,
        ),
    )
)

# In the folders of two characters, a file is named by a hash of its source and its compiler's command line.
# The rest, such as Dynamo's profiles and the timings of matrix products, is named by less.
INDUCTOR = TRITON.under("triton/*/") + Layout(
    units=(
        # Each cold run gives the same graph a new file name, so it is the folder that counts.
        UnitRule("fxgraph/*/*/", whole.pickles, reuse=ANY_IMAGE, graph=True, product=True),
        UnitRule("aotautograd/*/", whole.pickles, reuse=ANY_IMAGE, graph=True),
        UnitRule("??/*.so", whole.inductor_binary, write_once=True, reuse=SAME_IMAGE, product=True),
        UnitRule("??/*.best_config", whole.json_files, reuse=SAME_IMAGE),
        UnitRule("??/*", whole.renamed_into_place, write_once=True, reuse=SAME_IMAGE),
    )
)

JAX = Layout(
    units=(
        UnitRule(
            "*-cache",
            whole.jax_entry,
            write_once=True,
            reuse=ANY_IMAGE,
            hidden_inputs=hidden_inputs.of_jax_entry,
            product=True,
        ),
    ),
    companions=(Companion("*-atime", "*-cache"),),
)

DEEP_GEMM = Layout(
    never=("tmp/",),
    units=(
        UnitRule("cache/*/", whole.has("kernel.cu", "kernel.cubin"), write_once=True, reuse=SAME_IMAGE, product=True),
    ),
)

TILELANG = Layout(
    never=("tmp/", "**/*.staging.*"),
    units=(
        UnitRule("**/kernels/*/", whole.renamed_into_place, reuse=SAME_IMAGE, product=True),
        UnitRule("**/autotuner/*/", whole.renamed_into_place),
        UnitRule("**/cuda-binaries/*/", whole.renamed_into_place),
    ),
)

CUTE_DSL = Layout(units=(UnitRule("cute_dsl_*", whole.renamed_into_place, write_once=True, reuse=SAME_IMAGE),))


def _autotune_sets(*folders: str, reconciled: str = "") -> Layout:
    """Each of these folders holds what all ranks tuned in one run. Files of two runs would set the ranks at odds."""
    rules = (UnitRule(folder, whole.json_files, by_agreement=True, reconciled=reconciled) for folder in folders)
    return Layout(units=tuple(rules))


# ninja compares the times of sources and objects, so both must come from one build. Most sources are generated into a
# folder with their module's name. These are not: the folder, and the module.
_FLASHINFER_SOURCES = {
    "gen_gemm_sm100_cutlass_nvfp4_svdquant": "nvfp4_svdquant_gemm_cutlass",
    "gen_gemm_sm120_cutlass_nvfp4_svdquant*": "nvfp4_svdquant_gemm_cutlass_sm120*",
    "gen_gemm_sm100_cutlass_*": "*_gemm_cutlass",
    "gen_gemm_sm103_cutlass_*": "*_gemm_cutlass_sm103",
    "gen_gemm_sm120_cutlass_*": "*_gemm_cutlass_sm120",
    "gen_*": "*",
    "cutlass_instantiations/*": "fused_moe_*",
    "trtllm_export/*": "*",
    "flashinfer": "moe_utils",
}

FLASHINFER = (
    _autotune_sets("autotune/*/*/", "*/*/autotune/")
    + Layout(
        never=("*/*/cached_ops/tmp/", "*/*/cached_ops/kda_ptx/tmp*/", "*/*/flashinfer_jit.log"),
        units=(
            UnitRule(
                "*/*/{cached_ops,generated}/*/",
                whole.flashinfer_module,
                reuse=SAME_IMAGE,
                hidden_inputs=hidden_inputs.of_flashinfer_module,
                product=True,
                outputs=(".so", ".cubin"),
            ),
        ),
        companions=tuple(
            Companion(f"*/*/generated/{sources}/", f"*/*/cached_ops/{module}/")
            for sources, module in _FLASHINFER_SOURCES.items()
        ),
    )
).under(".cache/flashinfer/")

# Their own keys leave out settings that matter, so their compiled models are valid under our exact key alone.
SERVING_ENGINE = DEEP_GEMM.under("deep_gemm/") + Layout(
    never=("gpu_p2p_access_cache_for_*",),  # The wiring of one node.
    units=(
        # Beside a model that was compiled ahead of time it may hold only notes, which a hit never reads.
        UnitRule(
            "torch_compile_cache/*/rank_*/",
            whole.compiled_rank,
            graph=True,
            product=True,
            outputs=("/artifact_", "/fxgraph/"),
        ),
    ),
)

# Holds a folder for each of vLLM's own keys, with the compiled model and an Inductor cache.
VLLM_HASH_FOLDERS = "torch_compile_cache/torch_aot_compile"

VLLM = (
    SERVING_ENGINE
    + INDUCTOR.under(f"{VLLM_HASH_FOLDERS}/*/inductor_cache/")
    + JAX.under("xla_cache/")
    + _autotune_sets("flashinfer_autotune_cache/*/*/*/", reconciled=".*")
    + Layout(
        never=("dummy_cache/", "assets/", "modelinfos/tmp*"),
        units=(
            # In 0.13 it lies one folder higher.
            UnitRule("**/torch_aot_compile/*/rank_*/model", whole.pickles, graph=True, product=True),
            # Each holds a hash of its model's source file, which vLLM checks. Base classes are not in it.
            UnitRule("modelinfos/*.json", whole.json_files, reuse=SAME_IMAGE),
            UnitRule("*/**/*.json", whole.json_files),
        ),
    )
)

SGLANG = (
    SERVING_ENGINE
    + _autotune_sets("flashinfer/autotune/managed/*/", reconciled=".*")
    # Named by FlashInfer's version. Every SGLang that comes with 0.7 or later compares them.
    + _autotune_sets("flashinfer/autotune/*/*/*/", reconciled=r".*/autotune/(0\.([7-9]|\d\d)|[1-9]\d*)\..*")
    + Layout(
        never=("paged_experts/", "ple/", "model_streamer/", "humming/tmp/"),  # The first three hold weights.
        units=(UnitRule("jit/*/*/build-*/deps-*/", whole.has("sgl_deps.json"), write_once=True, reuse=SAME_IMAGE),),
    )
)

EXTENSIONS = Layout(units=(UnitRule("*/", whole.torch_extension, product=True, outputs=(".so",)),))

# Its images and launchers. Not plain "trtllm", after which other engines name some of their backends.
_TENSORRT_LLM = r"tensorrt[-_]?llm|trtllm-(serve|llmapi|bench|eval|python)|dynamo\.trtllm"

FRAMEWORKS = {
    framework.name: framework
    for framework in (
        Framework("inductor", {"TORCHINDUCTOR_CACHE_DIR": ""}, INDUCTOR, defaults=("/tmp/torchinductor_*",)),
        Framework("triton", {"TRITON_CACHE_DIR": ""}, TRITON, defaults=("~/.triton/cache",)),
        Framework("jax", {"JAX_COMPILATION_CACHE_DIR": ""}, JAX, {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}),
        Framework("extensions", {"TORCH_EXTENSIONS_DIR": ""}, EXTENSIONS, defaults=("~/.cache/torch_extensions",)),
        Framework(
            "vllm",
            {"VLLM_CACHE_ROOT": "", "VLLM_XLA_CACHE_PATH": "xla_cache"},
            VLLM,
            defaults=("~/.cache/vllm/torch_compile_cache",),
        ),
        Framework(
            "sglang",
            {"SGLANG_CACHE_DIR": "", "SGLANG_JIT_CACHE_DIR": "jit", "SGLANG_DG_CACHE_DIR": "deep_gemm"},
            SGLANG,
            defaults=("~/.cache/sglang", "~/.cache/deep_gemm"),
        ),
        # TensorRT-LLM gives each rank a workspace of its own, against a crash, only if the variable is unset.
        Framework(
            "flashinfer",
            {"FLASHINFER_WORKSPACE_BASE": ""},
            FLASHINFER,
            not_for=_TENSORRT_LLM,
            defaults=("~/.cache/flashinfer",),
        ),
        Framework("deepgemm", {"DG_JIT_CACHE_DIR": ""}, DEEP_GEMM, defaults=("~/.deep_gemm",)),
        Framework("tilelang", {"TILELANG_CACHE_DIR": ""}, TILELANG, defaults=("~/.tilelang/cache",)),
        Framework("cutedsl", {"CUTE_DSL_CACHE_DIR": ""}, CUTE_DSL),
        # The driver's index is undocumented, so it is never parted from the entries that it was written with.
        Framework("cuda", {"CUDA_CACHE_PATH": ""}, Layout(units=(UnitRule(""),)), defaults=("~/.nv/ComputeCache",)),
    )
}

# On CPU, Inductor keeps a precompiled header under TMPDIR whatever its own variable says, and rebuilding it costs
# more than the rest of a warm start. Everything else in there is the application's, and is not even listed.
TEMP = Framework(
    "tmp",
    {"TMPDIR": ""},
    Layout(
        only="torchinductor_*/precompiled_headers/",
        units=(UnitRule("*/*/*.h{,.gch,.pch}", whole.precompiled_header, write_once=True, reuse=SAME_IMAGE),),
    ),
)


def layout_of(folder: str) -> Layout:
    framework = TEMP if folder == TEMP.name else FRAMEWORKS.get(folder)
    return framework.layout + GENERAL if framework else GENERAL
