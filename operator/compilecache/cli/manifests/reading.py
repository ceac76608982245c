"""Reads Kubernetes manifests as people save them."""

import json
import math
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import yaml
from msgspec import Struct

from compilecache.api.fields import ApiStruct
from compilecache.support.objects import Object, dig, listed
from compilecache.support.quantities import format_size
from compilecache.support.values import InputError

T = TypeVar("T", bound=ApiStruct)

MAX_FILE_SIZE = 16 << 20
_MAX_VALUES, _MAX_TEXT = 2_000_000, 2 * MAX_FILE_SIZE  # Aliases can make a small file stand for a huge one.
_MAX_DEPTH = 200
_NOT_SPACE = re.compile(r"\S")


class Manifest(Struct, frozen=True):
    body: Object
    place: str  # Its file, and its document in there.

    @property
    def title(self) -> str:
        name = dig(self.body, "metadata", "name") or dig(self.body, "metadata", "generateName")
        return f"{self.body['kind']} {name}"

    def parse(self, kind: type[T]) -> T:
        with self.must_be_valid():
            return kind.parse(self.body)

    @contextmanager
    def must_be_valid(self) -> Iterator[None]:
        """Turns the errors of code that expects a valid manifest into an InputError that names this one."""
        try:
            yield
        except (ValueError, AttributeError, LookupError, TypeError) as error:
            cause = error if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
            raise InputError(f"{self.place}: {self.title} is not valid: {cause}") from None


class _Loader(yaml.composer.Composer, yaml.CSafeLoader):
    """Reads YAML as Kubernetes does: dates stay text, and an anchor's name may be used again."""

    def __init__(self, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        yaml.composer.Composer.__init__(self)
        self._depth = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        if isinstance(event := self.peek_event(), yaml.ScalarEvent | yaml.CollectionStartEvent) and event.anchor:
            self.anchors.pop(event.anchor, None)
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)


def read_manifests(path: str) -> list[Manifest]:
    found, size = list[Manifest](), _Size()
    place = name = "stdin" if path == "-" else path
    try:
        documents = _documents(_text(path))
        place = f"{name}, document 1"
        for number, document in enumerate(documents, start=1):
            size.add(document)
            # The round trip through JSON turns aliases into copies.
            found += [Manifest(body, place) for body in _objects([json.loads(json.dumps(document))])]
            place = f"{name}, document {number + 1}"
    except OSError as error:
        raise InputError(f"cannot read {place}: {error.strerror}") from None
    except (ValueError, TypeError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"cannot read {place}: {' '.join(str(error).split())}") from None
    return found


def of_kind(manifests: list[Manifest], kind: str, namespace: str | None, name: str | None = None) -> list[Manifest]:
    """Returns those that would be in this namespace. Without a name, any name will do."""
    return [
        found
        for found in manifests
        if found.body["kind"] == kind
        and name in (None, dig(found.body, "metadata", "name"))
        and (not namespace or dig(found.body, "metadata", "namespace") in (None, namespace))
    ]


def _text(path: str) -> str:
    with sys.stdin.buffer if path == "-" else open(path, "rb") as file:
        data = file.read(MAX_FILE_SIZE + 1)
    if len(data) > MAX_FILE_SIZE:
        raise ValueError(f"it is larger than {format_size(MAX_FILE_SIZE)}")
    return data.decode(json.detect_encoding(data)).rstrip("\0\x1a")


def _documents(text: str) -> Iterator[object]:
    """Parses the text. It tries JSON first, since tabs and a stream of objects are fine there and not in YAML."""
    documents, decoder, position = [], json.JSONDecoder(), 0
    try:
        while start := _NOT_SPACE.search(text, position):
            document, position = decoder.raw_decode(text, start.start())
            documents.append(document)
    except ValueError:
        return yaml.load_all(text, _Loader)
    return iter(documents)


class _Size:
    """Refuses a file whose documents are too large once their aliases are written out."""

    def __init__(self) -> None:
        self._values = self._text = 0

    def add(self, document: object) -> None:
        pending: list[tuple[object, Any]] = [("", document)]
        while pending:
            name, value = pending.pop()
            if isinstance(value, dict | list):
                self._values += len(value)
                pending += value.items() if isinstance(value, dict) else [(name, item) for item in value]
            elif isinstance(value, float) and not math.isfinite(value):
                raise ValueError(f"{name!s:.60} is {value}, which is no number to Kubernetes")
            self._text += sum(len(text) for text in (name, value) if isinstance(text, str | bytes))
            if self._values > _MAX_VALUES:
                raise ValueError(f"it holds more than {_MAX_VALUES:,} values")
            if self._text > _MAX_TEXT:
                raise ValueError(f"its aliases stand for more than {format_size(_MAX_TEXT)} of text")


def _objects(documents: list[object]) -> Iterator[Object]:
    for document in documents:
        if isinstance(document, list):
            yield from _objects(document)
        elif isinstance(document, dict) and isinstance(document.get("kind"), str):
            yield from _objects(listed(document, "items")) if document["kind"].endswith("List") else [document]
        elif document is not None:
            raise ValueError("it holds something that is not a Kubernetes object with a kind")
