"""python -m benchmarks [NAME...] prints the tables of docs/benchmarks.md."""

import sys
import time
import traceback
from contextlib import ExitStack

from benchmarks import admission, bucket, built_in, first_call, fleet, image, pod_cost, scale, transfer, vllm_start
from hack.testbed.local import local_cluster

LOCAL = {"transfer": transfer.ordinary, "transfer-10x": transfer.ten_times, "slow-store": transfer.slow_store}
LOCAL |= {"bucket": bucket.run, "crowd": fleet.crowd, "year": fleet.year, "huge-root": fleet.huge_root}
ON_A_CLUSTER = {"vllm": vllm_start.run, "first-call": first_call.run, "pod-cost": pod_cost.run}
ON_A_CLUSTER |= {"bytecode": image.bytecode_of_torch, "bytecode-vllm": image.bytecode_of_vllm, "seed": image.seed}
ON_A_CLUSTER |= {"admission": admission.run, "scale": scale.run, "built-in": built_in.run}

chosen = sys.argv[1:] or [*LOCAL, *ON_A_CLUSTER]
if unknown := set(chosen) - {*LOCAL, *ON_A_CLUSTER}:
    sys.exit(f"no benchmark {', '.join(unknown)}; choose from {', '.join([*LOCAL, *ON_A_CLUSTER])}")
with ExitStack() as stack:
    cluster, failed = None, []
    # The cluster must not run beside the others, and a child's peak memory counts what the crowd has left in ours.
    for name in sorted(chosen, key=[*LOCAL, *ON_A_CLUSTER].index):
        if name in ON_A_CLUSTER and not cluster:
            cluster = stack.enter_context(local_cluster())
            cluster.install()
        print(f"\n## {name}", flush=True)
        started = time.monotonic()
        try:
            ON_A_CLUSTER[name](cluster) if name in ON_A_CLUSTER else LOCAL[name]()
        except Exception:  # One part's failure must not cost the hours of the others.
            traceback.print_exc()
            failed.append(name)
        print(f"\n({name} took {(time.monotonic() - started) / 60:.0f} minutes)", flush=True)
if failed:
    sys.exit(f"failed: {', '.join(failed)}")
