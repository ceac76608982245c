"""Whether another process has a unit open for writing, even one in another container.

Linux grants a read lease only on a file that nobody has open or mapped for writing. We give it back at once.
"""

import fcntl
import os
import signal
import stat
from contextlib import suppress

from compilecache.frameworks.units import Unit


class Writers:
    def __init__(self, root: bytes, idle_file: bytes) -> None:
        """`idle_file` is one of ours on the same mount.

        It shows whether leases work: NFS refuses them as if there were a writer.
        """
        self._root = root
        self._can_tell = _is_open_for_writing(idle_file) is False

    def at_work_on(self, unit: Unit) -> bool | None:
        """Whether a file of the unit is open for writing.

        None if that cannot be told: only its owner may ask, on some systems.
        """
        if not self._can_tell:
            return None
        files = (b"%s/%s" % (self._root, entry.path) for entry in unit.entries if stat.S_ISREG(entry.mode))
        answers = set(map(_is_open_for_writing, files))
        return True if True in answers else None if None in answers else False


def _is_open_for_writing(path: bytes) -> bool | None:
    if not hasattr(fcntl, "F_SETLEASE"):
        return None
    with suppress(OSError):
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)  # A writer who comes just now would end us with SIGIO.
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)  # Closing is not enough if we were forked meanwhile.
            return False
        except BlockingIOError:
            return True
        finally:
            os.close(fd)
    return None
