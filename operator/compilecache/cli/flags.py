"""Every command, and its flags."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct, structs

from compilecache.cli.cluster.helper import address
from compilecache.cli.options import Flag
from compilecache.engine.options import READERS, in_cache_folder, local_path, store_address
from compilecache.store.backends.address import is_built_in, is_registry, open_registry
from compilecache.support.quantities import parse_duration, parse_size

_MOST_REPLICAS = 256


def _any_store(text: str) -> str:
    if address.is_in_a_cluster(text):
        address.parse(text)
    elif is_registry(text):
        open_registry(text)
    else:
        return store_address(text)
    return text


def _backup(text: str) -> str:
    if address.is_in_a_cluster(text) or is_built_in(text):
        raise ValueError("a backup lies in a folder, a bucket or a registry")
    return _any_store(text)


def _count(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= _MOST_REPLICAS):
        raise ValueError(f"{text!r} is not a number from 1 to {_MOST_REPLICAS}")
    return int(text)


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None


def _label(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ValueError(f"{text!r} is not a label; write it like team=search")
    return name, value


def _selector(text: str) -> dict[str, str]:
    return dict(map(_label, text.split(",")))


def _at_least(least: float) -> Callable[[str], float]:
    def duration(text: str) -> float:
        if (seconds := parse_duration(text)) < least:
            raise ValueError(f"give at least {least:g}s")
        return seconds

    return duration


def _required(flag: Flag) -> Flag:
    return structs.replace(flag, required=True)


def _setting(name: str, help: str, metavar: str | None = None, **details: Any) -> Flag:
    """The flag for an option that the Python API has too."""
    return Flag(name, help, READERS[name.removeprefix("--").replace("-", "_")], metavar, **details)


STORE = _setting("--store", "a folder, or s3://, gs:// or az://", "STORE", default=lambda: in_cache_folder("store"))
DIR = _setting(
    "--dir", "the cache root, with a subfolder per framework", "DIR", default=lambda: in_cache_folder("root")
)
JSON = Flag("--json", "print the result as one JSON object")
DRY_RUN = Flag("--dry-run", "say what would be done, and do nothing")
ONLY = Flag("--key", "only this key: its id, or the name that it was given", str, "KEY", from_variable=False)
WORKLOAD = Flag("--workload", "only the keys of this one, as `ls` names it", str, "NAME", from_variable=False)
INHERITANCE = (
    _setting("--no-inherit", "on a miss, take nothing from the nearest key"),
    _setting(
        "--inherit-graphs", "on a miss, take Inductor's graphs too: wrong results if a custom operator has changed"
    ),
)
EXCLUDE = _setting("--exclude", "never save these, such as '*.log'", "PATTERN", many=True)
TRUSTED = _setting("--trusted-key", "accept only layers signed with this public key or file", "KEY", many=True)
SIGNING = (_setting("--signing-key", "sign with this Ed25519 private key, and trust it", "FILE"), TRUSTED)
RETENTION = (
    _setting("--max-size", "drop the least recently used keys until the store fits", "SIZE"),
    _setting("--max-age", "drop keys that have not been used for this long", "TIME"),
)
CACHE = (
    _setting(
        "--key", "a name for the workload, so that others keep their own cache", "NAME", default=lambda: "default"
    ),
    _setting("--read-only", "never write to the store"),
    _setting("--size-cap", "refuse a cache that unpacks to more than this (20Gi)", "SIZE"),
    _setting("--timeout", "give up after this long (2m to load, 10m to save)", "TIME"),
    *SIGNING,
)
LIFE_CYCLE = (STORE, DIR, *CACHE, *INHERITANCE, EXCLUDE, *RETENTION)
ONE_STEP = (_required(STORE), _required(DIR), *CACHE, JSON)
REPLACE = Flag("--replace", "on a hit, swap out all that --dir holds", from_variable=False)
RUN = (
    _setting("--ignore", "a factor that cannot change what is compiled, such as arg:--run-name", "FACTOR", many=True),
    _setting("--framework", "cache only these; `default` stands for the usual ones", "NAME", many=True),
    Flag("--bytecode", "also keep Python's bytecode, for an image that ships none"),
    Flag("--replicas", "rehearse a scale-out with this many copies", _count, "N"),
    Flag("--log-dir", "a folder for their output and a summary", local_path, "DIR"),
    Flag(
        "--follow", "show their output too, or the lines that match", _pattern, "PATTERN", bare="", from_variable=False
    ),
    Flag("--same-user", "as root: cache although the command seems to change to another user"),
    DRY_RUN,
    Flag("command", "what to run; put -- before it", str, "COMMAND", many=True),
)
SYNC = (
    Flag("source", "a folder, a bucket, cc://NAMESPACE/NAME, or oci://HOST/REPOSITORY:TAG", _any_store, "SOURCE"),
    Flag("target", "another", _any_store, "TARGET"),
    Flag("--max-size", "refuse if more than this would be copied", parse_size, "SIZE"),
    Flag("--verify", "also read what the target has already, and replace what is damaged"),
    Flag("--move", "delete from the source what has been verified in the target", from_variable=False),
    Flag("--delete", "delete from the target what the source does not have", from_variable=False),
)
FILE = Flag("--file", "YAML or JSON manifests, or - for stdin", str, "FILE", required=True, many=True, short="-f")
INJECT = (
    FILE,
    Flag("--image", "the agent's image", str, "IMAGE", lambda: "compilecache-agent"),
    Flag("--diff", "name the key factors in which each workload differs from the first", from_variable=False),
    Flag("--json", "print JSON"),
)
CONTEXT = Flag("--context", "as for kubectl", str, "NAME")
CLUSTER = (Flag("--namespace", "as for kubectl", str, "NAME", short="-n"), CONTEXT)
EVERYWHERE = Flag(
    "--all-namespaces", "every one that you may read", short="-A", from_variable=False, instead_of="--namespace"
)
EXPLAIN = (Flag("pod", "its name, or a workload as KIND/NAME", str, "POD"), *CLUSTER)
SERVICE_ACCOUNT = Flag("--service-account", "that of your models, for workload identity", str, "NAME")
LABEL = Flag(
    "--label", "one that your models' pods have, such as azure.workload.identity/use=true", _label, "K=V", many=True
)
DOCTOR = (
    Flag("cache", "a CompileCache; without it, each one in the namespace", str, "CACHE", bare=""),
    *CLUSTER,
    EVERYWHERE,
    structs.replace(SERVICE_ACCOUNT, default=lambda: "default"),
    LABEL,
    Flag("--wait", "for each pod that it starts", parse_duration, "TIME", lambda: "3m"),
    JSON,
)
HELPER = (
    SERVICE_ACCOUNT,
    LABEL,
    Flag("--uid", "that of your models, if none of them is running", address.user_id, "N"),
)
STORE_OR_CACHE = (
    STORE,
    Flag("--cache", "a CompileCache, reached through a pod", str, "NAME", from_variable=False, instead_of="--store"),
    *(structs.replace(flag, only_with="--cache") for flag in (*CLUSTER, *HELPER)),
)
ALL_CACHES = (
    Flag("--namespace", "only this one", str, "NAME", short="-n", from_variable=False),
    CONTEXT,
    *HELPER,
    JSON,
)
BACKUP = (
    Flag("target", "a folder, a bucket, or oci://HOST/REPOSITORY:TAG", _backup, "TARGET"),
    Flag("--delete", "delete from the backup the keys and CompileCaches that have gone", from_variable=False),
)
WARM = (
    FILE,
    *CLUSTER,
    Flag("--exec", "a shell command to run in the model's container once it is Ready", str, "COMMAND"),
    Flag("--node-selector", "warm once for each of these", _selector, "K=V[,K=V]", many=True, from_variable=False),
    structs.replace(LABEL, help="one for the pod to have although a selector uses it, as for a NetworkPolicy"),
    Flag("--timeout", "for each warm-up", _at_least(1), "TIME", lambda: "1h", from_variable=False),
    Flag(
        "--orphan-timeout",
        "how long the pod outlives this command if that is killed",
        _at_least(15),
        "TIME",
        lambda: "2m",
    ),
    DRY_RUN,
    JSON,
)


class Command(Struct, frozen=True):
    """A command. Its module in commands/, and the function there, have its name."""

    summary: str
    flags: tuple[Flag, ...]
    examples: tuple[str, ...]


COMMANDS = {
    "run": Command(
        "Load, run a command, and save.",
        (*LIFE_CYCLE, *RUN),
        ("-- python serve.py", "--store s3://caches/llama --replicas 4 --follow ERROR -- python serve.py"),
    ),
    "load": Command(
        "Restore a cache from the store.",
        (*ONE_STEP, *INHERITANCE, REPLACE, DRY_RUN),
        ("--store /shared/caches --dir /tmp/cache --key llama",),
    ),
    "save": Command(
        "Add what the store lacks.",
        (*ONE_STEP, EXCLUDE, *RETENTION),
        ("--store /shared/caches --dir /tmp/cache --key llama --signing-key key.pem",),
    ),
    "ls": Command(
        "List a store's keys.",
        (*STORE_OR_CACHE, ONLY, WORKLOAD, JSON),
        ("--cache llama -n serving", "--store s3://caches/llama"),
    ),
    "verify": Command(
        "Read every layer, and name those that would not load.",
        (*STORE_OR_CACHE, ONLY, WORKLOAD, *SIGNING, JSON),
        ("--store /shared/caches --key llama",),
    ),
    "prune": Command(
        "Compact a store, and apply retention.",
        (STORE, *RETENTION, *SIGNING, DRY_RUN, JSON),
        ("--store /shared/caches --max-size 100Gi --max-age 30d",),
    ),
    "purge": Command(
        "Delete one key from a store, or all of them.",
        (*STORE_OR_CACHE, structs.replace(ONLY, from_variable=True), WORKLOAD, DRY_RUN, JSON),
        ("--cache llama -n serving --workload llama-8b", "--store /shared/caches --key llama --dry-run"),
    ),
    "clear": Command("Empty a local cache root.", (DIR, DRY_RUN, JSON), ("--dir /tmp/cache",)),
    "sync": Command(
        "Copy what one store has and another lacks.",
        (*SYNC, ONLY, WORKLOAD, TRUSTED, CONTEXT, *HELPER, DRY_RUN, JSON),
        (
            "cc://staging/llama 'cc://serving/llama?context=production'",
            "/shared/caches 's3://caches/llama?endpoint=https://s3.example.com' --max-size 10GB",
        ),
    ),
    "backup": Command(
        "Copy the store of every CompileCache that you may reach.",
        (*BACKUP, *ALL_CACHES),
        ("s3://backups/compilecache --delete", "oci://registry.example.com/backups/compilecache:monday -n serving"),
    ),
    "restore": Command(
        "Bring a backup into a cluster's CompileCaches.",
        (Flag("source", "what `backup` wrote to", _backup, "SOURCE"), *ALL_CACHES),
        ("s3://backups/compilecache --context new-cluster",),
    ),
    "inject": Command(
        "Show the pods that workloads would get, without a cluster.",
        INJECT,
        ("-f cache.yaml -f deployment.yaml", "-f cache.yaml -f before.yaml -f after.yaml --diff"),
    ),
    "warm": Command(
        "Compile ahead of a rollout, in one pod for each annotated workload.",
        WARM,
        (
            "-f deployment.yaml -n serving",
            "-f - --node-selector gpu=h100 --node-selector gpu=b200 --exec ./requests.sh",
        ),
    ),
    "status": Command(
        "Show what each cache has saved, and the accelerator workloads that have none.",
        (*CLUSTER, EVERYWHERE, JSON),
        ("-A", "-n serving --json"),
    ),
    "explain": Command(
        "Tell what the cache did for a pod or a workload, or why it did nothing.",
        EXPLAIN,
        ("llama-5d9c-x7k2p -n serving", "deployment/llama -n serving"),
    ),
    "doctor": Command(
        "Check that the install or a CompileCache works on this cluster, with pods of its own.",
        DOCTOR,
        ("-A", "llama -n serving --service-account models --json"),
    ),
}
