"""Starts one workload cold, on a warm disk and restored, and judges it by what its framework did."""

from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct

from gpu_kit.catalog import Workload
from gpu_kit.pod import ModelError, Pod, Start, files_in
from gpu_kit.processes import OutOfTimeError

EARLIER, COLD, WARM_DISK, RESTORED = "before the change", "cold", "warm disk", "restored"
_TOLERANCE = 1e-3  # Of the largest value. Autotuning may pick other kernels, which round otherwise.


class Verdict(StrEnum):
    OK = "ok"
    WRONG = "WRONG RESULT"
    NEEDLESS = "NEEDLESS BUILD"
    UNDECIDED = "undecided"  # It says nothing of the cache, for good or for bad.
    SKIPPED = "skipped"


class Trial(Struct):
    name: str
    title: str
    verdict: Verdict = Verdict.UNDECIDED
    cause: str = "it did not finish in time"
    starts: dict[str, Start] = {}
    outputs: str = ""  # Those of the restored start.
    outside: list[str] = []  # Files that the cold start wrote outside the cache root.
    unsaved: list[str] = []  # Those that it wrote in the root, and that the next pod did not get.

    def outputs_of(self, name: str) -> str:
        """Says how a start's outputs compare with those of an empty cache."""
        output, expected = (self.starts[each].answer.output for each in (name, COLD))
        if output == expected:
            return "identical"
        allowed = _TOLERANCE * max(map(abs, expected), default=0)
        is_close = len(output) == len(expected) and all(
            abs(a - b) <= allowed for a, b in zip(output, expected, strict=True)
        )
        return "close" if is_close else "different"


def run(workload: Workload, pod: Pod, trial: Trial, tell: Callable[[str], None]) -> None:
    """Fills in the trial as it goes, and tells of each start."""

    def record(name: str, start: Start) -> None:
        trial.starts[name] = start
        if name == RESTORED:
            trial.outputs = trial.outputs_of(RESTORED)
        tell(name)

    try:
        if workload.earlier:
            record(EARLIER, pod.start_anew(workload.earlier, "earlier store"))
        record(COLD, pod.start_anew(workload.version, "store"))
        written, trial.outside = set(files_in(pod.root)), pod.written_outside_the_root()
        record(WARM_DISK, pod.start_again())
        record(RESTORED, pod.start_anew(workload.version, "earlier store" if workload.earlier else "store"))
        trial.unsaved = [] if workload.earlier else sorted(written - pod.restored)
        trial.verdict, trial.cause = judged(trial)
    except ModelError as error:
        # Once the model has worked on files of its own, only ours can have made it fail.
        trial.verdict = Verdict.WRONG if WARM_DISK in trial.starts else Verdict.UNDECIDED
        trial.cause = str(error)
    except OutOfTimeError:
        pass


def judged(trial: Trial) -> tuple[Verdict, str]:
    cold, warm, restored = (trial.starts[name] for name in (COLD, WARM_DISK, RESTORED))
    earlier = trial.starts.get(EARLIER)
    if trial.outputs_of(WARM_DISK) == "different":
        return Verdict.UNDECIDED, "its outputs differ from start to start without us"
    if trial.outputs_of(RESTORED) == "different":
        return Verdict.WRONG, "its outputs are not those of an empty cache"
    if not cold.answer.builds:
        return Verdict.UNDECIDED, "its framework counted no build on an empty cache"
    if earlier and trial.outputs_of(EARLIER) != "different":
        return Verdict.UNDECIDED, "the change did not change its outputs"
    # After a change it must trace again, and build what is new.
    again = set(restored.compiled).intersection(earlier.compiled) if earlier else set(restored.compiled)
    if again := again.difference(warm.compiled):
        return Verdict.NEEDLESS, f"it built {len(again)} files that a warm disk spares it, such as {min(again)}"
    if not earlier and (restored.answer.builds > warm.answer.builds or not restored.answer.hits):
        counts = f"{restored.answer.hits} hits and {restored.answer.builds} builds"
        return Verdict.NEEDLESS, f"its framework counted {counts}, and {warm.answer.builds} builds on a warm disk"
    return Verdict.OK, ""
