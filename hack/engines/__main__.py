"""Sets up the environments of `make test-engines`, and says what they hold."""

from hack import engines
from hack.testbed.cluster import run

VERSIONS = (
    "import sys, importlib.metadata as m; print(*(f'{name} {m.version(name)}' for name in sys.argv[1:]), sep=', ')"
)

print(f"Setting up {engines.FOLDER}. The first time takes some minutes, and about 10 GB.", flush=True)
for folder, names in ((engines.vllm(), ["vllm", "torch"]), (engines.newest_torch(), ["torch", "triton", "jax"])):
    print(run(folder / "bin/python", "-c", VERSIONS, *names).stdout, end="", flush=True)
