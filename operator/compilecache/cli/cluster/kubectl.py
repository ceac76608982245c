"""A cluster as its user sees it: through kubectl, with their credentials and context."""

import json
import signal
import subprocess
import sys
from typing import Any

from compilecache.api import names
from compilecache.api.resource import CompileCache
from compilecache.injection.containers import config_of
from compilecache.kube.kinds import Claim, Event, PodObject
from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.support.objects import Object, cloned, dig, listed, made

CACHES = f"{names.PLURAL}.{names.GROUP}"
CLAIM_AWAITS_A_MODEL = "the claim is for a single node and not bound yet, so a model's pod must choose that"


class KubectlError(CacheError):
    def __init__(self, message: str) -> None:
        super().__init__(ErrorReason.STORE_UNAVAILABLE, message)


def why_not_injected(pod: Object) -> str:
    return str(dig(pod, "metadata", "annotations", names.NOT_INJECTED) or "the operator did not answer")


def unwind_on_signals() -> None:
    """Turns SIGTERM and SIGHUP into exceptions, so that what a command has made in the cluster is still removed."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))


class Kubectl:
    def __init__(self, namespace: str | None, context: str | None) -> None:
        self._flags = [f"--{name}={value}" for name, value in (("namespace", namespace), ("context", context)) if value]

    def get(self, *what: str) -> Object:
        return self._object("get", *what)

    def create(self, body: Object, *flags: str) -> Object:
        return self._object("create", "--filename=-", "--validate=false", *flags, stdin=json.dumps(body))

    def dry_run(self, pod: Object, annotations: dict[str, str] | None = None) -> Object:
        """Returns the pod as admission leaves it, with these annotations added. Nothing is created."""
        made(pod := cloned(pod), "metadata", "annotations").update(annotations or {})
        return self.create(pod, "--dry-run=server")

    def patch(self, what: str, change: Object) -> None:
        self.run("patch", "--type=merge", f"--patch={json.dumps(change)}", "--", what)

    def delete(self, *what: str) -> None:
        self.run("delete", "--ignore-not-found", *what)

    def cache(self, name: str) -> CompileCache | None:
        found = self.get("--ignore-not-found", f"{CACHES}/{name}")
        return CompileCache.parse(found) if found else None

    def pods(self, selector: str) -> list[PodObject]:
        return [PodObject.parse(pod) for pod in listed(self.get("pods", f"--selector={selector}"), "items")]

    def injected_pods(self, cache: CompileCache) -> list[Object]:
        found = self.get("pods", f"--selector={names.CACHE}={cache.metadata.name},!{names.NOT_INJECTED}")
        return list(filter(config_of, listed(found, "items")))

    def is_bound(self, claim_name: str) -> bool:
        return Claim.parse(self.get(f"pvc/{claim_name}")).status.phase == "Bound"

    def latest_warning(self, uid: str) -> str:
        """Returns the message of an object's latest Warning. Empty if there is none, or the user may not see it."""
        try:
            found = self.get("events", f"--field-selector=involvedObject.uid={uid},type=Warning")
        except KubectlError:
            return ""
        events = (Event.parse(event) for event in listed(found, "items"))
        return max(events, key=lambda event: event.last_seen, default=Event()).message

    def run(self, verb: str, *arguments: str, stdin: str = "") -> str:
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self.start(verb, *arguments, **pipes) as process:
            try:
                output, errors = process.communicate(stdin.encode())
            finally:
                process.kill()
        if process.returncode:
            raise KubectlError(_cause(errors.decode(errors="replace")))
        return output.decode(errors="replace")

    def start(self, verb: str, *arguments: str, **streams: Any) -> "subprocess.Popen[bytes]":
        try:
            return subprocess.Popen(["kubectl", verb, *self._flags, *arguments], **streams)
        except OSError as error:
            raise KubectlError(f"cannot run kubectl: {error.strerror}; this command needs it on the PATH") from None

    def _object(self, verb: str, *arguments: str, stdin: str = "") -> Object:
        found: Object = json.loads(self.run(verb, "--output=json", *arguments, stdin=stdin) or "{}")
        return found


def _cause(stderr: str) -> str:
    """Returns kubectl's error, without the warnings and retries before it.

    A policy's refusal may have several lines.
    """
    lines = stderr.strip().splitlines() or ["kubectl failed"]
    start = next((number for number, line in enumerate(lines) if line.startswith("Error from server")), -1)
    return " ".join(" ".join(lines[start:]).split())
