"""Loads and saves as whole commands, beside other ways to move the same tree."""

import compileall
import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.report import interleaved, table
from hack.testbed.cluster import REPOSITORY
from hack.testbed.mount import poor_mount

WORK = Path(os.environ.get("BENCH_DIR", "/var/tmp/compilecache-bench"))
ROOT, SHARED = WORK / "root", WORK / "shared"
OURS = f"{Path(sys.executable).parent}/compilecache"

# b10-transfer insists on /cache/model and /app, so it gets a root of its own with those in it.
B10 = """unshare --mount sh -ec '
  mount -t tmpfs none /mnt && cd /mnt
  for top in usr etc dev proc sys tmp var root home opt {venv}; do [ ! -d /$top ] || mount -m --rbind /$top ./$top; done
  for link in bin lib lib64 sbin; do ln -s usr/$link $link; done
  mount -m --bind {shared} cache/model && mount -m --bind {work}/app app && mount -m --bind {root} cache/root
  export BASETEN_FS_ENABLED=1 MIN_B10FS_SPACE_MB=1000 MAX_CONCURRENT_SAVES=1 TORCHINDUCTOR_CACHE_DIR=/cache/root/all
  export MAX_CACHE_SIZE_MB=20000 MAX_CACHE_SIZE_CAP_MB=20000
  chroot . {python} -c "import b10_transfer as b; assert b.{verb}_compile_cache() == b.OperationStatus.SUCCESS"'"""


def b10(verb):
    venv = Path(sys.prefix).relative_to("/")
    return B10.format(verb=verb, venv=venv, shared=SHARED, work=WORK, root=WORK / "mounted", python=sys.executable)


def commands(shared=SHARED):
    """For each way: how it saves, and how it loads."""
    ours = f"--store {shared} --dir {ROOT}"
    return {
        "compilecache": (f"{OURS} save {ours}", f"{OURS} load {ours}"),
        "tar with zstd": (
            f"tar -C {ROOT} -c . | zstd -q -T0 -o {shared}/all",
            f"mkdir {ROOT} && zstd -dc {shared}/all | tar -C {ROOT} -x",
        ),
        "cp -a": (f"cp -a {ROOT} {shared}/all", f"cp -a {shared}/all {ROOT}"),
        "b10-transfer": (b10("save"), b10("load")),
    }


def timed(command):
    """Returns wall seconds and peak megabytes."""
    os.sync()
    started = time.perf_counter()
    process = subprocess.Popen(
        command, shell=isinstance(command, str), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    errors = process.stderr.read()
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise RuntimeError(f"{command}\n{errors.decode()[-2000:]}")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def corpus(files, size):
    compileall.compile_dir(REPOSITORY / "operator", quiet=1)  # As an install does.
    folder = WORK / f"corpus-{files}"
    if not folder.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, "-m", "benchmarks.corpus", f"{folder}.part", str(files), str(size)], check=True)
        os.rename(f"{folder}.part", folder)
    return folder


def measure(folder):
    sizes = [os.stat(f"{top}/{name}").st_size for top, _, names in os.walk(folder) for name in names if "/." not in top]
    return len(sizes), sum(sizes)


def emptied(*folders):
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["find", folder, "-mindepth", "1", "-delete"], check=True)


def compare(source, rounds, ways):
    found, whole = defaultdict(list), measure(source)
    for _ in range(rounds):
        for name, (save, load) in ways.items():
            root = WORK / "mounted/all" if name == "b10-transfer" else ROOT
            emptied(SHARED, WORK / "app", WORK / "mounted", ROOT)
            ROOT.rmdir()
            source.rename(root)
            try:
                found[name, "save"].append(timed(save))
                found[name, "stored"].append((measure(SHARED)[1] / 1e6, 0))
                if name == "compilecache":
                    found[name, "ten more"].append(save_ten_more(save))
            finally:
                shutil.rmtree(root / ".compilecache", ignore_errors=True)
                root.rename(source)
            found[name, "load"].append(timed(load))
            assert measure(root)[0] >= whole[0], f"{name} lost files"
    emptied(SHARED, WORK / "mounted", ROOT)
    print(f"\n{whole[0]:,} files, {whole[1] / 1e6:,.0f} MB; medians of {rounds}")
    return {
        key: [sorted(column)[len(column) // 2] for column in zip(*runs, strict=True)] for key, runs in found.items()
    }


def save_ten_more(save):
    (new := ROOT / "inductor/new").mkdir()
    for number in range(10):
        (new / f"{number}.py").write_bytes(os.urandom(25_000).hex().encode())
    try:
        return timed(save)
    finally:
        shutil.rmtree(new)


def report(found):
    def row(name):
        cells = [
            (found[name, step][0], f"{found[name, step][0] / found['compilecache', step][0]:.2f}x") for step in steps
        ]
        return name, *cells[0], *cells[1], round(found[name, "stored"][0])

    steps = ("save", "load")
    table(["", "save, s", "of ours", "load, s", "of ours", "stored, MB"], *map(row, dict.fromkeys(n for n, _ in found)))
    save, more, load = (found["compilecache", step] for step in ("save", "ten more", "load"))
    print(f"\nTen new files: {more[0]:.2f} s, {more[0] / save[0]:.2f}x a full save.")
    print(f"Peak MB: {save[1]:.0f} to save, {more[1]:.0f} to save ten more, {load[1]:.0f} to load.")


def small_load():
    def load():
        shutil.rmtree(ROOT, ignore_errors=True)
        return timed([OURS, "load", "--store", SHARED, "--dir", ROOT])[0]

    shutil.rmtree(ROOT, ignore_errors=True)
    shutil.copytree(corpus(20, 1_000_000), ROOT)
    timed([OURS, "save", "--store", SHARED, "--dir", ROOT])
    found = interleaved(31, {"load": load, "bare": lambda: timed([sys.executable, "-c", "pass"])[0]})
    print(f"A load of 20 files: {found['load'] * 1000:.0f} ms, {found['load'] / found['bare']:.1f}x `python -c pass`.")

    def wrapped():
        shutil.rmtree(ROOT)
        return timed([OURS, "run", "--store", SHARED, "--dir", ROOT, "--", sys.executable, "-c", "pass"])[0]

    found = interleaved(31, {"run": wrapped, "bare": lambda: timed([sys.executable, "-c", "pass"])[0]})
    print(f"`run` on the same cache adds {found['run'] - found['bare']:.2f} s to a command.")


def close_race(source, rounds):
    """Against tar it takes more rounds than the slower peers can afford."""
    report(compare(source, rounds, {name: commands()[name] for name in ("compilecache", "tar with zstd")}))


def ordinary():
    report(compare(corpus(10_000, 500_000_000), 3, commands()))
    close_race(corpus(10_000, 500_000_000), 21)
    small_load()


def ten_times():
    report(compare(corpus(100_000, 5_000_000_000), 1, commands()))
    close_race(corpus(100_000, 5_000_000_000), 3)


def slow_store():
    source = corpus(10_000, 500_000_000)
    with poor_mount(SHARED, WORK / "slow", delay=0.002) as slow:
        ways = {name: way for name, way in commands(slow).items() if name in ("compilecache", "tar with zstd")}
        report(compare(source, 5, ways))
        ways["file by file"] = (f"cp -r {ROOT} {slow}/all", f"cp -r {slow}/all {ROOT}")
        report(compare(source, 1, ways))
