"""tvm_ffi_modules.py NUMBER...: prints for how many modules ninja had nothing to do, and for how many it had."""

import json
import subprocess
import sys

from tvm_ffi import cpp

said, run = [], subprocess.run


def listening(args, **options):
    done = run(args, **options)
    if args[0] == "ninja":
        said.append(done.stdout)
    return done


subprocess.run = listening
for number in map(int, sys.argv[1:]):
    module = cpp.load_inline(f"add{number}", cpp_sources=f"int add(int x) {{ return x + {number}; }}", functions="add")
    assert module.add(1) == number + 1
hits = sum(b"no work to do" in output for output in said)
print(json.dumps({"hits": hits, "builds": len(said) - hits}))
