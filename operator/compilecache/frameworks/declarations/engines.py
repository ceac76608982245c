"""vLLM and SGLang, whose roots hold other frameworks' caches too."""

from compilecache.frameworks import hidden_inputs, whole
from compilecache.frameworks.declarations.compilers import INDUCTOR, JAX
from compilecache.frameworks.declarations.framework import SAME_IMAGE, DocsRow, Framework
from compilecache.frameworks.declarations.kernel_libraries import DEEP_GEMM, autotune_sets, compiled_file
from compilecache.frameworks.layout import Layout, UnitRule

# Their own keys leave out settings that matter, so their compiled models are valid under our exact key alone.
SERVING_ENGINE = DEEP_GEMM.under("deep_gemm/") + Layout(
    never=("gpu_p2p_access_cache_for_*",),  # The wiring of one node.
    units=(
        # Beside a model that was compiled ahead of time it may hold only notes, which a hit never reads.
        UnitRule(
            "torch_compile_cache/*/rank_*/",
            whole.compiled_rank,
            graph=True,
            is_result=True,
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
    + autotune_sets("flashinfer_autotune_cache/*/*/*/", reconciled=".*")
    + Layout(
        never=("dummy_cache/", "assets/", "modelinfos/tmp*"),
        units=(
            # In 0.13 it lies one folder higher.
            UnitRule("**/torch_aot_compile/*/rank_*/model", whole.pickles, graph=True, is_result=True),
            UnitRule(
                "modelinfos/*.json", whole.json_files, reuse=SAME_IMAGE, hidden_inputs=hidden_inputs.of_model_info
            ),
            UnitRule("*/**/*.json", whole.json_files),
        ),
    )
)

SGLANG = (
    SERVING_ENGINE
    + autotune_sets("flashinfer/autotune/managed/*/", reconciled=".*")
    # Named by FlashInfer's version. Every SGLang that comes with 0.7 or later compares them.
    + autotune_sets("flashinfer/autotune/*/*/*/", reconciled=r".*/autotune/(0\.([7-9]|\d\d)|[1-9]\d*)\..*")
    + Layout(
        never=("paged_experts/", "ple/", "model_streamer/", "humming/tmp/"),  # The first three hold weights.
        units=(
            UnitRule("jit/*/*/build-*/deps-*/", whole.has("sgl_deps.json"), write_once=True, reuse=SAME_IMAGE),
            compiled_file("cute_aot/**/*.o"),
        ),
    )
)

ENGINES = (
    Framework(
        "vllm",
        {"VLLM_CACHE_ROOT": "", "VLLM_XLA_CACHE_PATH": "xla_cache"},
        VLLM,
        DocsRow(
            "A compiled `model`, or a rank's folder; Inductor's, JAX's and DeepGEMM's as elsewhere",
            "The model's pickle ends; a rank's index parses, and its artifacts exist",
            "kernels and `modelinfos/`: the same image",
            "running 0.32 on CPU; the source of 0.36 for the rest",
        ),
        defaults=("~/.cache/vllm/torch_compile_cache",),
    ),
    Framework(
        "sglang",
        {"SGLANG_CACHE_DIR": "", "SGLANG_JIT_CACHE_DIR": "jit", "SGLANG_DG_CACHE_DIR": "deep_gemm"},
        SGLANG,
        DocsRow(
            "A rank's folder, or a JIT build",
            "As for vLLM; a build has `sgl_deps.json`",
            "JIT builds and DeepGEMM: the same image; CuTe kernels: across flags",
            "its source, 1.0.1",
        ),
        defaults=("~/.cache/sglang", "~/.cache/deep_gemm"),
    ),
)
