"""python -m benchmarks [NAME...] prints the tables of docs/benchmarks.md."""

import sys
import time
import traceback
from contextlib import ExitStack

from benchmarks import (
    admission,
    bucket,
    built_in,
    estimate,
    first_call,
    fleet,
    history,
    image,
    pod_cost,
    ranks,
    scale,
    store_load,
    transfer,
    vllm_start,
)
from hack.testbed.local import local_cluster
from tests.helpers import forked

LOCAL = {"transfer": transfer.ordinary, "transfer-10x": transfer.ten_times, "slow-store": transfer.slow_store}
LOCAL |= {"bucket": bucket.run, "crowd": fleet.crowd, "year": fleet.year, "huge-root": fleet.huge_root}
LOCAL |= {"ranks": ranks.run, "store-load": store_load.run, "history": history.run}
ON_A_CLUSTER = {"vllm": vllm_start.run, "first-call": first_call.run, "pod-cost": pod_cost.run}
ON_A_CLUSTER |= {"bytecode": image.bytecode_of_torch, "bytecode-vllm": image.bytecode_of_vllm, "seed": image.seed}
# `scale` comes last: after its 22,000 pods, the throwaway cluster may not even finish a rollout.
ON_A_CLUSTER |= {"estimate": estimate.run, "built-in": built_in.run, "admission": admission.run, "scale": scale.run}


def succeeds(name, cluster):
    """Runs one part. Its failure must not cost the hours of the others."""
    if name in LOCAL:
        # In a process of its own: a bucket's threads do not survive the crowd's forks, and peak memory is inherited.
        return forked(LOCAL[name])() == 0
    try:
        ON_A_CLUSTER[name](cluster)
    except Exception:
        traceback.print_exc()
        return False
    return True


sys.stdout.reconfigure(line_buffering=True)
chosen = sys.argv[1:] or [*LOCAL, *ON_A_CLUSTER]
if unknown := set(chosen) - {*LOCAL, *ON_A_CLUSTER}:
    sys.exit(f"no benchmark {', '.join(unknown)}; choose from {', '.join([*LOCAL, *ON_A_CLUSTER])}")
with ExitStack() as stack:
    cluster, failed = None, []
    for name in sorted(chosen, key=[*LOCAL, *ON_A_CLUSTER].index):  # The cluster must not run beside the others.
        if name in ON_A_CLUSTER and not cluster:
            cluster = stack.enter_context(local_cluster())
            cluster.install()
        print(f"\n## {name}")
        started = time.monotonic()
        if not succeeds(name, cluster):
            failed.append(name)
        print(f"\n({name} took {(time.monotonic() - started) / 60:.0f} minutes)")
if failed:
    sys.exit(f"failed: {', '.join(failed)}")
