"""A cache never changes a result: through ours, a new release computes what it would on an empty one."""

import os
import shutil

import pytest

from hack.testbed.space import PROGRAMS

RELEASES = PROGRAMS / "releases.py"
IN_GRAPHS = {"decomposition", "setting", "backward_formula", "schema", "lowering"}


def test_a_new_release_computes_what_it_would_on_an_empty_cache(machine):
    machine.without_vector_instructions()
    old = machine.run(RELEASES, "1", flags=["--key=old"])
    # Both on the disk that the old release has used, and with all that it has stored.
    through_ours = machine.run(RELEASES, "2", flags=["--key=new", "--read-only"], same_disk=True)
    with_graphs = machine.run(RELEASES, "2", flags=["--key=new", "--read-only", "--inherit-graphs"])
    shutil.rmtree(machine.store)
    on_an_empty_one = machine.run(RELEASES, "2")

    assert through_ours == on_an_empty_one
    assert [part for part in old if old[part] == on_an_empty_one[part]] == []
    # The risk is real, and this test would see it. A newer torch may close some of the holes.
    wrong = {part for part in old if with_graphs[part] != on_an_empty_one[part]}
    assert wrong
    assert wrong <= IN_GRAPHS


@pytest.mark.parametrize("factor", ["image", "env:BASE", "name", "arg:--base"])
def test_a_triton_kernel_is_built_anew_where_a_global_may_have_changed(machine, factor):
    program = PROGRAMS / "triton_global.py"
    assert machine.run_as_pod({factor: "1"}, program, BASE="e") == {"base_two": False}
    assert machine.run_as_pod({factor: "2"}, program, BASE="2") == {"base_two": True}


def test_in_a_checked_engine_a_changed_flag_builds_no_triton_kernel(machine):
    program = PROGRAMS / "triton_kernels.py"
    machine.is_checked_engine = True
    assert machine.run_as_pod({"arg:--x": "1"}, program, "64") == {"hits": 0, "builds": 1}
    assert machine.run_as_pod({"arg:--x": "2"}, program, "64") == {"hits": 1, "builds": 0}


def test_a_triton_kernel_that_reads_its_rank_through_a_global_gets_its_own_constant(machine):
    ranks = [({"rank": f"index={number}"}, base) for number, base in enumerate("e2")] * 2
    found = [machine.run_as_pod(factors, PROGRAMS / "triton_global.py", BASE=base) for factors, base in ranks]
    assert [result["base_two"] for result in found] == [False, True, False, True]


def test_under_one_key_gradients_and_kernels_follow_an_edit_a_flag_and_a_rollback(machine, tmp_path):
    def train(gain, *arguments, **options):
        (tmp_path / "formula.py").write_text(f"GAIN = {gain}")
        os.utime(tmp_path / "formula.py", (1, 1))
        result = machine.run(program, *arguments, PYTHONDONTWRITEBYTECODE="1", **options)
        return result["gradient"], result["constant"], result["hits"]

    machine.without_vector_instructions()
    program = shutil.copy(PROGRAMS / "trainer.py", tmp_path)
    assert train(2.0) == (2, 2, 0)
    assert train(7.0, same_disk=True) == (7, 7, 0)
    assert train(2.0, "--gain=3") == (6, 6, 0)
    assert train(2.0, same_disk=True) == (2, 2, 2)


@pytest.mark.parametrize("ending", [".cubin", "softmax.json"])
@pytest.mark.parametrize("kept", [0, 0.9])
def test_a_torn_triton_kernel_neither_replaces_a_good_one_nor_is_saved(machine, fleet, ending, kept):
    program = PROGRAMS / "triton_kernels.py"
    machine.env["COMPILECACHE_IGNORE"] = "*"  # So that `run` would read what a bare save stores.
    machine.run(program, 64)
    [file] = (path for path in machine.root.glob(f"triton/*/*{ending}") if "__grp__" not in path.name)
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    assert machine.save()["files"] == 0
    machine.store, first_store = fleet.store, machine.store
    assert machine.save().items() >= {"files": 0, "unfinished": 1}.items()
    machine.store = first_store
    assert machine.run(program, 64) == {"hits": 1, "builds": 0}


def test_jax_with_a_size_cap_still_stores_after_a_save_between_an_entry_and_its_time(machine):
    program, capped = PROGRAMS / "jax_function.py", {"JAX_COMPILATION_CACHE_MAX_SIZE": "100000000"}
    machine.run(program, 64, 128, flags=["--read-only"], **capped)
    min(machine.root.glob("jax/*-atime")).unlink()
    assert machine.save().items() >= {"files": 2, "unfinished": 1}.items()
    assert machine.run(program, 64, 128, 256, **capped) == {"hits": 1, "builds": 2}
    assert machine.run(program, 64, 128, 256, **capped) == {"hits": 3, "builds": 0}
