"""Runs `compilecache doctor` on a namespace."""

import json
import sys

from hack.testbed.cluster import run


def doctor(space, *arguments, env=()):
    command = [sys.executable, "-m", "compilecache", "doctor", *arguments, "--json", "-n", space.name]
    done = run(*space.cluster.prefix, "env", *env, *command, "--context", space.cluster.context, check=False)
    assert done.stdout, done.stderr
    checks = json.loads(done.stdout)["checks"]
    assert done.returncode == any(check["status"] == "failed" for check in checks)
    return checks


def failures(space, *arguments, **options):
    """Each one's message and remedy, by its name."""
    failed = [check for check in doctor(space, *arguments, **options) if check["status"] == "failed"]
    assert all(check["remedy"] for check in failed), failed
    return {check["name"]: f"{check['message']}. {check['remedy']}" for check in failed}
