"""A cluster as its user sees it: through kubectl, with their credentials and context."""

import json
import subprocess
from argparse import Namespace

from compilecache.support.objects import Object


class KubectlError(Exception):
    pass


class Kubectl:
    def __init__(self, options: Namespace) -> None:
        self._flags = [f"--{name}={value}" for name in ("namespace", "context") if (value := getattr(options, name))]

    def get(self, *what: str) -> Object:
        return self._object("get", *what)

    def create(self, body: Object, *flags: str) -> Object:
        return self._object("create", "--filename=-", "--validate=false", *flags, stdin=json.dumps(body))

    def delete(self, *what: str) -> None:
        self._run("delete", "--ignore-not-found", *what)

    def _object(self, verb: str, *arguments: str, stdin: str = "") -> Object:
        found: Object = json.loads(self._run(verb, "--output=json", *arguments, stdin=stdin) or "{}")
        return found

    def _run(self, verb: str, *arguments: str, stdin: str = "") -> str:
        try:
            done = subprocess.run(
                ["kubectl", verb, *self._flags, *arguments], input=stdin, capture_output=True, text=True
            )
        except OSError as error:
            raise KubectlError(f"cannot run kubectl: {error.strerror}") from None
        if done.returncode:
            raise KubectlError(_cause(done.stderr))
        return done.stdout


def _cause(stderr: str) -> str:
    """Warnings and retries come first. A policy's refusal may have several lines."""
    lines = stderr.strip().splitlines() or ["kubectl failed"]
    start = next((number for number, line in enumerate(lines) if line.startswith("Error from server")), -1)
    return " ".join(" ".join(lines[start:]).split())
