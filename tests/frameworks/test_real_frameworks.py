"""Real compilers, judged by their own counts of hits and builds."""

import json
import subprocess
import sys

import pytest

from compilecache.support.disk import keeps_access_times
from hack.testbed.space import PROGRAMS
from tests.helpers import contents, stored_content


def built(call):
    assert call["equals_eager"]
    return call["kernels_built"], call["headers_built"]


def test_inductor_saved_at_any_moment_of_a_compile(machine):
    moments, finished = machine.compile_while_saving(PROGRAMS / "model.py", 16)
    machine.assert_every_moment_is_whole(moments, finished)
    machine.resume_from(moments[-2])
    assert machine.run(PROGRAMS / "model.py", 16)["equals_eager"]

    warm = machine.run(PROGRAMS / "model.py", 16)
    assert (built(warm), warm["graph_hits"], machine.saved) == ((0, 0), 1, False)


def test_inductor_with_distilgpt2(machine):
    cold, warm = (machine.run(PROGRAMS / "model.py", 16, MODEL="distilbert/distilgpt2") for _ in range(2))
    assert min(built(cold)) > 0
    assert (built(warm), warm["graph_hits"] > 0, machine.saved) == ((0, 0), True, False)


def test_the_values_that_torch_writes_into_its_graphs_are_not_stored_and_it_still_hits(machine):
    machine.without_vector_instructions()
    planted = {"TRITON_AWS_KEY": "sEkReT", "DYNAMO_PASSWORD": "'\n\nimport torch\n\u00e9sEkReT"}
    planted["TORCH_TRACE"] = str(machine.temp)  # Without it, torch 2.16 writes none.
    assert machine.run(PROGRAMS / "dynamic_step.py", **planted) == {"gradient": 30, "hits": 0}
    assert any(b"sEkReT" in content for content in contents(machine.root).values())
    assert b"sEkReT" not in stored_content(machine.store)
    assert (machine.run(PROGRAMS / "dynamic_step.py", **planted), machine.saved) == ({"gradient": 30, "hits": 1}, False)


def test_a_header_that_the_machine_had_already_is_saved_too(machine):
    if not keeps_access_times(bytes(machine.temp)):
        pytest.skip("this disk shows no reads")
    machine.without_vector_instructions()
    subprocess.run([sys.executable, PROGRAMS / "model.py", "4"], env=machine.env, check=True)
    assert built(machine.run(PROGRAMS / "model.py", 4, same_disk=True))[1] == 0
    assert built(machine.run(PROGRAMS / "model.py", 4)) == (0, 0)


@pytest.mark.parametrize("program", ["triton_kernels.py", "jax_function.py"])
def test_kernels_add_up_over_pods(machine, program):
    machine.with_arguments_as_requests()
    assert machine.run(PROGRAMS / program, 64, 128) == {"hits": 0, "builds": 2}
    assert machine.run(PROGRAMS / program, 128, 256) == {"hits": 1, "builds": 1}
    assert machine.run(PROGRAMS / program, 64, 128, 256) == {"hits": 3, "builds": 0}
    assert not machine.saved


@pytest.mark.parametrize("program", ["triton_kernels.py", "jax_function.py"])
def test_kernels_saved_at_any_moment_of_a_compile(machine, program):
    sizes = [2**power for power in range(2, 11)]
    moments, finished = machine.compile_while_saving(PROGRAMS / program, *sizes)
    machine.assert_every_moment_is_whole(moments, finished)
    machine.resume_from(moments[1])
    counts = machine.run(PROGRAMS / program, *sizes)
    assert min(counts.values()) > 0
    assert sum(counts.values()) == len(sizes)


def test_ninja_rebuilds_nothing_of_a_restored_extension(machine, tmp_path):
    (source := tmp_path / "answer.cpp").write_text('extern "C" int answer() { return 42; }')
    moments, _ = machine.compile_while_saving(PROGRAMS / "extension.py", source)
    [only] = moments  # Nothing was saved until the build had ended.
    machine.resume_from(only)
    assert machine.run(PROGRAMS / "extension.py", source) == {"builds": 0}
    assert not machine.saved
    source.write_text('extern "C" int answer() { return 6 * 7; }')
    assert machine.run(PROGRAMS / "extension.py", source) == {"builds": 2}
    assert machine.run(PROGRAMS / "extension.py", source) == {"builds": 0}


@pytest.mark.parametrize(
    ("first", "program", "count"),
    [("import torch", "model.py", "headers_built"), ("import jax; jax.jit(abs)(1)", "jax_function.py", "builds")],
)
def test_the_python_api_works_after_the_framework_was_imported(machine, first, program, count):
    machine.without_vector_instructions()
    block = f"with compilecache.compile_cache(store='store', dir='root'): runpy.run_path('{PROGRAMS / program}')"
    cold, warm = (json.loads(machine.python(f"{first}\nimport compilecache, runpy\n{block}", "4")) for _ in range(2))
    assert (cold[count] > 0, warm[count], warm.get("kernels_built", 0)) == (True, 0, 0)


def test_the_python_api_moves_inductor_even_late(machine):
    code = """
import compilecache, torch._inductor.compile_fx
from torch._inductor.codecache import cache_dir
cache_dir()
print(compilecache.load_compile_cache(store="store", dir="root").reason, cache_dir())"""
    assert machine.python(code).split() == [f"{machine.root}/inductor"]


def test_a_jax_folder_that_is_set_in_code_stays_and_is_named(machine):
    code = """
import jax, compilecache
def report(result): print(result.reason or "-", jax.config.jax_compilation_cache_dir.rpartition("/")[2])
jax.config.update("jax_compilation_cache_dir", "before")
report(compilecache.load_compile_cache(store="store", dir="root"))
jax.config.update("jax_compilation_cache_dir", None)
report(compilecache.load_compile_cache(store="store", dir="root"))
report(compilecache.save_compile_cache())
jax.config.update("jax_compilation_cache_dir", "after")
report(compilecache.save_compile_cache())"""
    assert machine.python(code).splitlines() == [
        "VariableAlreadySet before",
        "- jax",
        "- jax",
        "VariableAlreadySet after",
    ]
