"""The key factors of a container's command: one for each flag with its value, and one for all other words."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from compilecache.injection.shell import launch_of
from compilecache.support.objects import Object

_FLAG = re.compile(r"(--[A-Za-z][\w.-]{0,62}|-[A-Za-z]{1,3})(?:=(.*))?", re.S)
_PLAIN_WORD = re.compile(r"[\w./:@+-]+")  # One that a shell leaves as it is.
_NAMED_LIKE_A_SWITCH = re.compile(r"--(enable|disable|no|trust|enforce|skip|use|allow)[-_].*")
_GIVES_THE_MODEL = re.compile(r"--(model([-_](path|id|name[-_]or[-_]path))?|config)")

ValuesOf = Callable[[str], int | None]  # How many words a flag that is left out takes at most. None if it counts.


class _Argument(NamedTuple):
    flag: str  # Empty for a word of the command.
    value: str | None
    is_joined: bool = False  # As in --flag=value.


def argument_factors(words: list[str], folder: str, left_out: ValuesOf, is_ignored: Callable[[str], bool]) -> Object:
    launch = launch_of(words)
    found: Object = defaultdict(list, command=[folder])
    # From the end, so that a line before the engine's does not change every flag.
    for place, command in enumerate(reversed(launch.commands)):
        arguments = list(_arguments(command, left_out))
        models = _models_after(arguments, is_ignored)
        found["command"].append([arg.value for arg in arguments if not arg.flag or arg in models])
        for argument in (argument for argument in arguments if argument.flag):
            found[f"arg:{argument.flag}"].append([place, argument.value])
    return dict(found) | ({"shell": launch.shell} if launch.shell else {})


def _arguments(words: list[str], left_out: ValuesOf) -> Iterator[_Argument]:
    rest = words[::-1]
    while rest:
        if not (flag := _FLAG.fullmatch(word := rest.pop())):
            yield _Argument("", word)
        elif (most := left_out(flag[1])) is not None:
            for number in range(most if flag[2] is None else 0):
                if not rest or rest[-1].startswith("-") or (number and not _PLAIN_WORD.fullmatch(rest[-1])):
                    break
                rest.pop()
        elif flag[2] is not None:
            yield _Argument(flag[1], flag[2], is_joined=True)
        else:
            yield _Argument(flag[1], rest.pop() if rest and not _FLAG.fullmatch(rest[-1]) else None)


def _models_after(arguments: list[_Argument], is_ignored: Callable[[str], bool]) -> list[_Argument]:
    """The ignored flags that may be switches, so that the word after them is the model's name and not their value."""
    ignored = [
        argument
        for argument in arguments
        if argument.flag and argument.value and not argument.is_joined and is_ignored(f"arg:{argument.flag}")
        if argument.value.lower() not in ("true", "false") and not argument.value.isdigit()
    ]
    switches = [argument for argument in ignored if _NAMED_LIKE_A_SWITCH.fullmatch(argument.flag)]
    last_word = [argument.value for argument in arguments if not argument.flag][-1:]
    if switches or last_word not in ([], ["serve"]) or any(_GIVES_THE_MODEL.fullmatch(arg.flag) for arg in arguments):
        return switches
    return [argument for argument in ignored if "/" in str(argument.value)] or (ignored[-1:] if last_word else [])
