"""Runs the command line on a namespace, as its user would."""

import json
import subprocess
import sys

from hack.testbed.cluster import run


def command(space, name, *arguments):
    place = () if name in ("sync", "backup", "restore") else ("-n", space.name)
    own = (sys.executable, "-m", "compilecache", name, *arguments, *place, "--context", space.cluster.context)
    return [*space.cluster.prefix, *own]


def said(space, *arguments, stdin=""):
    return run(*command(space, *arguments), stdin=stdin, check=False)


def result(space, *arguments, stdin=""):
    done = said(space, *arguments, "--json", stdin=stdin)
    assert done.stdout, done.stderr
    return json.loads(done.stdout) | {"exit": done.returncode, "stderr": done.stderr}


def warm(space, *objects, flags=()):
    """Returns each warm-up's outcome."""
    answer = result(space, "warm", "-f", "-", *flags, stdin="\n".join(map(json.dumps, objects)))
    outcomes = answer["warm_ups"]
    assert answer["exit"] == any(outcome["status"] in ("failed", "refused") for outcome in outcomes)
    return outcomes


def start_warming(space, manifest, *flags):
    """Returns the process, and the id of the command's own, which the local cluster runs as a child."""
    words = command(space, "warm", "-f", "-", *flags)
    words[len(space.cluster.prefix) : len(space.cluster.prefix)] = ["sh", "-c", 'echo $$; exec "$@"', "-"]
    process = subprocess.Popen(list(map(str, words)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with process.stdin:
        json.dump(manifest, process.stdin)
    return process, process.stdout.readline().strip()
