"""Notices a framework that was given its cache and compiled it all again."""

from collections import defaultdict

from compilecache.agent.sidecar import vllm_factors
from compilecache.agent.sidecar.results import Fate, Judged, Survey

_MOST = 0.8


def recompiled(root: bytes, survey: Survey) -> str:
    """Says which frameworks ignored their cache and why, or returns "" if none did."""
    # Each kind of result is judged alone: a model that is traced again still reads its kernels.
    kinds: dict[tuple[str, str], list[Judged]] = defaultdict(list)
    for result in survey.results:
        kinds[result.unit.framework, result.unit.rule.pattern].append(result)
    verdicts: dict[str, str] = {}
    for (framework, _), results in sorted(kinds.items()):
        if framework not in verdicts and (verdict := _verdict(root, survey, results)):
            verdicts[framework] = f"{framework} {verdict}"
    return "; ".join(verdicts.values())


def _verdict(root: bytes, survey: Survey, results: list[Judged]) -> str:
    given = [result for result in results if result.was_given]
    built = [result for result in results if result.fate == Fate.BUILT]
    # What another key compiled may well not be what we need, so new results beside it prove nothing.
    if is_inherited := all(result.is_inherited for result in given):
        names = {result.name for result in given}
        built = [result for result in built if result.name in names]
    read = [result for result in given if result.fate in (Fate.USED, Fate.EXTENDED)]
    needed = len(built) + len(read) if survey.shows_reads else len(given)
    if not (given and built and len(built) >= _MOST * needed):
        return ""
    if any(result.was_given for result in built):
        cause = "it could not load them"
    elif is_inherited:
        cause = "it began to build before they were linked into its new folder"
    else:
        changed = vllm_factors.changed_factors(root, survey.given, survey.others)
        cause = "its own hash changed" + (f" in {', '.join(changed[:5])}" if changed else "")
    return f"was given {len(given)} compiled results and built {len(built)} anew, likely because {cause}"
