"""The key factors of a container's command: one for each flag with its value, and one for all other words."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from compilecache.keys.key import hashed
from compilecache.keys.shell import launch_of
from compilecache.support.objects import Object

_FLAG = re.compile(r"(--[A-Za-z][\w.-]{0,62}|-[A-Za-z]{1,3})(?:=(.*))?", re.S)
_PLAIN_WORD = re.compile(r"[\w./:@+-]+")  # One that a shell leaves as it is.
_NAMED_LIKE_A_SWITCH = re.compile(r"--((enable|disable|no|trust|enforce|skip|use|allow)[-_].*|verbose|quiet|debug)")
_NAMED_LIKE_A_SETTING = re.compile(r".*[-_](id|name|dir|path|file|ur[il]|endpoint|prefix|tag|out|output|logs?)")
_GIVES_THE_MODEL = re.compile(r"--model([-_](path|id|name[-_]or[-_]path))?")
_POLARITY = re.compile(r"^-+((no|not|enable|disable|with|without|use|skip)-)*")
_TAKES_A_PASSWORD = re.compile(
    r"-(.*[-_.])?(password|passwd|passphrase|pass|pwd|secret|credentials?)|--(key|token)"
    r"|-.*(api|access|secret|private|auth|bearer|hf|hub|session)[-_]?(key|token)",
    re.I,
)
_MAY_TAKE_A_SECRET = re.compile(r"-.*(key|token|auth)|-[a-z]", re.I)
_ORDINARY_FLAG = re.compile(r"--?[a-z][a-z0-9_.-]*|-[A-Za-z]+")
_RANDOM_FLAG = re.compile(r"(?=.{12})(?=.*[A-Z])(?=.*[a-z]).*\d|.*(?=[a-z]*\d)[a-z0-9]{12}")
_LIST_ITEMS = (re.compile(r"[\d.]+"), re.compile(r"[\w.-]+=.*", re.S))

ValuesOf = Callable[[str], int | None]  # How many words a flag that is left out takes at most. None if it counts.


class _Argument(NamedTuple):
    flag: str  # Empty for a word of the command.
    value: str | None
    is_joined: bool = False  # As in --flag=value.


def argument_factors(
    words: list[str], folder: str, left_out_of: Callable[[list[str]], ValuesOf], is_ignored: Callable[[str], bool]
) -> Object:
    launch = launch_of(words)
    found: Object = defaultdict(list, command=[folder])
    # From the end, so that a line before the engine's does not change every flag.
    for place, command in enumerate(reversed(launch.commands)):
        arguments = list(_with_lists(_arguments(command, left_out_of(command)), is_ignored))
        secrets = possible_secrets(command)
        found["command"].append([argument.value for argument in arguments if not argument.flag])
        for argument in (argument for argument in arguments if argument.flag):
            if not (argument.flag in secrets and is_ignored(f"arg:{argument.flag}")):
                found[factor_of(argument.flag, secrets)].append([place, argument.value])
        for argument in _models_after(arguments, is_ignored):
            found["positional"].append(argument.value)
        for rivals in _rival_flags(arguments, is_ignored):
            found["order"].append([place, rivals])
    return dict(found) | ({"shell": launch.shell} if launch.shell else {})


def possible_secrets(words: list[str]) -> set[str]:
    """Returns the words that look like flags, but may be secret values that begin with dashes."""
    found = set()
    for before, word in pairwise(["", *words]):
        if flag := _FLAG.fullmatch(word):
            awaits_a_value = _FLAG.fullmatch(before) and not _NAMED_LIKE_A_SWITCH.fullmatch(before)
            is_odd = _MAY_TAKE_A_SECRET.fullmatch(before[:70]) and not _ORDINARY_FLAG.fullmatch(flag[1])
            if _RANDOM_FLAG.match(flag[1]) or (awaits_a_value and (is_odd or _TAKES_A_PASSWORD.fullmatch(before[:70]))):
                found.add(flag[1])
    return found


def factor_of(flag: str, secrets: set[str]) -> str:
    """Factors' names are stored and shown, so a possible secret is named by its hash."""
    return f"arg:{hashed(flag) if flag in secrets else flag}"


def _rival_flags(arguments: list[_Argument], is_ignored: Callable[[str], bool]) -> list[list[str]]:
    """Returns the different flags that give one setting, in their order. Of `--x --no-x`, the last one wins."""
    settings = defaultdict(list)
    for flag in (argument.flag for argument in arguments if argument.flag and not is_ignored(f"arg:{argument.flag}")):
        settings[_POLARITY.sub("", flag.replace("_", "-")).replace("-", "")].append(flag)
    return [flags for _, flags in sorted(settings.items()) if len(set(flags)) > 1]


def _with_lists(arguments: Iterator[_Argument], is_ignored: Callable[[str], bool]) -> Iterator[_Argument]:
    """Gives a flag its further values, as in `--sizes 1 2 4` or `--modules a=x b=y`."""
    last = _Argument("", None)
    for argument in arguments:
        values = (last.value or "", argument.value or "")
        is_alike = any(all(map(kind.fullmatch, values)) for kind in _LIST_ITEMS)
        is_open = last.flag and not last.is_joined and not is_ignored(f"arg:{last.flag}")
        goes_on = is_open and is_alike and not argument.flag
        yield (last := argument._replace(flag=last.flag) if goes_on else argument)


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
    """Returns the ignored flags whose value may really be the model's name, because the flag may be a switch."""
    ignored = [
        argument
        for argument in arguments
        if argument.flag and argument.value and not argument.is_joined and is_ignored(f"arg:{argument.flag}")
        if argument.value.lower() not in ("true", "false") and not argument.value.isdigit()
    ]
    switches = [argument for argument in ignored if _NAMED_LIKE_A_SWITCH.fullmatch(argument.flag)]
    serve = next((n for n, it in enumerate(arguments) if not it.flag and str(it.value).endswith("serve")), None)
    if switches or _names_its_model(arguments, serve):
        return switches
    unclear = [argument for argument in ignored if not _NAMED_LIKE_A_SETTING.fullmatch(argument.flag)]
    return [argument for argument in unclear if "/" in str(argument.value)] or (unclear if serve is not None else [])


def _names_its_model(arguments: list[_Argument], serve: int | None) -> bool:
    """Whether the command gives its model some other way.

    `serve` is the place of that word, which a model's name follows.
    """
    if any(_GIVES_THE_MODEL.fullmatch(argument.flag) for argument in arguments):
        return True
    rest = arguments[serve + 1 :] if serve is not None else []
    return any(not it.flag and (number == 0 or "/" in str(it.value)) for number, it in enumerate(rest))
