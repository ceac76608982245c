"""`run` as Slurm starts it: eight tasks on one root, each with a launcher's flags of its own."""

import os
import signal
import subprocess
import sys

import pytest

from tests.helpers import COMMAND

TASKS = 8
TRAINER = """
import os, pathlib, signal, sys
rank = os.environ["SLURM_PROCID"]
graph = pathlib.Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], "aotautograd", rank, "entry")
was_there = graph.exists()
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # As after a last checkpoint.
if rank != os.environ["STILL_COMPILING"] and not was_there:
    graph.parent.mkdir(parents=True)
    graph.write_text("traced")
print("hit" if was_there else "built", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def job(tmp_path):
    def run(root="root", still_compiling=None, others_end_well=False):
        """Returns what the tasks said. A job in which one is still compiling is preempted."""
        tasks, job_id = [], os.urandom(4).hex()
        for rank in range(TASKS):
            variables = {"SLURM_NTASKS": TASKS, "SLURM_PROCID": rank, "STILL_COMPILING": still_compiling}
            ours = [*COMMAND, "run", "--store", tmp_path / "store", "--dir", tmp_path / root, "--"]
            launch = [sys.executable, "-c", TRAINER, f"--node_rank={rank}", f"--rdzv-id={job_id}"]
            env = os.environ | {name: str(value) for name, value in variables.items()}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            tasks.append(subprocess.Popen([*ours, *launch], env=env, cwd=tmp_path / "work", **pipes))
        said = {task.stdout.readline().strip() for task in tasks}
        for rank, task in enumerate(tasks):
            if rank == still_compiling or (still_compiling is not None and not others_end_well):
                task.send_signal(signal.SIGTERM)
                task.wait()
            task.communicate()
        assert [task.returncode for task in tasks] == [0] * TASKS
        return said

    (tmp_path / "work").mkdir()
    return run


@pytest.mark.parametrize("others_end_well", [False, True])
def test_a_preempted_job_leaves_graphs_for_no_task_and_one_that_ends_well_for_all(job, tmp_path, others_end_well):
    assert job(still_compiling=3, others_end_well=others_end_well) == {"built"}
    assert job() == {"built"}
    (tmp_path / "root").rename(tmp_path / "of the last node")
    assert job() == {"hit"}
