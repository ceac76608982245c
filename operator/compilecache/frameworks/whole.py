"""How to tell that a compiler has finished a unit, and was not killed halfway through it.

A check judges the entries that the scan saw. The packer then drops a unit if any of them has changed since.
"""

import fcntl
import json
import os
import re
import stat
import struct
import zlib
from collections.abc import Iterable, Iterator
from io import FileIO

import msgspec
import zstandard

from compilecache.frameworks.layout import WholeCheck
from compilecache.frameworks.units import Entry, Unit, parent
from compilecache.support.disk import open_noatime, try_lock

_ELF_MAGIC = b"\x7fELF"
_PICKLE_START, _PICKLE_END = b"\x80", b"."
_BINARIES = (b".so", b".o", b".cubin", b".hsaco")
CHECKED_BY_HASH = b"\3\0\0\0"  # The flags of a .pyc file.
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_TRITON_STAGES = (b".source", b".ttir", b".ttgir", b".llir", b".ptx", b".cubin", b".amdgcn", b".hsaco")


def is_whole(root: bytes, unit: Unit, check: WholeCheck | None) -> bool:
    """Whether the unit passes its own check, and its binaries are complete. Raises OSError if a file cannot be read."""
    try:
        if check and not check(root, unit):
            return False
        return all(_binary(root, entry) for entry in unit.entries if entry.path.endswith(_BINARIES))
    except (FileNotFoundError, ValueError, SyntaxError, RecursionError, struct.error, zlib.error, zstandard.ZstdError):
        return False


def has(*names: str) -> WholeCheck:
    """Returns the check for a folder that is whole once it holds these files."""
    return lambda root, unit: all(unit.name + name.encode() in _paths(unit) for name in names)


def renamed_into_place(root: bytes, unit: Unit) -> bool:
    return unit.size > 0


def json_files(root: bytes, unit: Unit) -> bool:
    _parse_json(root, unit.entries)
    return unit.files > 0


def _parse_json(root: bytes, entries: Iterable[Entry]) -> None:
    """Raises ValueError for a JSON file that is cut short. Python's own parser accepts NaN, as the writers' does."""
    for entry in entries:
        if entry.path.endswith((b".json", b".best_config")):
            json.loads(_read(root, entry.path, entry.size))


def object_with_its_record(root: bytes, unit: Unit) -> bool:
    return unit.has_file(b".o") and unit.has_file(b".json") and json_files(root, unit)


def pickles(root: bytes, unit: Unit) -> bool:
    for entry in unit.entries:
        if stat.S_ISREG(entry.mode):
            fd = _open(root, entry.path)
            try:
                first, last = os.read(fd, 1), os.pread(fd, 1, max(0, entry.size - 1))
            finally:
                os.close(fd)
            if not first or (first == _PICKLE_START and last != _PICKLE_END):
                return False
    return unit.files > 0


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
    if not (unit.files and all(entry.size for entry in unit.entries if stat.S_ISREG(entry.mode))):
        return False
    _parse_json(root, (entry for entry in unit.entries if entry.path not in groups))
    if not groups:
        return not any(path.endswith(_TRITON_STAGES) for path in paths)
    listed = (msgspec.json.decode(_read(root, group), type=_TritonGroup).child_paths for group in groups)
    return all(unit.name + name.encode() in paths for names in listed for name in names)


class _TritonGroup(msgspec.Struct):
    child_paths: dict[str, str]


def jax_entry(root: bytes, unit: Unit) -> bool:
    """JAX writes one zstd or zlib stream in place. With a size cap it has a lock file, and then writes a time too."""
    is_capped = os.path.lexists(b"%s/%s/.lockfile" % (root, parent(unit.name)))
    if is_capped and not any(entry.path.endswith(b"-atime") and entry.size for entry in unit.entries):
        return False
    is_zstd = _read(root, unit.name, 4) == _ZSTD_MAGIC
    stream = zstandard.ZstdDecompressor().decompressobj() if is_zstd else zlib.decompressobj()
    with FileIO(_open(root, unit.name)) as file:
        # Small steps, because one can inflate a thousandfold.
        while not stream.eof and (step := file.read(4096)):
            stream.decompress(step)
    return stream.eof


def torch_extension(root: bytes, unit: Unit) -> bool:
    """Up to torch 2.13, "lock" exists only during a build. From 2.14 it stays, and is flocked during one.

    So where it exists and is free, ninja's log decides: a build is over once that has been written last of all.
    """
    lock = unit.name + b"lock"
    if not unit.has_file(b".so") or _locked(root, lock):
        return False
    if not os.path.lexists(b"%s/%s" % (root, lock)):
        return True
    logged, linked, compiled = (_newest(unit, suffix) for suffix in (b"/.ninja_log", b".so", b".o"))
    return logged >= linked >= compiled and b".so\t" in _read(root, unit.name + b".ninja_log")


def ninja_build(root: bytes, unit: Unit) -> bool:
    """As tvm-ffi runs it, with a lock that stays. ninja writes its log after each step, and may end with an object."""
    logged, built = _newest(unit, b"/.ninja_log"), max(_newest(unit, b".so"), _newest(unit, b".o"))
    return logged >= built > 0 and not _locked(root, unit.name + b"lock")


def numba_functions(root: bytes, unit: Unit) -> bool:
    """An index is written first. Until its entry follows, it may name an older one that is another function."""
    newest: dict[bytes, int] = {}  # By the path of the index.
    for entry in (entry for entry in unit.entries if entry.path.endswith(b".nbc")):
        index = entry.path.rsplit(b".", 2)[0] + b".nbi"
        newest[index] = max(entry.mtime, newest.get(index, 0))
    indexes = [entry for entry in unit.entries if entry.path.endswith(b".nbi")]
    return bool(indexes) and all(newest.get(index.path, 0) >= index.mtime for index in indexes)


def warp_module(root: bytes, unit: Unit) -> bool:
    """It is built in a folder whose name ends with a process and a thread, and then renamed."""
    is_in_place = not re.search(rb"_p\d+_t\d+/$", unit.name)
    return is_in_place and unit.has_file(b".meta") and unit.has_file(b".o", b".cubin", b".ptx")


def checked_bytecode(root: bytes, unit: Unit) -> bool:
    """Only what Python will compare with its source's hash. It renames these files into place."""
    return _read(root, unit.name, 8)[4:] == CHECKED_BY_HASH


def flashinfer_module(root: bytes, unit: Unit) -> bool:
    """Generated sources may stand alone. A build ends with a library, or without ninja with meta.json or a cubin."""
    workspace, _, module = unit.name.partition(b"{}")
    if _locked(root, b"%scached_ops/tmp%s.lock" % (workspace, module.rstrip(b"/"))):
        return False
    building = any(path.startswith(workspace + b"cached_ops/") for path in _paths(unit))
    if not building:
        return unit.files > 0
    return unit.has_file(b".so") or (not unit.has_file(b"/build.ninja") and unit.has_file(b"/meta.json", b".cubin"))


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
    """Whether an ELF file is complete. Linkers leave the header blank until the end, and a table ends the file."""
    if not stat.S_ISREG(entry.mode):
        return True
    header = _read(root, entry.path, 64)
    if not header.startswith(_ELF_MAGIC):
        return not _ELF_MAGIC.startswith(header[:4].rstrip(b"\0"))
    order = "<" if header[5:6] == b"\1" else ">"
    fields = struct.unpack_from(order + ("28xII6xHHHH" if header[4:5] == b"\1" else "32xQQ6xHHHH"), header)
    segments_at, sections_at, segment_size, segments, section_size, sections = fields
    return bool(max(segments_at + segment_size * segments, sections_at + section_size * sections) <= entry.size)


def _locked(root: bytes, path: bytes) -> bool:
    try:
        with FileIO(_open(root, path)) as file:
            return not try_lock(file.fileno(), fcntl.LOCK_SH)
    except OSError:
        return False


def _paths(unit: Unit) -> set[bytes]:
    return {entry.path for entry in unit.entries}


def _newest(unit: Unit, suffix: bytes) -> int:
    return max((entry.mtime for entry in unit.entries if entry.path.endswith(suffix)), default=0)


def _read(root: bytes, path: bytes, size: int = -1) -> bytes:
    fd = _open(root, path)
    try:
        return os.read(fd, size if size >= 0 else os.fstat(fd).st_size)
    finally:
        os.close(fd)


def _open(root: bytes, path: bytes) -> int:
    """Returns a descriptor, since a file object would double the time that a small file takes."""
    return open_noatime(b"%s/%s" % (root, path), os.O_RDONLY)
