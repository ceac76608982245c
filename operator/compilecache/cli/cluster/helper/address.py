"""cc://NAMESPACE/NAME: a CompileCache's store, wherever that is."""

import re
from urllib.parse import parse_qsl

_ADDRESS = re.compile(r"cc://([-a-z0-9]+)/([-a-z0-9.]+)/?(?:\?(.*))?")
_OPTIONS = ("context", "service-account", "uid")


def is_in_a_cluster(address: str) -> bool:
    return address.startswith("cc://")


def parse(address: str) -> tuple[str, str, dict[str, str]]:
    """Returns the namespace, the name and the options. Raises ValueError."""
    if not (match := _ADDRESS.fullmatch(address)):
        raise ValueError(f"{address!r} is not like cc://NAMESPACE/NAME")
    options = dict(parse_qsl(match[3] or "", keep_blank_values=True))
    if unknown := options.keys() - set(_OPTIONS):
        raise ValueError(f"cc:// has no option {min(unknown)!r}; it takes {', '.join(_OPTIONS)}")
    user_id(options.get("uid", "0"))
    return match[1], match[2], options


def user_id(text: str) -> int:
    if not (text.isdecimal() and int(text) < 1 << 31):
        raise ValueError(f"{text!r} is not a user's number")
    return int(text)
