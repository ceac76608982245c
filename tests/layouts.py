"""Small files in the shapes that the frameworks write."""

import json
import pickle
import struct
from pathlib import Path

import zstandard

from tests.helpers import noise

ELF = b"\x7fELF\2\1".ljust(40, b"\0") + struct.pack("<Q10xHH", 100, 64, 2).ljust(188, b"\0")
JAX = zstandard.compress(noise(9000))
PICKLE = pickle.dumps("graph")
HEADERS = "tmp/torchinductor_root/precompiled_headers"
RANK = "torch_compile_cache/5d1f/rank_0_0/backbone"
FLASH = "flashinfer/.cache/flashinfer/0.7.8/90a"
GENERATED = "triton_poi_fused_add_0"  # How Inductor names a kernel.

_RECORDED = (Path(__file__).parent / "engine/vllm-layout.txt").read_text().splitlines()
VLLM_PATHS = [line.split()[1] for line in _RECORDED if not line.startswith("#")]
_RECORDED_HASH = next(path for path in VLLM_PATHS if path.endswith("/model")).split("/")[3]


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def without(files, *parts):
    return {name: content for name, content in files.items() if not any(part in name for part in parts)}


def triton_kernel(folder, missing="", name="add"):
    members = {f"{name}.json": "{}", f"{name}.ttir": "code", f"{name}.ptx": "code", f"{name}.cubin": ELF}
    listing = {"child_paths": {member: f"/root/{folder}/{member}" for member in members}}
    files = members | {f"__grp__{name}.json": json.dumps(listing)}
    return under(folder, {member: content for member, content in files.items() if member != missing})


def vllm_run(hash_folder="9ab2"):
    """Every file of a real run, locks included, with small contents."""

    def content(path):
        by_ending = {".so": ELF, ".json": b"{}", ".lock": b"", ".py": b"source", ".cpp": b"source"}
        return by_ending.get(Path(path).suffix, PICKLE)

    return {path.replace(_RECORDED_HASH, hash_folder): content(path) for path in VLLM_PATHS}


def vllm_kernels(hash_folder="9ab2"):
    return without(vllm_run(hash_folder), "/locks/", "/fxgraph/", "/aotautograd/", "/rank_", "/modelinfos/")


def vllm_model_infos():
    return without(vllm_run(), "/torch_compile_cache/")


def rank(engine, folder=RANK):
    """From the source: what a model that is compiled in pieces leaves, as on a GPU."""
    index = {(None, 0, "inductor"): ("artifact_shape_None_subgraph_0", f"{engine}/{folder}/artifact_0")}
    return under(f"{engine}/{folder}", {f"{engine}_compile_cache.py": repr(index), "artifact_0": "pickle"})


def deep_gemm(folder, *names):
    return under(f"{folder}/cache/kernel.gemm.{len(names)}", {n: ELF if "cubin" in n else "code" for n in names})


def flashinfer_module(name, sources=None, version="1"):
    built = under(f"{FLASH}/cached_ops/{name}", {"build.ninja": version, f"{name}.so": ELF})
    return built | {f"{FLASH}/generated/{sources or name}/kernel.cu": version}
