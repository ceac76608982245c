"""Another webhook may have turned the sidecar into a plain init container, which would block the model for ever."""

import os
from contextlib import suppress

from compilecache.agent.connection import UnreachableError, attempts, operator_contact, post
from compilecache.api.names import STATE
from compilecache.keys.key import hashed
from compilecache.protocol.reports import Report
from compilecache.support.text import read_text


def is_plain_init_container() -> bool:
    if not ((contact := operator_contact()) and contact.maybe_plain):
        return False
    # Only a real sidecar is started twice in one sandbox.
    sandbox = [os.readlink("/proc/self/ns/ipc"), read_text("/proc/sys/kernel/random/boot_id")]
    started_flag = f"{STATE}/started-in-{hashed(sandbox)}"
    started_before = os.path.exists(started_flag)
    with suppress(OSError):
        os.makedirs(started_flag)
    for _ in attempts():
        with suppress(UnreachableError):
            return not post(Report()).is_sidecar
    return not started_before
