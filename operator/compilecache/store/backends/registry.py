"""A store as one artifact in an OCI registry, for `sync` to carry it. No pod runs on one.

Each of our layers is a layer of the artifact, byte for byte. Its config lists all names, the empty markers among them.
A large store is an index of several such artifacts. Changes upload blobs at once, and move the tag only at `commit`.
"""

import hashlib
import io
import tempfile
import threading
import time
from collections.abc import Iterable
from functools import cached_property, partial
from typing import IO, Annotated

import msgspec
from msgspec import Meta, Struct, structs

from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store.backends.interface import Backend, Blob, TransientError, VanishedError, byte_range
from compilecache.store.backends.registry_client import INDEX_TYPE, MANIFEST_TYPE, RegistryClient
from compilecache.store.backends.retry import LONGEST_OUTAGE, Retries
from compilecache.support.clock import Clock

_ARTIFACT_TYPE = "application/vnd.compilecache.store.v1"
_CONFIG_TYPE, _LAYER_TYPE = f"{_ARTIFACT_TYPE}.config+json", "application/vnd.compilecache.layer.v1"
_TITLE = "org.opencontainers.image.title"  # The usual place for a file's name.
_LARGEST_CONFIG = 64 << 20
_MOST_LAYERS = 400  # In one manifest. ECR refuses more than 500.


class _Descriptor(Struct, frozen=True, rename="camel", omit_defaults=True):
    media_type: str
    digest: Annotated[str, Meta(pattern=r"^\w+:\w+$")]
    size: Annotated[int, Meta(ge=0)]
    annotations: dict[str, str] = {}


class _Manifest(Struct, rename="camel"):
    config: _Descriptor | None = None
    layers: list[_Descriptor] = []
    schema_version: int = 2
    media_type: str = MANIFEST_TYPE
    artifact_type: str = _ARTIFACT_TYPE


class _Index(Struct, rename="camel"):
    manifests: list[_Descriptor] = []
    schema_version: int = 2
    media_type: str = INDEX_TYPE
    artifact_type: str = _ARTIFACT_TYPE


class _Config(Struct):
    times: dict[str, float]  # By name.


class _File(Struct, frozen=True):
    mtime: float
    layer: _Descriptor | None = None  # None if it is empty.

    @property
    def size(self) -> int:
        return self.layer.size if self.layer else 0


class RegistryBackend(Backend):
    def __init__(self, address: str, pushes: bool) -> None:
        self._client = RegistryClient(address, pushes)
        self.location = self._client.location
        self._retried = Retries(LONGEST_OUTAGE, Clock()).run
        self._has_changed = False
        self._local: dict[str, IO[bytes]] = {}  # By digest: temporary copies of the blobs of one key.
        self._local_folder = ""
        self._lock = threading.Lock()

    def blobs(self, folder: str) -> list[Blob]:
        found = sorted(name for name in self._files if name.startswith(f"{folder}/"))
        return [Blob(name, self._files[name].size, self._files[name].mtime) for name in found]

    def read(self, name: str, offset: int, size: int) -> bytes:
        if not (file := self._files.get(name)):
            raise VanishedError(name)
        self._drop_other_keys_copies(name)
        start, end = byte_range(offset, size, file.size)
        return self._range(file.layer, start, end) if file.layer and start < end else b""

    def put(self, name: str, chunks: Iterable[bytes]) -> None:
        """Uploads a blob, and keeps a copy to read back.

        A registry checks the digest, and need not serve it before `commit`.
        """
        self._drop_other_keys_copies(name)
        content = _spooled(chunks)
        layer = structs.replace(self._uploaded(_LAYER_TYPE, content), annotations={_TITLE: name})
        self._local[layer.digest] = content
        self._files[name], self._has_changed = _File(time.time(), layer), True

    def mark(self, name: str) -> None:
        if name not in self._files:
            self._files[name], self._has_changed = _File(time.time()), True

    def delete(self, name: str) -> None:
        """Takes a name out of the artifact. The registry collects blobs that nothing names."""
        self._has_changed |= bool(self._files.pop(name, None))

    def commit(self) -> None:
        if not self._has_changed:
            return
        manifests = [self._manifest_of(part) for part in _in_parts(self._files)]
        tagged, media_type = manifests[0], MANIFEST_TYPE
        if len(manifests) > 1:
            parts = [_described(MANIFEST_TYPE, io.BytesIO(manifest)) for manifest in manifests]
            for manifest, part in zip(manifests, parts, strict=True):
                self._retried(partial(self._client.put_manifest, manifest, MANIFEST_TYPE, part.digest))
            tagged, media_type = msgspec.json.encode(_Index(parts)), INDEX_TYPE
        self._retried(lambda: self._client.put_manifest(tagged, media_type))
        self._has_changed = False

    def _manifest_of(self, files: dict[str, _File]) -> bytes:
        config = msgspec.json.encode(_Config({name: file.mtime for name, file in files.items()}))
        layers = [file.layer for file in files.values() if file.layer]
        # Some registries refuse a manifest with no layer.
        layers = layers or [self._uploaded("application/vnd.oci.empty.v1+json", io.BytesIO(b"{}"))]
        return msgspec.json.encode(_Manifest(self._uploaded(_CONFIG_TYPE, io.BytesIO(config)), layers))

    @cached_property
    def _files(self) -> dict[str, _File]:
        if (tagged := self._retried(self._client.manifest)) is None:
            return {}
        try:
            parts = msgspec.json.decode(tagged, type=_Index).manifests
            manifests = (self._retried(partial(self._client.manifest, part.digest)) or b"" for part in parts)
            return dict(file for manifest in (manifests if parts else [tagged]) for file in self._files_in(manifest))
        except ValueError as error:
            message = f"{self.location} is not a compile cache: {error}"
            raise CacheError(ErrorReason.STORE_UNAVAILABLE, message) from None

    def _files_in(self, written: bytes) -> list[tuple[str, _File]]:
        manifest = msgspec.json.decode(written, type=_Manifest)
        if not (config := manifest.config) or config.media_type != _CONFIG_TYPE or config.size > _LARGEST_CONFIG:
            raise ValueError(f"it is {config.media_type if config else 'a list of images'}")
        times = msgspec.json.decode(self._range(config, 0, config.size), type=_Config).times
        layers = {layer.annotations.get(_TITLE): layer for layer in manifest.layers}
        return [(name, _File(mtime, layers.get(name))) for name, mtime in times.items()]

    def _uploaded(self, media_type: str, content: IO[bytes]) -> _Descriptor:
        blob = _described(media_type, content)
        upload = partial(self._retried, partial(self._client.put_blob, blob.digest, content))
        try:
            upload()
        except TransientError:  # A long upload may have used up the time for retries by itself.
            upload()
        return blob

    def _range(self, blob: _Descriptor, start: int, end: int) -> bytes:
        with self._lock:  # Without ranges, several threads would each fetch the whole blob.
            return self._retried(lambda: self._fetch(blob, start, end))

    def _fetch(self, blob: _Descriptor, start: int, end: int) -> bytes:
        if blob.digest not in self._local:
            with self._client.blob(blob.digest, start, end) as (is_a_range, chunks):
                if is_a_range:
                    return b"".join(chunks)
                self._local[blob.digest] = _spooled(chunks)
        self._local[blob.digest].seek(start)
        return self._local[blob.digest].read(end - start)

    def _drop_other_keys_copies(self, name: str) -> None:
        """Drops the copies of another key's blobs, so that a whole store need not fit the temporary folder."""
        with self._lock:
            if (folder := name.rpartition("/")[0]) != self._local_folder:
                for content in self._local.values():
                    content.close()
                self._local, self._local_folder = {}, folder


def _in_parts(files: dict[str, _File]) -> list[dict[str, _File]]:
    parts: list[dict[str, _File]] = [{}]
    layers = 0
    for name, file in sorted(files.items()):
        if file.layer and layers == _MOST_LAYERS:
            parts.append({})
            layers = 0
        parts[-1][name] = file
        layers += bool(file.layer)
    return parts


def _described(media_type: str, content: IO[bytes]) -> _Descriptor:
    content.seek(0)
    digest = hashlib.file_digest(content, "sha256").hexdigest()  # type: ignore[call-overload]
    return _Descriptor(media_type, f"sha256:{digest}", content.seek(0, io.SEEK_END))


def _spooled(chunks: Iterable[bytes]) -> IO[bytes]:
    content = tempfile.TemporaryFile()  # noqa: SIM115
    content.writelines(chunks)
    return content
