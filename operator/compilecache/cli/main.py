"""The entry point. Every command's modules are imported only once it is chosen, since start-up is most of a load."""

import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from compilecache.support.heap import share_one_heap


def main(argv: Sequence[str]) -> int:
    from compilecache.cli.output import finish, say
    from compilecache.cli.parser import parse
    from compilecache.support.values import InputError, UsageError

    options = None
    try:
        command, options = parse(argv)
        status: int = getattr(import_module(f"compilecache.cli.commands.{command}"), command)(options)
        return status
    except UsageError as error:
        say(f"{error} (see --help)")
        return 2
    except InputError as error:
        say(str(error))
        return 1
    except BrokenPipeError:
        raise
    except Exception as error:
        from compilecache.engine.cache import failure

        if isinstance(error, ModuleNotFoundError) and error.name in ("aiohttp", "kubernetes"):
            error = UsageError(f"the agent's image lacks {error.name}; run this in the operator's image")
        return finish(failure(error), getattr(options, "json", False))


def console() -> NoReturn:
    gc.disable()  # Nothing here makes cycles in bulk, and collections would cost a tenth of a large load.
    share_one_heap()
    try:
        # A file that we open would otherwise get a closed stream's descriptor.
        for name in ("stdin", "stdout", "stderr"):
            if not getattr(sys, name):
                setattr(sys, name, open(os.devnull, "r" if name == "stdin" else "w"))  # noqa: SIM115
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        status = main(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        status = 141
    with suppress(OSError):
        sys.stderr.flush()
    os._exit(status)  # Skips freeing every object one by one, and does not wait for a thread on a hung mount.
