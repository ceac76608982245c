"""Hands PTX to the driver, which compiles it. The driver has no counters, so a build is an entry that it writes."""

import ctypes
import os
from ctypes import byref, c_size_t, c_uint64, c_void_p
from pathlib import Path

from answer import answer

COUNT = 64
SQUARE = b"""
.version 7.8
.target sm_75
.address_size 64
.visible .entry square(.param .u64 target) {
    .reg .u32 index, squared;
    .reg .u64 place, offset;
    mov.u32 index, %tid.x;
    mul.lo.u32 squared, index, index;
    mul.wide.u32 offset, index, 4;
    ld.param.u64 place, [target];
    cvta.to.global.u64 place, place;
    add.u64 place, place, offset;
    st.global.u32 [place], squared;
    ret;
}
"""
driver = ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: object) -> None:
    if status := getattr(driver, name)(*arguments):
        raise RuntimeError(f"{name} returned {status}")


def entries() -> dict[Path, int]:
    """Returns their times. Its usual folder counts too, in case it pays no heed to our variable."""
    folders = Path(os.environ["CUDA_CACHE_PATH"]), Path.home() / ".nv"
    found = (path for folder in folders for path in folder.rglob("*") if path.is_file() and path.name != "index")
    return {path: path.stat().st_mtime_ns for path in found}


before = entries()
device, context, module, function, memory = ctypes.c_int(), c_void_p(), c_void_p(), c_void_p(), c_uint64()
squares = (ctypes.c_uint32 * COUNT)()
call("cuInit", 0)
call("cuDeviceGet", byref(device), 0)
call("cuDevicePrimaryCtxRetain", byref(context), device)
call("cuCtxSetCurrent", context)
call("cuModuleLoadData", byref(module), SQUARE)
call("cuModuleGetFunction", byref(function), module, b"square")
call("cuMemAlloc_v2", byref(memory), c_size_t(ctypes.sizeof(squares)))
grid, block, parameters = (1, 1, 1), (COUNT, 1, 1), (c_void_p * 1)(ctypes.addressof(memory))
call("cuLaunchKernel", function, *grid, *block, 0, None, parameters, None)
call("cuMemcpyDtoH_v2", squares, memory, c_size_t(ctypes.sizeof(squares)))
assert list(squares) == [index * index for index in range(COUNT)]
answer(squares, hits=int(entries().keys() == before.keys()), builds=len(entries().items() - before.items()))
