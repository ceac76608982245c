"""Fuzzes the layer reader and the load behind it. Needs atheris: python -m hack.fuzz -max_total_time=600 CORPUS

Checksums would stop every mutation at the door, so an input is an index, and gets a layer that vouches for it.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import atheris
import msgspec
import zstandard

with atheris.instrument_imports(include=["compilecache"]):
    from compilecache.store.layer import format, reader
    from compilecache.store.layer.signing import Keyring
    from compilecache.store.layer.writer import compress, with_trailer
    from tests.helpers import KEY, Fleet, paths

reader._PAUSES = (0,)
FOLDER = Path(tempfile.mkdtemp(dir="/dev/shm"))


def sample():
    """Returns a real layer, where its index starts, and that index."""
    fleet = Fleet(FOLDER)
    fleet.pod({"a/b": "content", "a/c": Path("b"), "d/": None, "cuda/e": "x" * 50, "cuda/f/g": Path("../e")}).save()
    [layer], data = fleet.pod().cache.key_folder.view().layers, fleet.layers[0].read_bytes()
    place = layer.manifest.index
    return data, place.offset, zstandard.decompress(data[place.offset : place.offset + place.stored_size])


def vouched_for(index):
    try:
        entries = msgspec.msgpack.decode(index, type=format.Index).entries
    except (ValueError, RecursionError):
        entries = []
    packed = compress(index)
    place = format.Frame(INDEX_AT, len(packed.data), packed.size, packed.checksum)
    text = msgspec.json.encode(format.Manifest(KEY.factors, 1, len(entries), sum(e.size for e in entries), place))
    return LAYER[:INDEX_AT] + packed.data + with_trailer(text, Keyring())


def try_one(data):
    shutil.rmtree(FOLDER)
    FOLDER.mkdir()
    fleet = Fleet(FOLDER)
    pod = fleet.pod(read_only=True)
    pod.cache.key_folder.add(1, [data if data.startswith(format.MAGIC) else vouched_for(data)])
    result = pod.load()
    assert result.reason in ("", "LayerDamaged", "TooLarge", "FormatTooNew"), result
    assert sorted(FOLDER.iterdir()) == [pod.root, fleet.store]
    assert all(Path(os.path.realpath(path)).is_relative_to(pod.root) for path in paths(pod.root))
    assert sum(map(len, pod.files.values())) <= 57


LAYER, INDEX_AT, INDEX = sample()
corpus = Path(sys.argv[-1])
corpus.mkdir(exist_ok=True)
(corpus / "layer").write_bytes(LAYER)
(corpus / "index").write_bytes(INDEX)
atheris.Setup(sys.argv, try_one)
atheris.Fuzz()
