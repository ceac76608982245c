"""Has Python write bytecode that it checks by its source's hash, and not by a time and a size that may be stale.

Python writes that kind only in place of a file of that kind. So each module gets a stub: a header whose hash is wrong.
These scripts run under the model's own shell and Python.
"""

import re

_PLANT = """
import importlib.util, os, signal, sys
assert sys.pycache_prefix  # Or the stubs would go beside the sources.
signal.alarm(30)
header, stub = importlib.util.MAGIC_NUMBER + bytes([3]) + bytes(11), None
for top in sorted({os.path.abspath(path) for path in sys.path} - {"/"}):
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name.isidentifier() and name != "__pycache__"]
        stubs = [importlib.util.cache_from_source(os.path.join(folder, name)) for name in files if name.endswith(".py")]
        if stubs:
            os.makedirs(os.path.dirname(stubs[0]), exist_ok=True)
        for path in (path for path in stubs if not os.path.exists(path)):
            try:
                os.link(stub, path)  # Links take no room, and Python replaces a file without writing to it.
            except (OSError, TypeError):
                with open(path, "xb") as file:
                    file.write(header)
                stub = path
"""
# Its arguments are Pythons to try. Restored bytecode needs no stubs, and whatever fails, it ends with 0.
_FIND_PYTHON = """
[ -d "$PYTHONPYCACHEPREFIX" ] && [ -n "`ls -A "$PYTHONPYCACHEPREFIX"`" ] && exit 0
script=$1
shift
for python; do
  if command -v "$python" >/dev/null; then
    "$python" -B -c "$script"
    exit 0
  fi
done
echo "found no Python among: $*"
"""


def command(program: str) -> list[str]:
    """Returns the command that writes the stubs.

    `program` is the first word of the model's, and helps to find its Python.
    """
    folder, _, name = program.rpartition("/")
    pythons = [program] if re.fullmatch(r"(python|pypy)[\d.]*t?", name) else [f"{folder}/python"] if folder else []
    return ["sh", "-c", _FIND_PYTHON, "-", _PLANT, *pythons, "python3", "python"]
