"""The kit's findings: a line for each as it comes, and all of them as Markdown and as JSON."""

import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from gpu_kit.machine import Comparison
from gpu_kit.trial import COLD, RESTORED, WARM_DISK, Trial, Verdict

_HASH = re.compile(r"(?=[a-zA-Z0-9]*\d)[a-zA-Z0-9]{16,}")
_WRITING = threading.Lock()


class Report(Struct):
    device: str
    jobs: int
    versions: dict[str, str]
    hardware: list[Comparison]
    trials: list[Trial]
    elsewhere: list[str] = []
    seconds: float = 0

    @property
    def exit_status(self) -> int:
        verdicts = {trial.verdict for trial in self.trials}
        if verdicts & {Verdict.WRONG, Verdict.NEEDLESS}:
            return 1
        return 0 if verdicts - {Verdict.SKIPPED} == {Verdict.OK} else 2

    def write(self, folder: Path) -> None:
        markdown, json = paths_in(folder)
        with _WRITING:
            markdown.write_text(f"# The GPU kit's results\n\n{self.about_the_machine()}\n{self.findings()}")
            json.write_bytes(msgspec.json.format(msgspec.json.encode(self)))

    def about_the_machine(self) -> str:
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        words = {None: "", True: "yes", False: "NO"}
        rows = ((row.factor, row.ours, row.nvidia_smi, words[row.agrees]) for row in self.hardware)
        table = _table(("Factor", "We read", "nvidia-smi says", "Agree"), rows)
        return f"On {self.device}, {self.jobs} at a time, with {versions}.\n\n{table}"

    def findings(self) -> str:
        header = ("Workload", "Cold, s", "Restored, s", "Warm disk, s", "Restored / warm disk", "Hits / builds")
        parts = [_table((*header, "Outputs", "Verdict"), map(_row, self.trials))]
        parts.append("Hits and builds are the framework's own: cold, restored, and on a warm disk.\n")
        for trial in self.trials:
            parts += _section(f"{trial.title}: {trial.verdict}", _details(trial))
            parts += _section(f"{trial.title}: written outside the cache root", _grouped(trial.outside))
            parts += _section(f"{trial.title}: left unsaved", _grouped(trial.unsaved))
        return "\n".join(parts + _section("Written elsewhere meanwhile, by any program", _grouped(self.elsewhere)))


def paths_in(folder: Path) -> tuple[Path, Path]:
    return folder / "gpu-kit.md", folder / "gpu-kit.json"


def line_for(trial: Trial, name: str) -> str:
    start = trial.starts[name]
    parts = [f"{start.seconds:.1f} s", f"{start.answer.hits} hits", f"{start.answer.builds} builds"]
    parts.append(f"{len(start.compiled)} binaries written")
    parts += [f"outputs {trial.outputs_of(name)}"] if name in (WARM_DISK, RESTORED) else []
    return f"{trial.name}, {name}: {', '.join(parts)}"


def _row(trial: Trial) -> tuple[str, ...]:
    _, restored, warm = starts = [trial.starts.get(name) for name in (COLD, RESTORED, WARM_DISK)]
    seconds = (f"{start.seconds:.1f}" if start else "" for start in starts)
    ratio = f"{restored.seconds / warm.seconds:.2f}x" if restored and warm else ""
    counts = ", ".join(f"{start.answer.hits} / {start.answer.builds}" for start in starts if start)
    notes = "; ".join(dict.fromkeys(start.answer.note for start in starts if start))
    title = f"{trial.title} ({notes})" if notes else trial.title
    verdict = f"skipped: {trial.cause}" if trial.verdict == Verdict.SKIPPED else trial.verdict
    return title, *seconds, ratio, counts, trial.outputs, verdict


def _details(trial: Trial) -> Iterator[str]:
    if trial.verdict not in (Verdict.OK, Verdict.SKIPPED):
        yield trial.cause
        yield from (f"{name}: {line}" for name, start in trial.starts.items() for line in start.agent)


def _grouped(paths: list[str]) -> list[str]:
    """Counts the paths that differ only in a hash. The JSON has each."""
    counts = Counter(_HASH.sub("*", path) for path in paths)
    return [path if count == 1 else f"{path}  ({count} files)" for path, count in sorted(counts.items())]


def _section(title: str, lines: Iterable[str]) -> list[str]:
    return [f"## {title}\n\n```\n{text}\n```\n"] if (text := "\n".join(lines)) else []


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ("---",) * len(header), *rows))
