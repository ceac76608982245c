"""The Python API, in processes of its own since it changes theirs. tests/frameworks has it with torch and JAX."""

import subprocess
import sys

import pytest

from compilecache.engine.options import READERS
from compilecache.local.library import Options

START = """
import os, pathlib, sys
from compilecache import *
def build(name):
    pathlib.Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]).mkdir(exist_ok=True)
    pathlib.Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], name).write_text("kernel")
"""


@pytest.fixture
def printed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return lambda code: subprocess.check_output([sys.executable, "-c", START + code], text=True, cwd=tmp_path).split()


def test_load_save_and_clear_need_no_options_and_no_torch(printed):
    code = """
print(load_compile_cache().status); build("a"); print(save_compile_cache().files, clear_local_cache().files)
print(isinstance(loaded := load_compile_cache(), Result), loaded.files, "torch" in sys.modules)"""
    assert printed(code) == ["miss", "1", "1", "True", "1", "False"]


def test_a_save_goes_where_the_load_came_from(printed, tmp_path):
    printed("load_compile_cache(store=pathlib.Path('s'), dir='d'); build('a'); os.chdir('/'); save_compile_cache()")
    assert (len(list(tmp_path.glob("s/keys/*/*.layer"))), (tmp_path / "compilecache").exists()) == (1, False)


def test_the_context_manager_saves_unless_its_block_fails(printed):
    code = """
with compile_cache() as cache: build("a")
print(cache.loaded.status, cache.saved.status)
try:
    with compile_cache() as cache: build("b"); 1 / 0
except ZeroDivisionError: print(cache.saved)
try:
    with compile_cache(): sys.exit(0)
finally: print(save_compile_cache().status)"""
    assert printed(code) == ["miss", "saved", "None", "skipped"]


@pytest.mark.parametrize(
    "options", ["store='/dev/null'", "dir='/dev/null'", "size_cap='lots'", "store='ftp://x'", "stor='x'", "exclude=5"]
)
def test_trouble_is_a_result_and_not_an_exception(printed, options):
    assert printed(f"print(load_compile_cache({options}).status, save_compile_cache().status)") == ["error", "error"]


@pytest.mark.skipif(sys.platform != "linux", reason="it takes Linux's leases")
def test_a_file_that_is_still_open_waits_for_a_later_save(printed):
    code = """
load_compile_cache(dir="d"); file = open("d/growing", "wb", buffering=0); file.write(b"half")
print(save_compile_cache().unfinished); file.close(); print(save_compile_cache().files)"""
    assert printed(code) == ["1", "1"]


def test_what_cannot_be_cached_is_named(printed):
    assert printed("os.environ['TRITON_CACHE_DIR'] = 'own'; print(load_compile_cache().reason)") == [
        "VariableAlreadySet"
    ]
    assert printed("sys.modules['flashinfer'] = os; print(load_compile_cache().reason)") == ["ImportedFirst"]
    assert printed(
        "load_compile_cache(); print(load_compile_cache(dir='d').reason or os.environ['TRITON_CACHE_DIR'][-8:])"
    ) == ["d/triton"]


def test_a_save_names_a_cache_that_was_moved_after_the_load(printed):
    code = "load_compile_cache(); os.environ['TRITON_CACHE_DIR'] = 'own'; print(save_compile_cache().reason)"
    assert printed(code) == ["VariableAlreadySet"]


def test_the_typed_options_are_the_settings():
    assert Options.__annotations__.keys() == READERS.keys()
