"""The entry point. Every command's modules are imported only once it is chosen, since start-up is most of a load."""

import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn


def main(argv: Sequence[str]) -> int:
    from compilecache.cli.parser import parse

    options = parse(argv)
    module, _, function = options.handler.partition(".")
    status: int = getattr(import_module(f"compilecache.cli.{module}"), function)(options)
    return status


def console() -> NoReturn:
    gc.disable()  # Nothing here makes cycles in bulk, and collections would cost a tenth of a large load.
    try:
        status = main(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        status = 141
    with suppress(OSError):
        sys.stderr.flush()
    os._exit(status)  # Skips freeing every object one by one, and does not wait for a thread on a hung mount.
