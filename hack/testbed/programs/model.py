"""A real torch.compile model that says, one JSON line per shape, what its first call cost.

model.py ROWS...               call it on batches of these sizes, or of those on stdin, and end
model.py ROWS... --serve ROWS  stay until SIGTERM, and meet one more size while draining
"""

import json
import os
import resource
import signal
import sys
import time
from pathlib import Path

import torch

builds = []


def note_builds(event, details):
    """Torch's counters report a full hit even while it rebuilds its precompiled header, so count what it launches."""
    if event == "subprocess.Popen" and "-o" in details[1] and "-E" not in details[1]:
        builds.append("header" if "c++-header" in details[1] else "kernel")


def cpu_seconds():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def network():
    torch.manual_seed(0)
    if name := os.environ.get("MODEL"):
        from transformers import AutoModelForCausalLM

        model = AutoModelForCausalLM.from_pretrained(name).eval()
        return lambda ids: model(ids, use_cache=False).logits, lambda rows: torch.randint(1000, (1, rows))
    layers = torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.LayerNorm(256), torch.nn.Linear(256, 8)
    return torch.nn.Sequential(*layers).eval(), lambda rows: torch.randn(rows, 64)


def first_call(rows):
    from torch._dynamo.utils import counters

    batch = make_batch(int(rows))
    builds.clear()
    counters.clear()
    cpu, started = cpu_seconds(), time.monotonic()
    with torch.no_grad():
        output = compiled(batch)
        cost = {"cpu_seconds": cpu_seconds() - cpu, "seconds": time.monotonic() - started}
        cost["process_cpu_seconds"] = cpu_seconds()
        agrees = torch.allclose(output, eager(batch), atol=1e-3)
    built = {f"{kind}s_built": builds.count(kind) for kind in ("kernel", "header")}
    graphs = {"graph_hits": counters["inductor"]["fxgraph_cache_hit"]}
    print(json.dumps({"rows": int(rows), "equals_eager": agrees, **built, **graphs, **cost}), flush=True)


# A test must not depend on whether the import or the operator's word is quicker. The benchmarks do.
while "PATIENT" in os.environ and os.path.isdir("/var/cache/compilecache/.compilecache/waiting"):
    time.sleep(0.1)
sys.addaudithook(note_builds)
eager, make_batch = network()
compiled = torch.compile(eager, dynamic=False)
now, _, while_draining = " ".join(sys.argv[1:]).partition("--serve")
for size in now.split() or sys.stdin:
    first_call(size)
if while_draining:
    signal.signal(signal.SIGTERM, lambda *_: None)
    Path(os.environ.get("READY_FILE", os.devnull)).touch()
    signal.pause()
    first_call(while_draining)
