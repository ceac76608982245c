"""Whether a command that root runs goes on as another user, who could not write to root's cache.

Opening the cache to all would let any user of the machine plant code for root. So such a command runs without one.
"""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress

_SCRIPT_SIZE = 256 << 10
_IN_ANY_LANGUAGE = (
    r"(?<![-\w.])(?:gosu|su-exec|runuser|setuidgid|chpst)(?![-\w.])|--(?:reuid|euid|userspec|chuid)\b"
    r"|\bsudo(?: +-\w+)* +(?:-\w*u|--user)"
    r"|\bset(?:e|re|res)?uid\(|(?:subprocess\.|Popen\().*\buser=(?!None|0)"
)
_SU = r"(?:^|[;&|/]|\bexec|-c)[ \t]*su(?= +[-\w$\"'])"  # As a command, and not as a variable.
_CHANGE_OF_USER = re.compile(f"{_IN_ANY_LANGUAGE}|{_SU}", re.M)


def change_of_user(command: Sequence[str]) -> str:
    """Returns the words that show a change of user, in the command or in a script that it names. Empty if none do."""
    for text in (" ".join(command), *_scripts(command)) if os.geteuid() == 0 else ():
        if match := _CHANGE_OF_USER.search(re.sub(r"(?m)^\s*#.*", "", text)):
            return match[0].strip(";&|(/ \t")
    return ""


def _scripts(command: Sequence[str]) -> Iterator[str]:
    """Yields the text of the program, and of the scripts that an interpreter would run."""
    arguments = (word for word in command[1:] if word.endswith((".sh", ".py")))
    for path in filter(os.path.isfile, (shutil.which(command[0]) or "", *arguments)):
        with suppress(OSError), open(path, errors="replace") as file:
            if "\0" not in (text := file.read(_SCRIPT_SIZE)):
                yield text
