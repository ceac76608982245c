"""The caches of accelerators' own drivers and compilers."""

from compilecache.frameworks import whole
from compilecache.frameworks.declarations.framework import RENAMED, DocsRow, Framework
from compilecache.frameworks.layout import Layout, UnitRule

# A failed compile is cached too, as a folder without a result.
NEURON = Layout(
    units=(
        UnitRule("neuronxcc-*/MODULE_*/", whole.has("model.done", "model.neff"), is_result=True, outputs=(".neff",)),
    )
)
COMGR = Layout(
    never=("llvmcache.timestamp",), units=(UnitRule("llvmcache-*", whole.renamed_into_place, is_result=True),)
)

VENDORS = (
    Framework(
        "cuda",
        {"CUDA_CACHE_PATH": ""},
        Layout(units=(UnitRule(""),)),
        DocsRow("The whole folder, since its index is undocumented", "Nothing is writing to it", checked="neither"),
        defaults=("~/.nv/ComputeCache",),
    ),
    Framework(
        "neuron",
        {"NEURON_COMPILE_CACHE_URL": ""},
        NEURON,
        DocsRow("A module's folder", "It has `model.done` and `model.neff`", checked="its documentation"),
        off_because="Images often hold precompiled modules, or name a bucket of them in that variable.",
        defaults=("/var/tmp/neuron-compile-cache",),
    ),
    Framework(
        "miopen",
        {"MIOPEN_CUSTOM_CACHE_DIR": "kernels", "MIOPEN_USER_DB_PATH": "tuning"},
        Layout(units=(UnitRule(""),)),
        DocsRow("The whole folder", "Nothing is writing to it", checked="its source"),
        off_because="It hides the tuning that an image holds, which decides the kernels that run.",
        defaults=("~/.cache/miopen", "~/.config/miopen"),
    ),
    Framework(
        "comgr",
        {"AMD_COMGR_CACHE_DIR": ""},
        COMGR,
        DocsRow("A file", RENAMED, checked="its source"),
        defaults=("~/.cache/comgr",),
    ),
)
