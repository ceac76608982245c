"""Libraries that build their GPU kernels when they are first called."""

from compilecache.frameworks import hidden_inputs, whole
from compilecache.frameworks.declarations.framework import RENAMED, SAME_IMAGE, DocsRow, Framework
from compilecache.frameworks.layout import Companion, Layout, UnitRule

DEEP_GEMM = Layout(
    never=("tmp/",),
    units=(
        UnitRule("cache/*/", whole.has("kernel.cu", "kernel.cubin"), write_once=True, reuse=SAME_IMAGE, is_result=True),
    ),
)

TILELANG = Layout(
    never=("tmp/", "**/*.staging.*"),
    units=(
        UnitRule("**/kernels/*/", whole.renamed_into_place, reuse=SAME_IMAGE, is_result=True),
        UnitRule("**/autotuner/*/", whole.renamed_into_place),
        UnitRule("**/cuda-binaries/*/", whole.renamed_into_place),
    ),
)

CUTE_DSL = Layout(units=(UnitRule("cute_dsl_*", whole.renamed_into_place, write_once=True, reuse=SAME_IMAGE),))


def autotune_sets(*folders: str, reconciled: str = "") -> Layout:
    """Returns a layout for folders that each hold what all ranks tuned in one run. Files of two runs must not mix."""
    rules = (UnitRule(folder, whole.json_files, tuned_by_all_ranks=True, reconciled=reconciled) for folder in folders)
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
    autotune_sets("autotune/*/*/", "*/*/autotune/")
    + Layout(
        never=("*/*/cached_ops/tmp/", "*/*/cached_ops/kda_ptx/tmp*/", "*/*/flashinfer_jit.log"),
        units=(
            UnitRule(
                "*/*/{cached_ops,generated}/*/",
                whole.flashinfer_module,
                reuse=SAME_IMAGE,
                hidden_inputs=hidden_inputs.of_flashinfer_module,
                is_result=True,
                outputs=(".so", ".cubin"),
            ),
        ),
        companions=tuple(
            Companion(f"*/*/generated/{sources}/", f"*/*/cached_ops/{module}/")
            for sources, module in _FLASHINFER_SOURCES.items()
        ),
    )
).under(".cache/flashinfer/")

# Its images and launchers. Not plain "trtllm", after which other engines name some of their backends.
_TENSORRT_LLM = r"tensorrt[-_]?llm|trtllm-(serve|llmapi|bench|eval|python)|dynamo\.trtllm"


def compiled_file(pattern: str) -> UnitRule:
    """Returns the rule for a file whose name covers its source and arguments, but not what Python saw at import."""
    return UnitRule(
        pattern, whole.renamed_into_place, reuse=SAME_IMAGE, reads_globals=hidden_inputs.always, is_result=True
    )


HUMMING = Layout(
    units=(
        UnitRule("launcher/*/*/"),
        *(UnitRule(f"{helper}/*/") for helper in ("nvrtc_compile", "cubin_patcher", "device_info")),
        UnitRule("?" * 32 + "/", whole.has("kernel.cubin"), reuse=SAME_IMAGE, is_result=True, outputs=(".cubin",)),
    )
)
TVM_FFI = Layout(units=(UnitRule("*/", whole.ninja_build, is_result=True, outputs=(".so", ".o")),))
MINIMAX = Layout(
    units=(
        UnitRule("fmha/v2/*/*/", whole.has("entry.json"), reuse=SAME_IMAGE, is_result=True, outputs=(".so",)),
        UnitRule("**/manifest.json", whole.json_files, reuse=SAME_IMAGE),
        UnitRule("sparse/v2/*/*.{o,json}", whole.object_with_its_record, is_result=True, outputs=(".o",)),
    )
)


KERNEL_LIBRARIES = (
    # TensorRT-LLM gives each rank a workspace of its own, against a crash, only if the variable is unset.
    Framework(
        "flashinfer",
        {"FLASHINFER_WORKSPACE_BASE": ""},
        FLASHINFER,
        DocsRow(
            "A module with its generated sources; the autotune files of one run",
            "It has a library or only cubins, and no lock is held",
            "modules of ninja or of cubins: the same image",
            "its source, 0.7.8",
        ),
        not_for=_TENSORRT_LLM,
        defaults=("~/.cache/flashinfer",),
    ),
    Framework(
        "deepgemm",
        {"DG_JIT_CACHE_DIR": ""},
        DEEP_GEMM,
        DocsRow("A kernel's folder", "It has its `.cu` and `.cubin`", "the same image", "its source"),
        defaults=("~/.deep_gemm",),
    ),
    Framework(
        "tilelang",
        {"TILELANG_CACHE_DIR": ""},
        TILELANG,
        DocsRow("A kernel's folder", RENAMED, "the same image", "its source, 0.1.16"),
        defaults=("~/.tilelang/cache",),
    ),
    Framework(
        "cutedsl", {"CUTE_DSL_CACHE_DIR": ""}, CUTE_DSL, DocsRow("A file", RENAMED, "the same image", "its source")
    ),
    Framework(
        "flashattention",
        {"FLASH_ATTENTION_CUTE_DSL_CACHE_DIR": ""},
        Layout(units=(compiled_file("**/*.o"),)),
        DocsRow("An object file", RENAMED, "across an engine's flags", "compiling for an H100, 4.0.0b43"),
        settings={"FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED": "1"},
    ),
    Framework(
        "quack",
        {"QUACK_CACHE_DIR": ""},
        Layout(units=(compiled_file("*/*.o"), UnitRule("*/*.json", whole.json_files))),
        DocsRow(
            "An object file, or an autotune result",
            RENAMED,
            "kernels: across an engine's flags",
            "compiling for an H100, 0.6.5",
        ),
        defaults=("~/.quack/cache",),
    ),
    # SGLang keeps it in its own root, where stores have it already.
    Framework(
        "humming",
        {"HUMMING_CACHE_DIR": ""},
        HUMMING,
        DocsRow(
            "A kernel's folder, or a helper's",
            "A kernel has its `.cubin`",
            "kernels: the same image",
            "its source, 0.1.21",
        ),
        not_for="sglang",
        defaults=("~/.humming/cache",),
    ),
    # Not MINIMAX_KERNELS_CUTE_AOT_CACHE: ranks that shared that folder would write one temporary file at once.
    Framework(
        "minimax",
        {"MINFER_FMHA_CACHE_DIR": "fmha", "MM_SPARSE_ATTN_AOT_CACHE": "sparse"},
        MINIMAX,
        DocsRow(
            "A library's folder; an object file with its record",
            "It has its record",
            "libraries: the same image",
            "the source of vLLM 0.36",
        ),
        defaults=("~/.cache/minfer",),
    ),
    Framework(
        "b12x",
        {"B12X_COMPILE_CACHE_DIR": ""},
        Layout(units=(UnitRule("??/*.{o,json}", is_result=True, outputs=(".o",)),)),
        DocsRow("An object file with its record", "Nothing is writing to it", checked="the source of FlashInfer 0.7.8"),
        defaults=("~/.cache/b12x",),
    ),
    Framework(
        "flashinfer-knobs",
        {"FLASHINFER_MOE_EP_KNOB_CACHE": "knobs.json"},
        Layout(never=(".moe_ep_knob_cache.*",)) + autotune_sets("knobs.json"),
        DocsRow("The file", "Its JSON parses", checked="its source, 0.7.8"),
        off_because="It hides the tuning that an image holds, which decides the kernels that run.",
    ),
    Framework(
        "flydsl",
        {"FLYDSL_RUNTIME_CACHE_DIR": ""},
        Layout(units=(UnitRule(""),)),
        DocsRow("The whole folder", "Nothing is writing to it", checked="its use in vLLM 0.36"),
        off_because="AITER points that variable at the kernels that it ships, which ours might hide.",
    ),
    Framework(
        "tvm-ffi",
        {"TVM_FFI_CACHE_DIR": ""},
        TVM_FFI,
        DocsRow("A module's folder", "Its build is over", checked="running it, 0.1.16"),
        defaults=("~/.cache/tvm-ffi",),
    ),
)
