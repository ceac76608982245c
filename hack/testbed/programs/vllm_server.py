"""vllm_server.py ARGUMENTS...: runs `vllm ARGUMENTS`, and prints one JSON line about its first completion.

It then serves until SIGTERM, or with ONCE set, ends.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil

# Counters report a hit even while the compiler runs, so this stands in front of it. Its path is part of torch's keys.
COMPILER = Path("/tmp/g++")
COMPILER_SCRIPT = '#!/bin/sh\necho "$*" >>"$BUILD_LOG"\nexec /usr/bin/g++ "$@"\n'


def ask(path, body=None):
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {os.environ.get('VLLM_API_KEY')}"}
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", body and json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=600) as response:
        return json.load(response)


def served_name():
    while server.poll() is None:
        try:
            return ask("/v1/models")["data"][0]["id"]
        except OSError:
            time.sleep(0.2)
    sys.exit(f"vllm ended with status {server.returncode}")


def cpu_seconds():
    """Of vLLM's processes, and of the children that they have waited for."""
    return sum(sum(process.cpu_times()[:4]) for process in psutil.Process().children(recursive=True))


def libraries_built():
    commands = [line.split() for line in Path(build_log.name).read_text().splitlines()]
    outputs = [Path(words[words.index("-o") + 1]) for words in commands if "-o" in words]
    return sorted(output.name for output in outputs if output.suffix == ".so")


parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--port", default=8000)
port = parser.parse_known_args()[0].port
COMPILER.write_text(COMPILER_SCRIPT)
COMPILER.chmod(0o755)

with tempfile.NamedTemporaryFile(dir="/dev/shm") as build_log:
    command = [Path(sys.executable).with_name("vllm"), *sys.argv[1:]]
    variables = os.environ | {"CXX": str(COMPILER), "BUILD_LOG": build_log.name}
    server = subprocess.Popen(command, env=variables, stdout=sys.stderr)
    signal.signal(signal.SIGTERM, lambda *_: server.terminate())
    prompt = {"model": served_name(), "prompt": "The capital of France is", "max_tokens": 8, "temperature": 0}
    ask("/v1/completions", prompt | {"max_tokens": 1})
    first_token_at = time.time()
    [choice] = ask("/v1/completions", prompt | {"logprobs": 0})["choices"]
    output = [choice["text"], choice["logprobs"]["token_logprobs"]]
    said = {
        "cpu_seconds": cpu_seconds(),
        "first_token_at": first_token_at,
        "output": output,
        "built": libraries_built(),
    }
    print(json.dumps(said), flush=True)
    Path(os.environ.get("READY_FILE", os.devnull)).touch()
    if os.environ.get("ONCE"):
        server.terminate()
    server.wait()
