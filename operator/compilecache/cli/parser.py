"""Commands and their flags."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeVar

from compilecache.support.quantities import parse_duration, parse_size
from compilecache.support.text import printable

T = TypeVar("T")

_EXAMPLES = """\
examples:
  compilecache run --store /shared/caches -- python serve.py
  compilecache load --store /shared/caches --dir /var/cache/compilecache --key llama
  compilecache prune --store /shared/caches --max-size 100Gi --max-age 30d
  compilecache inject -f cache.yaml -f deployment.yaml
  compilecache explain llama-5d9c-x7k2p -n serving"""


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, width=100)  # Asking for the terminal's would import shutil, in every run.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        print(f"{self.prog}: {printable(message)} (see --help)", file=sys.stderr)
        raise SystemExit(2)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        "compilecache",
        description="Shares compile caches, so that a kernel is compiled once.",
        epilog=_EXAMPLES,
        formatter_class=_Formatter,
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (handler, summary, groups) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, formatter_class=_Formatter)
        command.set_defaults(handler=handler)
        for add_flags in groups if name in argv else ():
            add_flags(command)
    options = parser.parse_args(argv)
    if "dir" in options and _nested(options.store, options.dir):
        parser.error("--store and --dir must not lie inside one another")
    return options


def _nested(*paths: str) -> bool:
    """By their names alone: the store may hang, and no deadline runs yet."""
    outer, inner = sorted(os.path.join(os.path.abspath(path), "") for path in paths)
    return inner.startswith(outer)


def _checked(convert: Callable[[str], T]) -> Callable[[str], T]:
    def check(text: str) -> T:
        try:
            return convert(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return check


@_checked
def _folder(text: str) -> str:
    if not text or re.match(r"\w+://", text):
        raise ValueError(f"{text!r} is not the path of a folder")
    return os.path.expanduser(text)


_size, _duration = _checked(parse_size), _checked(parse_duration)


def _store(command: argparse.ArgumentParser) -> None:
    command.add_argument("--store", type=_folder, required=True, help="the shared folder that holds the layers")


def _cache(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--key", default="default", metavar="NAME", help="names the workload; hardware and --dir are always added")
    add("--read-only", action="store_true", help="never write to the store")
    add("--size-cap", type=_size, metavar="SIZE", help="refuse a cache that unpacks to more than this (20Gi)")
    add("--timeout", type=_duration, metavar="TIME", help="give up after this long (2m to load, 10m to save)")


def _one_step(command: argparse.ArgumentParser) -> None:
    command.add_argument("--dir", type=_folder, required=True, help="the cache root, with a subfolder per framework")


def _json(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print the result as one JSON object")


def _inherit(command: argparse.ArgumentParser) -> None:
    command.add_argument("--no-inherit", action="store_true", help="on a miss, take nothing from the nearest key")


def _explain(command: argparse.ArgumentParser) -> None:
    command.add_argument("pod", metavar="POD")
    command.add_argument("-n", "--namespace", help="as for kubectl")
    command.add_argument("--context", help="as for kubectl")


def _load(command: argparse.ArgumentParser) -> None:
    command.add_argument("--replace", action="store_true", help="on a hit, swap out all that --dir holds")


def _exclude(command: argparse.ArgumentParser) -> None:
    command.add_argument("--exclude", action="append", metavar="PATTERN", help="never save these, such as '*.log'")


def _retention(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--max-size", type=_size, metavar="SIZE", help="drop the least recently used keys until the store fits")
    add("--max-age", type=_duration, metavar="TIME", help="drop keys that have not been used for this long")


def _run(command: argparse.ArgumentParser) -> None:
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    command.add_argument("--dir", type=_folder, default=f"{home}/compilecache/root", help="the cache root")
    command.add_argument("command", nargs="+", metavar="COMMAND", help="what to run; put -- before it")


def _inject(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("-f", "--file", action="append", required=True, help="YAML or JSON manifests, or - for stdin; may be repeated")
    add("--image", default="compilecache-agent", help="the agent's image")
    add("--json", action="store_true", help="print a List in JSON")


_COMMANDS = {
    "load": ("transfer.load", "Restore a cache from the store.", [_store, _one_step, _cache, _inherit, _load, _json]),
    "save": ("transfer.save", "Add what the store lacks.", [_store, _one_step, _cache, _exclude, _retention, _json]),
    "run": ("transfer.run", "Load, run a command, and save.", [_store, _run, _cache, _inherit, _exclude, _retention]),
    "prune": ("upkeep.prune", "Compact a store and apply retention.", [_store, _retention, _json]),
    "inject": ("inject.inject", "Show the pods that workloads would get, without a cluster.", [_inject]),
    "explain": ("explain.explain", "Tell what the cache did for a pod, or why it did nothing.", [_explain]),
}
