"""Whether a command that root runs goes on as another user, who could not write to root's cache.

Opening the cache to all would let any user of the machine plant code for root. So such a command runs without one.
"""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress

_SCRIPT_SIZE = 256 << 10
_CHANGE_OF_USER = re.compile(
    r"(?<![-\w.])(gosu|su-exec|runuser|setuidgid|chpst)(?![-\w.])|(?:^|[;&|(/]|\bexec|-c)[ \t]*su(?= )"
    r"|\bsudo(?: +-\w+)* +(?:-\w*u|--user)|--(?:reuid|euid|userspec|chuid)\b"
    r"|\bset(?:e|re|res)?uid\(|\buser=(?:[1-9]|.nobody)",
    re.M,
)


def change_of_user(command: Sequence[str]) -> str:
    """The words that show it, in the command or in a script that it names. Empty if there are none."""
    for text in (" ".join(command), *_scripts(command)) if os.geteuid() == 0 else ():
        if match := _CHANGE_OF_USER.search(re.sub(r"(?m)^\s*#.*", "", text)):
            return match[0].strip(";&|(/ \t")
    return ""


def _scripts(command: Sequence[str]) -> Iterator[str]:
    """The program, and what an interpreter would run."""
    arguments = (word for word in command[1:] if word.endswith((".sh", ".py")))
    for path in filter(os.path.isfile, (shutil.which(command[0]) or "", *arguments)):
        with suppress(OSError), open(path, errors="replace") as file:
            if "\0" not in (text := file.read(_SCRIPT_SIZE)):
                yield text
