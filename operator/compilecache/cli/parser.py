"""From a command line to a command and its options."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from compilecache.cli.flags import COMMANDS
from compilecache.cli.options import Flag, resolved
from compilecache.support.values import UsageError, switch

_FOOTNOTE = "An option can also come from a variable: --store from COMPILECACHE_STORE, and so on."


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, width=100)  # Asking for the terminal's width would import shutil, in every run.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def parse(argv: Sequence[str]) -> tuple[str, argparse.Namespace]:
    program = "kubectl compilecache" if os.path.basename(sys.argv[0]).startswith("kubectl-") else "compilecache"

    def epilog(examples: list[str]) -> str:
        return "\n  ".join(["examples:", *(f"{program} {example}" for example in examples)]) + f"\n\n{_FOOTNOTE}"

    parser = _Parser(
        program,
        description="Shares compile caches, so that a kernel is compiled once.",
        epilog=epilog([f"{name} {command.examples[0]}" for name, command in COMMANDS.items()]),
        formatter_class=_Formatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="print the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="chosen", required=True)
    named = [name for name in argv[:1] if name in COMMANDS]  # Building the others would slow every start.
    for name in named or COMMANDS:
        command = COMMANDS[name]
        own = commands.add_parser(
            name,
            help=command.summary,
            description=command.summary,
            epilog=epilog([f"{name} {example}" for example in command.examples]),
            formatter_class=_Formatter,
            allow_abbrev=False,  # With abbreviations, each new flag could break someone's script.
        )
        for flag in command.flags:
            own.add_argument(*filter(None, (flag.short, flag.name)), **_declaration(flag))
    parsed, extra = parser.parse_known_args(argv)
    if extra:
        hint = "; put -- before the command" if named == ["run"] and "--" not in argv else ""
        raise UsageError(f"unrecognized arguments: {' '.join(extra)}{hint}")
    given = vars(parsed)
    name = given.pop("chosen")
    return name, resolved(COMMANDS[name].flags, given)


def _declaration(flag: Flag) -> dict[str, Any]:
    if flag.convert is switch:
        return {"help": flag.help, "action": "store_true", "default": None}
    default = f" ({flag.default()})".replace("%", "%%") if flag.default and not flag.required else ""
    declared: dict[str, Any] = {"help": flag.help + default, "metavar": flag.metavar}
    if flag.many:
        greedy = flag.name in ("command", "--file")  # --file takes several, for the shell's wildcards.
        declared |= {"action": "extend", "nargs": "+"} if greedy else {"action": "append"}
    return declared if flag.bare is None else declared | {"nargs": "?", "const": flag.bare}


class _Version(argparse.Action):
    def __call__(self, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version

        print(version("compilecache"))
        raise SystemExit
