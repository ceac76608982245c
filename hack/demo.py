"""Cold and warm, side by side: on the throwaway cluster if this machine can host it, else with local processes."""

import json
import os
import shutil
import subprocess
import sys
import tempfile

from hack.testbed import local
from hack.testbed.cluster import eventually
from hack.testbed.manifests import LENT
from hack.testbed.space import PROGRAMS, new_space
from hack.testbed.store import with_built_in_store
from hack.testbed.story import DRAIN_SHAPE, FIRST_SHAPE, Story

ROWS = {
    "first call, seconds": "seconds",
    "first call, CPU seconds": "cpu_seconds",
    "kernels built": "kernels_built",
    "headers precompiled": "headers_built",
    "output equals eager mode's": "equals_eager",
}


def say(text):
    print(text, flush=True)


def on_the_cluster():
    with local.local_cluster(say) as cluster:
        say("helm install compilecache --set store.enabled=true")
        with with_built_in_store(cluster, defaults={"key": {"ignore": [LENT]}}), new_space(cluster, "demo") as space:
            story = Story(space)
            say("kubectl apply: a Deployment with one annotation")
            story.apply_at_once()
            first, cold = story.await_first_call(0)
            story.await_all_saved()
            say(f"The first pod compiled on {first['spec']['nodeName']}, and its sidecar saved. Scaling to two.")
            story.scale(2)
            second, warm = story.await_first_call(1)
            eventually(lambda: space.status()["startup"]["secondsSaved"])  # Its sidecar tells of it after it is Ready.
            say(f"The second pod started on {second['spec']['nodeName']}.\n\n{space.kubectl('get', 'cc').stdout}")
            say("Scaling to zero. The pods meet a new batch size while they drain.\n")
            story.drain_all()
            for event in space.events():
                say(f"{event['reason']:12} {event['message']}")
    return cold, warm


def with_local_processes():
    def new_pod(*shapes):
        shutil.rmtree(f"{folder}/root", ignore_errors=True)
        command = [sys.executable, "-m", "compilecache", "run", "--store", f"{folder}/store", "--dir", f"{folder}/root"]
        command += ["--", sys.executable, PROGRAMS / "model.py", *map(str, shapes)]
        env = os.environ | {"TMPDIR": tempfile.mkdtemp(dir=folder)}  # Empty too, as a new pod's is.
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, env=env).stdout.splitlines()[0])

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        say("A first process compiles, and its cache is saved.")
        cold = new_pod(FIRST_SHAPE)
        say("A second one starts from an empty folder, as a new pod would. It also meets a new batch size.")
        return cold, new_pod(FIRST_SHAPE, DRAIN_SHAPE)


def main():
    calls = None
    if not (obstacle := local.obstacle()):
        try:
            calls = on_the_cluster()
        except local.BootError as error:
            obstacle = str(error)
    if obstacle:
        say(f"This machine cannot host the cluster ({obstacle}), so local processes stand in for pods.")
        calls = with_local_processes()
    say(f"\n{'':28}{'cold':>8}{'warm':>8}")
    for title, field in ROWS.items():
        cells = (f"{call[field]:.1f}" if isinstance(call[field], float) else str(call[field]) for call in calls)
        say(f"{title:28}" + "".join(f"{cell:>8}" for cell in cells))


if __name__ == "__main__":
    main()
