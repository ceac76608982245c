"""Sizes and durations as people write them."""

import re

# These two also validate the CRD's fields, so they keep to the syntax that Python and Go share.
SIZE_PATTERN = r"^([0-9]{1,19}(\.[0-9]{1,9})?) ?(([kKmMgGtTpP])(i?))?[bB]?$"
DURATION_PATTERN = r"^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d|w)){1,6}$"

_SIZE_PREFIXES = "KMGTP"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def parse_size(text: str) -> int:
    match = re.match(SIZE_PATTERN, text.strip())
    if not match:
        raise ValueError(f"{text!r} is not a size; write it like 500Mi, 10Gi or 10GB")
    number, _, _, prefix, binary = match.groups()
    power = _SIZE_PREFIXES.index(prefix.upper()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def parse_duration(text: str) -> float:
    """Returns seconds. A bare number is seconds already."""
    spelled = text.strip() + ("s" if text.strip()[-1:].isdigit() and not re.search("[a-z]", text) else "")
    if not re.match(DURATION_PATTERN, spelled):
        raise ValueError(f"{text!r} is not a duration; write it like 90s, 1h30m or 30d")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(r"([0-9.]+)([a-z]+)", spelled))


def parse_quantity(quantity: str | float) -> float:
    """Reads a Kubernetes resource quantity, in which "m" is a thousandth."""
    match = re.fullmatch(r"(.*?)([numk]|[KMGTPE]i?)?", str(quantity))
    number, suffix = (match[1], match[2] or "") if match else ("", "")
    if not re.fullmatch(r"[-+]?(\d{1,30}\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", number):
        raise ValueError(f"{quantity!r:.60} is not a quantity; write it like 250m, 2 or 8Gi")
    if suffix in ("n", "u", "m"):
        return float(number) / float(1000 ** ("mun".index(suffix) + 1))
    power = "KMGTPE".index(suffix[0].upper()) + 1 if suffix else 0
    return float(number) * float((1024 if suffix.endswith("i") else 1000) ** power)


def format_size(size: float) -> str:
    unit = "B"
    for prefix in _SIZE_PREFIXES:
        if size < 1024:
            break
        size, unit = size / 1024, f"{prefix}i"
    return f"{size:.1f}".removesuffix(".0") + unit


def format_duration(seconds: float) -> str:
    hours, rest = divmod(round(seconds), 3600)
    minutes, rest = divmod(rest, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
