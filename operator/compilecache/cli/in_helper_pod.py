"""What runs in a helper pod: `idle`, as its container's command, and through exec the others."""

import os
import signal
import sys
import time

from compilecache.agent import connection, container
from compilecache.cli import main as command_line
from compilecache.cli.cluster.helper import relay
from compilecache.cli.output import say
from compilecache.engine.cache import Cache, Deadline
from compilecache.protocol.outcomes import CacheError
from compilecache.protocol.reports import Report
from compilecache.store import names
from compilecache.store.figures import figures_of
from compilecache.support.values import variable_for

_REPORT_TIMEOUT = 30.0


def _report(cache: Cache) -> None:
    """Tells the operator what the store holds now, for the CompileCache's status."""
    cause = "it has no leader"
    for _ in connection.attempts():
        started = time.monotonic()
        try:
            deadline = Deadline("listing", _REPORT_TIMEOUT, cache.clock)
            figures = deadline.run(lambda: figures_of(cache.backend, names.everything(cache.backend)))
            if connection.post(Report(store=figures, store_age=time.monotonic() - started)).recorded:
                return
        except (CacheError, connection.UnreachableError) as error:
            cause = str(error)
    say(f"the operator was not told, so the status follows when a model's pod next looks: {cause}")


def main(step: str, *arguments: str) -> int:
    if step == "idle":
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # Pid 1 has no default action.
        signal.pause()
    config, cache = container.set_up(until_the_end=False)
    if step == "relay":
        relay.serve(cache.backend, relay.Pipes.over(0, 1))
    elif step == "report":
        _report(cache)
    else:  # A command, with the CompileCache's store and keys.
        settings = {
            "store": config.store,
            "signing_key": cache.keyring.private_key,
            "trusted_key": ",".join(config.trusted_keys),
        }
        os.environ.update({variable_for(name): value for name, value in settings.items()})
        return command_line.main([step, *arguments])
    return 0


if __name__ == "__main__":
    status = main(*sys.argv[1:])
    sys.stdout.flush()
    os._exit(status)  # Without waiting for a thread on a hung mount.
