"""How to tell that a compiler has finished a unit, and was not killed halfway through it.

A check judges the entries that the scan saw. The packer then drops a unit if any of them has changed since.
"""

import fcntl
import os
import stat
import struct
import zlib
from collections.abc import Iterator
from io import FileIO

import msgspec
import zstandard

from compilecache.cache.layout import WholeCheck
from compilecache.cache.units import Entry, Unit, parent
from compilecache.support.disk import open_unseen

_ELF_MAGIC = b"\x7fELF"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_TRITON_STAGES = (b".source", b".ttir", b".ttgir", b".llir", b".ptx", b".cubin", b".amdgcn", b".hsaco")


def is_whole(root: bytes, unit: Unit, check: WholeCheck | None) -> bool:
    """Raises OSError if a member cannot be read."""
    try:
        if check and not check(root, unit):
            return False
        return all(_binary(root, entry) for entry in unit.entries if entry.path.endswith((b".so", b".o")))
    except (FileNotFoundError, ValueError, SyntaxError, struct.error, zlib.error, zstandard.ZstdError):
        return False


def has(*names: str) -> WholeCheck:
    """For a folder that is whole once it holds these files."""
    return lambda root, unit: all(unit.name + name.encode() in _paths(unit) for name in names)


def has_files(root: bytes, unit: Unit) -> bool:
    return unit.files > 0


def json_file(root: bytes, unit: Unit) -> bool:
    msgspec.json.decode(_read(root, unit.name))
    return True


def inductor_binary(root: bytes, unit: Unit) -> bool:
    """Inductor links in place, holding locks/<key>.lock meanwhile."""
    folder, _, name = unit.name.rpartition(b"/")
    return not _locked(root, b"%s/locks/%s.lock" % (parent(folder), name.partition(b".")[0]))


def precompiled_header(root: bytes, unit: Unit) -> bool:
    """GCC starts the file with "gpcWrite" and corrects that last of all."""
    folder, _, name = unit.entries[0].path.rpartition(b"/")
    if len(unit.entries) < 2 or _locked(root, b"%s/locks/%s.lock" % (folder, name.partition(b".")[0])):
        return False
    return all(_read(root, built.path, 4) not in (b"gpcW", b"\0\0\0\0", b"") for built in unit.entries[1:])


def triton_kernel(root: bytes, unit: Unit) -> bool:
    """A kernel's group file is written last. Launchers and autotune results stand alone and have none."""
    paths = _paths(unit)
    groups = [path for path in paths if path.startswith(b"__grp__", len(unit.name))]
    if not groups:
        return unit.files > 0 and not any(path.endswith(_TRITON_STAGES) for path in paths)
    listed = (msgspec.json.decode(_read(root, group), type=_TritonGroup).child_paths for group in groups)
    return all(unit.name + name.encode() in paths for names in listed for name in names)


class _TritonGroup(msgspec.Struct):
    child_paths: dict[str, str]


def jax_entry(root: bytes, unit: Unit) -> bool:
    """JAX writes one zstd or zlib stream in place."""
    is_zstd = _read(root, unit.name, 4) == _ZSTD_MAGIC
    stream = zstandard.ZstdDecompressor().decompressobj() if is_zstd else zlib.decompressobj()
    with _opened(root, unit.name) as file:
        # Small steps, because one can inflate a thousandfold.
        while not stream.eof and (step := file.read(4096)):
            stream.decompress(step)
    return stream.eof


def torch_extension(root: bytes, unit: Unit) -> bool:
    """A file named "lock" exists for as long as the build runs."""
    return _has_suffix(unit, b".so") and not os.path.lexists(b"%s/%slock" % (root, unit.name))


def flashinfer_module(root: bytes, unit: Unit) -> bool:
    """Generated sources may stand alone. A build ends with a library, or for CuTe DSL modules with meta.json."""
    workspace, _, module = unit.name.partition(b"{}")
    if _locked(root, b"%scached_ops/tmp%s.lock" % (workspace, module.rstrip(b"/"))):
        return False
    building = any(path.startswith(workspace + b"cached_ops/") for path in _paths(unit))
    return _has_suffix(unit, b".so", b"/meta.json") if building else unit.files > 0


def compiled_rank(root: bytes, unit: Unit) -> bool:
    """vLLM and SGLang rewrite a Python literal in place, after the artifacts that it names."""
    import ast

    paths = _paths(unit)
    indexes = [path for path in paths if path.endswith(b"_compile_cache.py")]
    with_artifacts = {path.partition(b"/artifact_")[0] for path in paths if b"/artifact_" in path}
    if not unit.files or with_artifacts - set(map(parent, indexes)):
        return False
    for index in indexes:
        for named in map(os.fsencode, _strings(ast.literal_eval(_read(root, index).decode()))):
            member = named.removeprefix(root + b"/")
            if member.startswith(unit.name) and not any((path + b"/").startswith(member + b"/") for path in paths):
                return False
    return True


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | tuple | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _binary(root: bytes, entry: Entry) -> bool:
    """Linkers leave the header blank until the end, and the table of sections ends the file."""
    if not stat.S_ISREG(entry.mode):
        return True
    header = _read(root, entry.path, 64)
    if not header.startswith(_ELF_MAGIC):
        return not _ELF_MAGIC.startswith(header[:4].rstrip(b"\0"))
    order = "<" if header[5:6] == b"\1" else ">"
    table, row, rows = struct.unpack_from(order + ("32xI10xHH" if header[4:5] == b"\1" else "40xQ10xHH"), header)
    return bool(table + row * rows <= entry.size)


def _locked(root: bytes, path: bytes) -> bool:
    try:
        with _opened(root, path) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _paths(unit: Unit) -> set[bytes]:
    return {entry.path for entry in unit.entries}


def _has_suffix(unit: Unit, *suffixes: bytes) -> bool:
    return any(entry.path.endswith(suffixes) for entry in unit.entries)


def _read(root: bytes, path: bytes, size: int = -1) -> bytes:
    with _opened(root, path) as file:
        return file.read(size)


def _opened(root: bytes, path: bytes) -> FileIO:
    return FileIO(b"%s/%s" % (root, path), opener=open_unseen)
