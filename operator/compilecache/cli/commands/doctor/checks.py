"""The outcome of one check."""

from typing import Literal

from msgspec import Struct


class Check(Struct, frozen=True):
    name: str
    status: Literal["passed", "failed", "skipped"]
    message: str
    remedy: str = ""


def passed(name: str, message: str) -> Check:
    return Check(name, "passed", message)


def failed(name: str, message: str, remedy: str) -> Check:
    return Check(name, "failed", message, remedy)


def skipped(name: str, message: str) -> Check:
    return Check(name, "skipped", message)
