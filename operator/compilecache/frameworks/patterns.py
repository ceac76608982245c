"""Matches the patterns that layout.py describes."""

import os
import re
from collections.abc import Callable
from functools import cache

_WILDCARDS_IN_A_REGEX = 2
_SLASH = ord("/")


def any_of(regexes: list[bytes], users_own: list[str]) -> Callable[[bytes], object]:
    """Returns a test for any of the patterns.

    One with many wildcards is matched step by step, since a regex would backtrack.
    """
    involved = [pattern for pattern in users_own if len(re.findall(r"\*\*?|\{", pattern)) > _WILDCARDS_IN_A_REGEX]
    regexes = regexes + [regex_of(pattern) for pattern in users_own if pattern not in involved]
    quick = re.compile(b"(?:%s)/?" % b"|".join(regexes), re.S).fullmatch if regexes else lambda _: None
    if not involved:
        return quick
    return lambda text: quick(text) or any(matches_step_by_step(pattern, text) for pattern in involved)


def matches_step_by_step(pattern: str, text: bytes) -> bool:
    """Matches without backtracking: it keeps the set of places in the text at which the pattern so far can end."""
    places = {0}
    for token in _tokens(pattern):
        if not (places := _after(token, places, text)):
            return False
    return len(text) in places or (text.endswith(b"/") and len(text) - 1 in places)


def _after(token: bytes, places: set[int], text: bytes) -> set[int]:
    later = range(min(places), len(text))
    if token == b"**":
        return {*later, len(text)}
    if token == b"**/":
        return places | {place + 1 for place in later if text[place] == _SLASH}
    if token == b"?":
        return {place + 1 for place in places if place < len(text) and text[place] != _SLASH}
    if token == b"*":
        reached = set(places)
        for place in later:
            if place in reached and text[place] != _SLASH:
                reached.add(place + 1)
        return reached
    words = token[1:-1].split(b",") if _is_choice(token) else [token]
    return {place + len(word) for place in places for word in words if text.startswith(word, place)}


def regex_of(pattern: str) -> bytes:
    wildcards = {b"**/": b"(?:.*/)?", b"**": b".*", b"*": b"[^/]*", b"?": b"[^/]"}
    regex = b""
    for token in _tokens(pattern):
        if _is_choice(token):
            regex += b"(%s)" % b"|".join(map(re.escape, token[1:-1].split(b",")))
        else:
            regex += wildcards.get(token) or re.escape(token)
    return regex


@cache
def _tokens(pattern: str) -> list[bytes]:
    return re.split(rb"(\*\*/?|\*|\?|\{[^{}]*\})", os.fsencode(pattern))


def _is_choice(token: bytes) -> bool:
    return token.startswith(b"{") and token.endswith(b"}")
