"""Objects that we change stay plain JSON, so that every field that we do not know survives. Any field may be null."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

Object = dict[str, Any]


def dig(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, Mapping) else None
    return value


def listed(value: Any, *path: str) -> list[Any]:
    return dig(value, *path) or []


def mapped(value: Any, *path: str) -> Object:
    return dig(value, *path) or {}


def named(items: list[Object], name: str) -> Object:
    return next((item for item in items if item.get("name") == name), {})


def by_name(items: list[Object]) -> dict[str, Object]:
    """Returns what `named` would find for each name. Use it in a loop, which `named` would make quadratic."""
    return {item.get("name", ""): item for item in reversed(items)}


def made(value: Object, *path: str) -> Object:
    """Returns the object at a path, and adds it if it is missing."""
    for name in path:
        value[name] = value.get(name) or {}
        value = value[name]
    return value


def append(value: Object, name: str, *items: object) -> None:
    if items:
        value[name] = [*listed(value, name), *items]


def cloned(value: Object) -> Object:
    """Returns a deep copy. This is several times quicker than copy.deepcopy, and every admission waits for it."""
    import pickle

    copy: Object = pickle.loads(pickle.dumps(value))
    return copy


def seconds(timestamp: str | None) -> float:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else 0.0


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def without_nulls(value: Any) -> Any:
    """Returns a copy without null fields. To Kubernetes, a null field is an absent one."""
    if isinstance(value, Mapping):
        return {name: without_nulls(item) for name, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list | tuple) else value
