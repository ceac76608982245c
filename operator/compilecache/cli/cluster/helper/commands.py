"""The commands that reach a store through a helper pod."""

from argparse import Namespace
from contextlib import ExitStack

from compilecache.cli.cluster.helper import address
from compilecache.cli.cluster.helper.pod import HelperOptions, helper
from compilecache.store.backends.interface import Backend
from compilecache.support.values import UsageError


def in_the_cluster(command: str, options: Namespace) -> int:
    """Runs `ls`, `verify` or `purge` beside the store, so that its bytes stay there."""
    given = vars(options)
    if given.get("signing_key"):
        raise UsageError("--signing-key does not go with --cache, which has its own")
    arguments = [f"--{name}={given[name]}" for name in ("key", "workload") if given[name] is not None]
    arguments += [f"--{name.replace('_', '-')}" for name in ("json", "dry_run") if given.get(name)]
    arguments += [f"--trusted-key={keys}" for keys in given.get("trusted_key", ())]
    helper_options = HelperOptions(
        options.cache, options.namespace, options.context, options.service_account, dict(options.label), options.uid
    )
    with helper(helper_options, writes=command == "purge" and not options.dry_run) as pod:
        return pod.run(command, *arguments)


def open_in_the_cluster(stack: ExitStack, place: str, options: Namespace, writes: bool) -> Backend:
    """Opens a cc:// store, for as long as the stack lasts. The address's options beat the flags."""
    namespace, name, own = address.parse(place)
    helper_options = HelperOptions(
        name,
        namespace,
        own.get("context", options.context),
        own.get("service-account", options.service_account),
        dict(options.label),
        int(own["uid"]) if "uid" in own else options.uid,
    )
    return stack.enter_context(stack.enter_context(helper(helper_options, writes)).store())
