"""What led up to a failure, in order of time."""

from datetime import UTC, datetime

from compilecache.api import names
from hack.soak.fleet import RANKS
from hack.testbed.space import load_result


def of_a_job(fleet, job):
    """What its ranks did, and what their sidecars logged."""
    lines = []
    for step in ("arrived", "groups"):
        for word in fleet.testimony.glob(f"{step}/{job}-*/*/word"):
            lines.append(f"{_time(word.stat().st_mtime)} rank {word.parent.name}: {word.read_text() or step}")
    for name in (pod["metadata"]["name"] for pod in fleet.space.pods(RANKS)):
        if name.startswith(f"{job}-"):
            lines += _log_of(fleet.space, name, names.SIDECAR)
    return sorted(lines)


def of_a_wrong_pod(fleet, name):
    """What it found, and what our containers logged."""
    lines = [*_log_of(fleet.space, name, names.LOADER), *_log_of(fleet.space, name, names.SIDECAR)]
    for found in fleet.testimony.glob(f"stale/{name}/graph"):
        lines.append(f"{_time(found.stat().st_mtime)} the model {found.read_text()}")
    return sorted(lines)


def of_a_miss(space, pod, wipes):
    """The Events of the pods with its spec, and the faults that may have taken their files away."""
    metadata = pod["metadata"]
    lines = [f"{metadata['creationTimestamp']} it was created: {load_result(pod)}"]
    lines += [f"{_time(start)} a wipe began" for cache, start, _ in wipes if cache == metadata["labels"]["app"]]
    for event in space.cluster.items("events", space.name):
        if (name := event.get("related", {}).get("name", "")).startswith(metadata["generateName"]):
            lines.append(f"{event['lastTimestamp']} {name}: {event['reason']}: {event['message']}")
    return sorted(lines)


def _log_of(space, pod, container):
    log = space.kubectl("logs", pod, "-c", container, "--timestamps", check=False).stdout
    return [line.replace(" ", f" {pod}: ", 1)[:400] for line in log.splitlines()]


def _time(seconds):
    return f"{datetime.fromtimestamp(seconds, UTC):%FT%T.%f}Z"
