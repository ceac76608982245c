"""What counts as the code on a volume."""

import os
import threading
from pathlib import Path

import pytest

from compilecache.agent.observing.observer import Observer
from compilecache.keys.code import CodeReader
from compilecache.keys.key import PENDING, UNKNOWN
from compilecache.protocol.pod_config import Observed, ObservedVolume, PodConfig
from compilecache.support.clock import Clock
from tests.helpers import write

VOLUME = {
    "train.py": "1",
    "params.yaml": "1",
    "launch": "#!/bin/sh 1",
    "conf/model/base.yaml": "1",
    "my-lib/ops/gate.py": "1",
    "releases/1/model.py": "1",
    "releases/2/model.py": "2",
    "current": Path("releases/1"),
    "absolute": Path("/app/releases/1"),
    "hub/blobs/4f2a": "1",
    "hub/snapshots/a/modeling.py": Path("../../blobs/4f2a"),
    "out/checkpoint-100/remote.py": "1",
    "out/checkpoint-100/model.safetensors": "1",
    "out/latest": Path("checkpoint-100"),
    "csrc/gate.cu": "1",
    "lib/libgate.so.1.2": "1",
    ".venv/lib/python3.12/site-packages/torch-2.dist-info/RECORD": "1",
    ".venv/lib/python3.12/site-packages/torch/ops.py": "1",
}


@pytest.fixture
def volume(tmp_path):
    write(tmp_path / "volume", VOLUME)
    (tmp_path / "volume/launch").chmod(0o755)
    return tmp_path / "volume"


def read(folder, known_as="/app"):
    code = CodeReader(str(folder), known_as, ["/app/own-cache"], is_a_volume=True).read(600, may_skip_private=False)
    return code.sources, code.packages


def edit(folder, files):
    """Each file keeps its time."""
    for name, content in files.items():
        path = folder / name
        times = (path.lstat().st_mtime_ns,) * 2 if os.path.lexists(path) else (0, 0)
        if path.is_symlink() or content is None:
            path.unlink()
        if content is not None:
            write(folder, {name: content})
            os.utime(path, ns=times, follow_symlinks=False)


@pytest.mark.parametrize(
    "change",
    [
        *({name: "2"} for name in ("train.py", "params.yaml", "conf/model/base.yaml", "my-lib/ops/gate.py")),
        *({name: "2"} for name in ("hub/blobs/4f2a", "out/checkpoint-100/remote.py", "new.py", "odd\udcff.py")),
        {"launch": "#!/bin/sh 2"},
        {"train.py": None},
        {"current": Path("releases/2")},
        {"absolute": Path("/app/releases/2")},
        {"other": Path("/another-volume/v2")},
        {"releases/1/model.py": "2", "releases/2/model.py": "1"},
    ],
    ids=lambda change: ascii(next(iter(change))),
)
def test_an_edit_changes_the_sources_even_at_the_same_size_and_time(volume, change):
    sources, packages = read(volume)
    edit(volume, change)
    assert (read(volume)[0] != sources, read(volume)[1]) == (True, packages)


@pytest.mark.parametrize(
    "name", ["csrc/gate.cu", "lib/libgate.so.1.2", ".venv/lib/python3.12/site-packages/torch/ops.py"]
)
def test_native_code_and_installed_packages_count_apart(volume, name):
    sources, packages = read(volume)
    edit(volume, {name: "2"})
    assert (read(volume)[0], read(volume)[1] != packages) == (sources, True)


@pytest.mark.parametrize(
    "change",
    [
        {"train.log": "1", "results.json": "1", "model.pth": "1", "checkpoint": "1", "data/1.jpg": "1"},
        {"out/checkpoint-200/remote.py": "1", "out/latest": Path("checkpoint-200")},
        {"new/global_step5/zero_to_fp32.py": "1", "new/checkpoint-5/gate.py": "1"},
        {"runs/2026-12-31_10-00/train.py": "1", "runs/20261231-1100/src/gate.py": "1"},
        {"other/checkpoint-5/remote.py": "1", "other/final/remote.py": "1", "other/final/model.safetensors": "1"},
        {"outputs/monday/.hydra/config.yaml": "1", "lightning_logs/version_0/hparams.yaml": "1"},
        {"wandb/run-1/files/code/train.py": "2", "wandb/latest-run": Path("run-1")},
        {"__pycache__/train.cpython-312.pyc": "1", ".git/hooks/check.sh": "1"},
        {"own-cache/ab/kernel.py": "1", ".cache/flashinfer/a/kernel.so": "1", "torchinductor_root/ab/kernel.py": "1"},
        {"hub/blobs/9c1d": "1", "hub/snapshots/a/model.safetensors": Path("../../blobs/9c1d")},
    ],
    ids=lambda change: next(iter(change)),
)
def test_data_checkpoints_logs_and_caches_change_nothing(volume, change):
    before = read(volume)
    edit(volume, change)
    assert read(volume) == before


def test_dated_releases_count_by_the_one_that_a_link_chooses_and_by_the_latest(tmp_path):
    def release(day, text):
        newest = max((path.stat().st_ctime_ns for path in tmp_path.glob("releases/*/*")), default=0)
        write(tmp_path, {(name := f"releases/2026120{day}/model.py"): text})
        while (tmp_path / name).stat().st_ctime_ns <= newest:  # A file's times move in steps.
            os.utime(tmp_path / name)
        return read(tmp_path)

    hashes = [release(1, "1"), release(2, "2"), release(3, "1")]
    for day in (1, 2):
        edit(tmp_path, {"current": Path(f"releases/2026120{day}")})
        hashes.append(read(tmp_path))
    assert len(set(hashes)) == 5


def test_saved_models_count_one_by_one_once_their_modules_differ(tmp_path):
    write(tmp_path, {f"{model}/{name}": "1" for model in "abc" for name in ("remote.py", "model.safetensors")})
    hashes = {read(tmp_path)}
    for model in "abc":
        edit(tmp_path, {f"{model}/remote.py": "2"})
        hashes.add(read(tmp_path))
    assert len(hashes) == 4


def test_a_copy_has_the_same_hash_and_a_volume_of_data_has_none(volume, tmp_path):
    write(tmp_path / "copy", dict(reversed(VOLUME.items())))
    (tmp_path / "copy/launch").chmod(0o755)
    write(tmp_path / "weights", {"llama/config.json": "{}", "llama/model.safetensors": "1"})
    assert (read(tmp_path / "copy"), read(tmp_path / "weights")) == (read(volume), ("", ""))


def test_a_mount_of_one_file_is_judged_by_the_name_that_the_model_knows(volume):
    blob = volume / "hub/blobs/4f2a"
    assert (any(read(blob, "/app/model.py")), any(read(blob, "/app/model.bin"))) == (True, False)


def test_no_link_is_followed_out_of_a_volume_and_no_pipe_is_opened(volume, tmp_path):
    write(volume, {"stolen.py": tmp_path / "secret"})
    os.mkfifo(volume / "pipe.py")
    hashes = set()
    for secret in "12":
        (tmp_path / "secret").write_text(secret)
        hashes.add(read(volume))
    assert len(hashes) == 1


def test_a_reader_that_remembers_still_sees_an_edit_at_the_same_size_and_time(volume, monkeypatch):
    monkeypatch.setattr("compilecache.keys.code._SETTLED_AFTER", -1e12)
    reader = CodeReader(str(volume), "/app", is_a_volume=True)
    before, changed_at = reader.read(600, may_skip_private=False), (volume / "train.py").stat().st_ctime_ns
    while (volume / "train.py").stat().st_ctime_ns == changed_at:  # A file's times move in steps.
        edit(volume, {"train.py": "2"})
    assert reader.read(600, may_skip_private=False).sources != before.sources


def observer(*folders, scripts=()):
    code = tuple(ObservedVolume(f"code:/{folder.name}", str(folder)) for folder in folders)
    return Observer(
        PodConfig(container="model", factors={}, observed=Observed(code=code, scripts=scripts), any_uid=True), Clock()
    )


def test_a_volume_that_hangs_is_pending_and_goes_on_being_read(volume, tmp_path, monkeypatch):
    answers, scandir = threading.Event(), os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: answers.wait() and scandir(path))
    slow = observer(volume)
    assert set(slow.look(0, 0.01).factors.values()) == {PENDING}
    answers.set()
    assert slow.look(0, 600).factors == dict(
        zip(("code:/volume", "packages:/volume"), read(volume, "/volume"), strict=True)
    )


def test_a_volume_that_cannot_be_read_is_unknown_with_the_cause(volume, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(os, "scandir", refuse)
    look = observer(volume).look(0, 600)
    assert (set(look.factors.values()), look.causes) == (
        {UNKNOWN},
        {"code:/volume": "it cannot be read: Permission denied"},
    )


def test_a_script_that_installs_counts_only_if_the_command_names_it(volume):
    write(volume, {"bin/start.sh": "pip install -U ops", "bin/serve.sh": "python serve.py"})
    causes = [observer(volume, scripts=[name]).look(0, 600).causes for name in ("start.sh", "serve.sh")]
    assert causes == [{"packages:/volume": "start.sh installs or clones code"}, {}]


def test_the_loader_leaves_a_fuse_mount_to_the_sidecar(volume, monkeypatch):
    monkeypatch.setattr("compilecache.agent.observing.observer.mounts", lambda: {f"{volume}/a": "fuse.s3fs"})
    assert set(observer(volume).look(0, 600, reads_fuse=False).factors.values()) == {PENDING}
    assert PENDING not in observer(volume).look(0, 600).factors.values()


def test_a_mounted_folder_that_is_swapped_for_another_counts_as_changed(volume, monkeypatch):
    mounted = ["/current"]
    monkeypatch.setattr("compilecache.agent.observing.observer.mounted_from", lambda _: list(mounted))
    watching = observer(volume)
    before = watching.look(0, 600).factors
    mounted[0] = "/current//deleted"
    assert watching.look(Clock().monotonic(), 600).factors["code:/volume"] != before["code:/volume"]
