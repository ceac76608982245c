"""Runs the real loader or sidecar, with a folder in place of its container's /: agent.py PACKAGES FOLDER ROLE"""

import runpy
import sys

if __name__ == "__main__":
    packages, folder = sys.argv.pop(1), sys.argv.pop(1)
    sys.path.insert(0, packages)
    from compilecache.api import names

    for name, value in list(vars(names).items()):
        if name.isupper() and isinstance(value, str) and value.startswith("/"):
            setattr(names, name, folder + value)
    runpy.run_module("compilecache.agent", run_name="__main__")
