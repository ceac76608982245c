"""torch.compile, Triton and JAX."""

from compilecache.frameworks import hidden_inputs, whole
from compilecache.frameworks.declarations.framework import ANY_IMAGE, SAME_IMAGE, DocsRow, Framework
from compilecache.frameworks.layout import Companion, Layout, UnitRule

# A subfolder that a user makes for each rank: it has a number, and is shorter than a kernel's hash.
_OF_A_RANK = rb"/(?=[^/]{1,31}/$)[^/]*\d[^/]*/$"

TRITON = Layout(
    units=(
        UnitRule(
            "*/",
            whole.triton_kernel,
            unless=_OF_A_RANK,
            write_once=True,
            reuse=ANY_IMAGE,
            reads_globals=hidden_inputs.is_handwritten,
            is_result=True,
        ),
    )
)

# In the folders of two characters, a file is named by a hash of its source and its compiler's command line.
# The rest, such as Dynamo's profiles and the timings of matrix products, is named by less.
INDUCTOR = TRITON.under("triton/*/") + Layout(
    units=(
        # Each cold run gives the same graph a new file name, so it is the folder that counts.
        UnitRule("fxgraph/*/*/", whole.pickles, reuse=ANY_IMAGE, graph=True, is_result=True),
        UnitRule("aotautograd/*/", whole.pickles, reuse=ANY_IMAGE, graph=True),
        UnitRule("??/*.so", whole.inductor_binary, write_once=True, reuse=SAME_IMAGE, is_result=True),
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
            is_result=True,
            written_by_one_rank=True,
        ),
        UnitRule("xla_gpu_per_fusion_autotune_cache_dir/*", written_by_one_rank=True),
    ),
    companions=(Companion("*-atime", "*-cache"),),
)

EXTENSIONS = Layout(units=(UnitRule("*/", whole.torch_extension, is_result=True, outputs=(".so",)),))

COMPILERS = (
    Framework(
        "inductor",
        {"TORCHINDUCTOR_CACHE_DIR": ""},
        INDUCTOR,
        DocsRow(
            "A graph's folder, a file, or a header with its `.gch`",
            "Its pickles end; no lock is held on a library",
            "kernels and the header: the same image",
            "running it",
        ),
        defaults=("/tmp/torchinductor_*",),
    ),
    Framework(
        "triton",
        {"TRITON_CACHE_DIR": ""},
        TRITON,
        DocsRow(
            "A kernel's folder",
            "It has its group file and all that this lists, and none is cut short",
            "Inductor's: any image; others: across an engine's flags",
            "running it",
        ),
        defaults=("~/.triton/cache",),
    ),
    Framework(
        "triton-autotuning",
        {},
        docs=DocsRow(
            "A result's folder, among Triton's",
            "Its JSON parses",
            "across an engine's flags",
            "running it, on a made-up GPU",
        ),
        settings={"TRITON_CACHE_AUTOTUNING": "1"},
        off_because="Triton then fails on an autotuned argument that JSON cannot hold, such as a dtype. "
        "It is on for SGLang's image and launchers, whose source has no such argument. vLLM sets it itself.",
        safe_for=r"lmsysorg/sglang|sglang\.launch_server|\bsglang serve",
    ),
    Framework(
        "jax",
        {"JAX_COMPILATION_CACHE_DIR": ""},
        JAX,
        DocsRow(
            "An entry, with its `-atime`",
            "Its compressed stream ends; with a size cap, it has its `-atime`",
            "any image, but not into a new size cap",
            "running it",
        ),
        settings={"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"},
    ),
    Framework(
        "maxtext",
        {},
        docs=DocsRow("As for JAX", checked="its source, 0.2.7"),
        settings={"M_JAX_CACHE_DIR": "{root}/jax"},
        off_because="MaxText fails if `jax_cache_dir` is among its arguments too. "
        "It is on where the command starts MaxText, and shows all its arguments.",
        safe_for=r"(?s)\A(?!.*jax_cache_dir).*\bpython[\d.]* (-u )?(-m maxtext\.|\S*maxtext/\S+\.py)[^$`]*\Z",
    ),
    Framework(
        "extensions",
        {"TORCH_EXTENSIONS_DIR": ""},
        EXTENSIONS,
        DocsRow("A top-level folder", "It has a library, and its build is over", checked="running it"),
        defaults=("~/.cache/torch_extensions",),
    ),
)

# On CPU, Inductor keeps a precompiled header under TMPDIR whatever its own variable says, and rebuilding it costs
# more than the rest of a warm start. This folder stands for TMPDIR. Nothing else in it is even listed.
TEMP = Framework(
    "tmp",
    {},
    Layout(
        only="torchinductor_*/precompiled_headers/",
        units=(UnitRule("*/*/*.h{,.gch,.pch}", whole.precompiled_header, write_once=True, reuse=SAME_IMAGE),),
    ),
)

# Our own. Each file lists the graphs that a rank had in one run of its group, and travels with them.
GRAPH_SETS = Framework("ranks", {}, Layout(units=(UnitRule("*", whole.renamed_into_place, graph=True),)))
