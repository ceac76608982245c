"""The command `run`."""

import json
import os
import signal
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from compilecache.api.spec import Spec
from compilecache.support.container import cpu_limit
from gpu_kit import machine, trial
from gpu_kit.catalog import WORKLOADS, Workload
from gpu_kit.pod import Pod
from gpu_kit.processes import Deadline
from gpu_kit.report import Report, line_for, paths_in
from gpu_kit.trial import Trial, Verdict

_TIME_TO_SEARCH, _TIME_TO_END = 10, 15
_TIME_TO_IMPORT = 240  # At least.
_WARM_UP = Path(__file__).with_name("workloads") / "warm_up.py"


def main(work: Path) -> int:
    began, parser = time.time(), _parser()
    options = _checked(parser, parser.parse_args())
    deadline = Deadline(options.minutes * 60 - _TIME_TO_SEARCH - _TIME_TO_END)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: deadline.expire())
    workloads = [workload for workload in WORKLOADS if workload.name in options.workloads or not options.workloads]
    trials = [Trial(workload.name, workload.title) for workload in workloads]
    report = Report(options.device, options.jobs, machine.versions(), machine.hardware(), trials)
    print(report.about_the_machine(), flush=True)
    if problem := _problem_with_torch(options.device, max(options.minutes * 60 / 2, _TIME_TO_IMPORT)):
        print(f"torch does not work on {options.device} in {sys.executable}: {problem}", file=sys.stderr)
        return 2

    def tell(line: str) -> None:
        report.write(options.out)
        with suppress(OSError):  # The files are still written once the terminal has gone.
            os.write(sys.stdout.fileno(), f"{time.time() - began:4.0f}s  {line}\n".encode(errors="replace"))

    def attempt(workload: Workload, its: Trial) -> None:
        if lacking := machine.what_lacks(workload, options.device):
            its.verdict, its.cause = Verdict.SKIPPED, lacking
        else:
            spec = {"frameworks": list(workload.frameworks)} | options.spec
            pod = Pod(work / workload.name, options.device, spec, deadline)
            trial.run(workload, pod, its, lambda name: tell(line_for(its, name)))
        tell(": ".join(filter(None, (its.name, its.verdict, its.cause))))

    # One at a time, the quick ones show most before the time is up. Side by side, they fill the time beside the slow.
    order = 1 if options.jobs == 1 else -1
    with ThreadPoolExecutor(options.jobs) as threads:
        list(threads.map(attempt, workloads[::order], trials[::order]))
    report.elsewhere = list(machine.written_elsewhere(began, {work, *paths_in(options.out)}, _TIME_TO_SEARCH))
    report.seconds = time.time() - began
    report.write(options.out)
    print(
        f"\n{report.findings()}\nWrote {' and '.join(map(str, paths_in(options.out)))}, after {report.seconds:.0f} s."
    )
    return report.exit_status


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        "run",
        description="Starts real workloads cold, on a warm disk, and restored by compilecache's loader and sidecar.",
        epilog="It exits 1 on a wrong result or a needless build, and 2 if a workload could not be judged.",
    )
    names = ", ".join(workload.name for workload in WORKLOADS)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"only these, of: {names}")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="the default is cuda")
    parser.add_argument("--out", type=Path, default=Path(), metavar="FOLDER", help="for gpu-kit.md and gpu-kit.json")
    parser.add_argument("--minutes", type=float, default=8, help="it ends within this time; the default is 8")
    parser.add_argument("--jobs", type=int, default=_default_jobs(), help="workloads at a time; 1 for steady times")
    parser.add_argument("--spec", type=json.loads, default={}, metavar="JSON", help="fields of the CompileCache's spec")
    return parser


def _checked(parser: ArgumentParser, options: Namespace) -> Namespace:
    if unknown := set(options.workloads).difference(workload.name for workload in WORKLOADS):
        parser.error(f"there is no workload {min(unknown)!r}; see --help")
    if options.jobs < 1:
        parser.error("--jobs must be 1 or more")
    try:
        Spec.parse(options.spec)
        options.out.mkdir(parents=True, exist_ok=True)
        for path in paths_in(options.out):
            path.touch()
    except (ValueError, OSError) as error:
        parser.error(f"{'--out' if isinstance(error, OSError) else '--spec'}: {error}")
    options.out = options.out.resolve()
    return options


def _default_jobs() -> int:
    return min(max(cpu_limit() // 2, 1), 5)


def _problem_with_torch(device: str, seconds: float) -> str:
    command, env = [sys.executable, str(_WARM_UP)], os.environ | {"DEVICE": device}
    try:
        done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace", timeout=seconds)
    except subprocess.TimeoutExpired:
        return f"it did not start within {seconds:.0f} s"
    return "".join(done.stderr.splitlines()[-1:]) or f"status {done.returncode}" if done.returncode else ""
