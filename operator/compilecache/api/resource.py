"""The CompileCache resource."""

import re
from collections.abc import Mapping
from typing import Annotated, Any
from urllib.parse import urlencode

import msgspec

from compilecache.api import names
from compilecache.api.fields import ApiStruct, doc
from compilecache.api.spec import Spec
from compilecache.api.status import Status
from compilecache.support.objects import without_nulls

_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?")

Ref = tuple[str, str]  # A CompileCache's namespace and name.


class Metadata(ApiStruct, frozen=True):
    name: str
    namespace: str = "default"
    uid: str = ""
    generation: int = 0
    resource_version: str = ""
    annotations: dict[str, str] = msgspec.field(default_factory=dict)


class CompileCache(ApiStruct, frozen=True):
    metadata: Metadata
    spec: Annotated[Spec, doc("The store, and how pods use it. Changes apply to pods that are created afterwards.")] = (
        Spec()
    )
    status: Annotated[Status, doc("What has happened.")] = Status()

    @property
    def ref(self) -> Ref:
        return self.metadata.namespace, self.metadata.name

    @property
    def store_location(self) -> tuple[str, str]:
        """The claim's name and the store's address. It changes when the cache moves to another store."""
        return self.claim_name, self.store_address

    @property
    def claim_name(self) -> str:
        """The name of the store's claim. Empty for a bucket, and for the built-in store."""
        storage = self.spec.storage
        return storage.claim_name or ("" if storage.claim_template is None else f"compilecache-{self.metadata.name}")

    @property
    def is_built_in(self) -> bool:
        return not (self.spec.storage.bucket or self.claim_name)

    @property
    def built_in_folder(self) -> str:
        """Its folder in the built-in store. It is one level deep, so that no store lies within another."""
        return (self.spec.storage.sub_path or self.metadata.name).replace("/", "+")

    @property
    def store_address(self) -> str:
        """The store's path or URL, as our containers see it."""
        if self.is_built_in:
            return f"builtin://{self.metadata.namespace}/{self.built_in_folder}"
        bucket, folder = self.spec.storage.bucket, self.spec.storage.sub_path or self.metadata.name
        if not bucket:
            return f"{names.STORE_MOUNT}/{folder}"
        credentials = bucket.secret_name and names.CREDENTIALS_MOUNT
        options = {"endpoint": bucket.endpoint, "region": bucket.region, "credentials": credentials}
        query = urlencode({name: value for name, value in options.items() if value}, safe=":/")
        return f"{bucket.url.rstrip('/')}/{folder}?{query}".rstrip("?")

    @property
    def place_in_bucket(self) -> str:
        """The bucket and the folder, which are equal for CompileCaches that use one store. Empty without a bucket."""
        bucket = self.spec.storage.bucket
        return f"{bucket.endpoint.rstrip('/')} {self.store_address.partition('?')[0]}" if bucket else ""

    @property
    def only_reads(self) -> bool:
        return self.spec.mode == "ReadOnly" or bool(self.spec.signing and not self.spec.signing.secret_name)

    @property
    def writes(self) -> bool:
        return self.spec.mode == "ReadWrite" and not self.only_reads


def as_object(value: object) -> Any:
    """Returns a struct as plain JSON, spelled as Kubernetes spells it."""
    return without_nulls(msgspec.to_builtins(value))


def cache_name(annotations: Mapping[str, object]) -> str | None:
    """The name that the annotations ask for, if a CompileCache could have it."""
    return None if has_opted_out(annotations) else valid_name(annotations.get(names.CACHE))


def has_opted_out(annotations: Mapping[str, object]) -> bool:
    return annotations.get(names.ENABLED) == "false"


def valid_name(name: object) -> str | None:
    return name if isinstance(name, str) and _NAME.fullmatch(name) else None
