"""The CompileCache resource."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from compilecache.api.fields import Model, doc
from compilecache.api.spec import Spec
from compilecache.api.status import Status


class Metadata(Model, frozen=True):
    name: str
    namespace: str = "default"
    uid: str = ""
    generation: int = 0
    resource_version: str = ""


class CompileCache(Model, frozen=True):
    metadata: Metadata
    spec: Annotated[Spec, doc("The store, and how pods use it. Changes apply to pods that are created afterwards.")]
    status: Annotated[Status, doc("What has happened.")] = Status()

    @classmethod
    def parse(cls, body: Mapping[str, Any]) -> "CompileCache":
        return msgspec.convert(without_nulls(body), cls)

    @property
    def claim_name(self) -> str:
        return self.spec.storage.claim_name or f"compilecache-{self.metadata.name}"


def without_nulls(value: Any) -> Any:
    """To Kubernetes, a null field is an absent one."""
    if isinstance(value, Mapping):
        return {name: without_nulls(item) for name, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list | tuple) else value
