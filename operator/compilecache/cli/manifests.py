"""Reads Kubernetes manifests as people save them."""

import json
import re
import sys
from collections.abc import Iterator

import yaml

from compilecache.support.objects import Object, listed
from compilecache.support.quantities import format_size

MAX_FILE_SIZE = 16 << 20
_MAX_VALUES = 2_000_000  # Aliases can make a small file stand for a huge one.
_NOT_SPACE = re.compile(r"\S")


class ManifestError(Exception):
    pass


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Keeps dates as the text that they are to Kubernetes."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", yaml.SafeLoader.construct_yaml_str)


def read_objects(path: str) -> list[Object]:
    try:
        with sys.stdin.buffer if path == "-" else open(path, "rb") as file:
            data = file.read(MAX_FILE_SIZE + 1)
        if len(data) > MAX_FILE_SIZE:
            raise ValueError(f"it is larger than {format_size(MAX_FILE_SIZE)}")
        documents = _documents(data.decode(json.detect_encoding(data)).rstrip("\0\x1a"))
        _check_size(documents)
        return list(_objects(json.loads(json.dumps(documents))))  # The round trip unties aliases.
    except OSError as error:
        raise ManifestError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError, RecursionError, yaml.YAMLError) as error:
        raise ManifestError(f"cannot read {path}: {' '.join(str(error).split())}") from None


def _documents(text: str) -> list[object]:
    """JSON first, since tabs and a stream of objects are fine there and not in YAML."""
    documents, decoder, position = [], json.JSONDecoder(), 0
    try:
        while start := _NOT_SPACE.search(text, position):
            document, position = decoder.raw_decode(text, start.start())
            documents.append(document)
    except ValueError:
        _check_depth(text)
        return list(yaml.load_all(text, _Loader))
    return documents


def _check_depth(text: str) -> None:
    depth = 0
    for event in yaml.parse(text, _Loader):  # Composing recurses, in C, with no limit of its own.
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > 200:
            raise ValueError("it is nested more than 200 deep")


def _check_size(documents: list[object]) -> None:
    values = list(documents)
    for value in values:
        values += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        if len(values) > _MAX_VALUES:
            raise ValueError(f"it holds more than {_MAX_VALUES:,} values")


def _objects(documents: list[object]) -> Iterator[Object]:
    for document in documents:
        if isinstance(document, list):
            yield from _objects(document)
        elif isinstance(document, dict) and isinstance(document.get("kind"), str):
            yield from _objects(listed(document, "items")) if document["kind"].endswith("List") else [document]
        elif document is not None:
            raise ValueError("it holds something that is not a Kubernetes object with a kind")
