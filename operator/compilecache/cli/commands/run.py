"""The run command."""

import gc
import os
import shlex
import signal
import time
from argparse import Namespace
from contextlib import ExitStack

from msgspec import structs

from compilecache.cli.output import say
from compilecache.cli.progress import progress_bar
from compilecache.engine.cache import Cache
from compilecache.engine.options import cache_from, in_cache_folder
from compilecache.local import run as life_cycle
from compilecache.local.other_user import change_of_user
from compilecache.local.program import Program
from compilecache.local.variables import planned
from compilecache.protocol.outcomes import Result
from compilecache.support.text import printable


def run(options: Namespace) -> int:
    gc.enable()  # This one may live for weeks.
    if not options.command[0]:
        say("cannot run a command whose name is empty")
        return 127
    cache = cache_from(vars(options))
    count = options.replicas or int(bool(options.log_dir or options.follow))
    if options.dry_run:
        return _describe(cache, options, count)
    if not (count or options.same_user) and (words := change_of_user(options.command)):
        return _run_uncached(options.command, words)
    status = _run_replicas(cache, options, count) if count else _run_once(cache, options.command)
    if status >= 0:
        return status
    from compilecache.local.supervisor import end_by

    return end_by(status)


def _run_uncached(command: list[str], words: str) -> int:
    say(
        f"running without a cache, because the command seems to change to another user ({words}). "
        "Start compilecache as that user, or give --same-user"
    )
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, which the command would inherit.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        return _not_started(command, error)


def _not_started(command: list[str], error: OSError) -> int:
    say(f"cannot run {command[0]}: {error.strerror}")
    return 127 if isinstance(error, FileNotFoundError) else 126


def _run_once(cache: Cache, command: list[str]) -> int:
    def tell(result: Result) -> None:
        while_loading.close()  # From then on, the terminal is the command's.
        say(result.describe())

    try:
        with ExitStack() as while_loading:
            cache = structs.replace(cache, progress=while_loading.enter_context(progress_bar()))
            return life_cycle.run(Program.of_command(cache, command), command, tell, say)
    except OSError as error:
        return _not_started(command, error)


def _run_replicas(cache: Cache, options: Namespace, count: int) -> int:
    from compilecache.local.logs import LogFolder
    from compilecache.local.replicas import ReplicaRunner

    fresh = os.path.expanduser(in_cache_folder(f"logs/{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"))
    logs = LogFolder(options.log_dir or fresh, count, options.follow)
    logs.create()
    say(f"logs go to {logs.folder}")
    return ReplicaRunner(Program.of_command(cache, options.command), options.command, logs, say).run()


def _describe(cache: Cache, options: Namespace, count: int) -> int:
    from compilecache.local.replicas import replica_variables

    plan = planned(cache, os.environ, options.command)
    lines = [f"# store {cache.backend.location}", f"# key {cache.key.id}"]
    observed = Program.of_command(cache, options.command).cache.key.observed
    lines += [f"#   {name}={value}" for name, value in (cache.key.factors | observed).items()]
    lines += [f"# {framework} is not cached, because {name} is set" for framework, name in plan.uncached.items()]
    lines += [f"export {name}={shlex.quote(value)}" for name, value in plan.variables.items()]
    for own in [replica_variables(index, count) for index in range(count)] or [{}]:
        lines.append(" ".join([*(f"{name}={value}" for name, value in own.items()), shlex.join(options.command)]))
    print("\n".join(printable(line, 1 << 20) for line in lines))
    return 0
