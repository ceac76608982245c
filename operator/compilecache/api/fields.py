"""Field types that carry their own validation. CEL and not patterns, since only CEL's messages can give the fix."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta, Struct

from compilecache.support.objects import without_nulls
from compilecache.support.quantities import DURATION_PATTERN, SIZE_PATTERN

DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_NAME = rf"{DNS_LABEL}(\.{DNS_LABEL})*"


class ApiStruct(Struct, frozen=True, rename="camel", kw_only=True):
    """The base of every Kubernetes object that we read, and of its parts."""

    @classmethod
    def parse(cls, body: Mapping[str, Any]) -> Self:
        """Reads a manifest, in which any field may be null. Raises ValueError."""
        return msgspec.convert(without_nulls(body), cls)


def doc(description: str) -> Meta:
    return Meta(description=description)


def schema(**keywords: object) -> Meta:
    """Adds keywords that only the API server checks, so that we can read whatever it has accepted."""
    return Meta(extra_json_schema={name.replace("_", "-"): value for name, value in keywords.items()})


def rule(expression: str, message: str) -> Meta:
    return schema(x_kubernetes_validations=[{"rule": expression, "message": message}])


def matching(pattern: str, message: str, longest: int) -> Meta:
    rules = [{"rule": f"self.matches(r'^({pattern.strip('^$')})$')", "message": message}]
    return schema(maxLength=longest, x_kubernetes_validations=rules)


_NOT_ZERO = rule("self.matches('[1-9]')", "must be more than zero")

Size = Annotated[str, matching(SIZE_PATTERN, "write a size like 500Mi, 10Gi or 10GB", 32), _NOT_ZERO]
Duration = Annotated[str, matching(DURATION_PATTERN, "write a duration like 90s, 1h30m or 30d", 64), _NOT_ZERO]
Quantity = Annotated[
    str | int,
    schema(maxLength=32),
    rule(
        "type(self) == int ? self > 0 : self.matches(r'^[0-9]+(\\.[0-9]+)?(m|k|[KMGT]i|[MGT])?$')",
        "write 250m or 256Mi",
    ),
]
Time = Annotated[str, schema(format="date-time")]
