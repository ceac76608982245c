"""tvm-ffi, Numba, Warp and Triton's autotuner, judged by their own counts of builds."""

import pytest

from hack.testbed.space import PROGRAMS
from tests.helpers import cli, contents


@pytest.mark.parametrize(
    ("program", "asked_for", "first", "second"),
    [
        ("tvm_ffi_modules.py", "default", 2, 3),
        ("warp_kernels.py", "default", 2, 3),
        ("numba_function.py", "numba", "int32", "float64"),
        ("triton_autotuning.py", "triton-autotuning", "a", "b"),
    ],
)
def test_what_pods_build_adds_up(machine, program, asked_for, first, second):
    machine.with_arguments_as_requests()
    flags = "--framework", "default", "--framework", asked_for
    assert machine.run(PROGRAMS / program, first, flags=flags) == {"hits": 0, "builds": 1}
    assert machine.run(PROGRAMS / program, second, first, flags=flags) == {"hits": 1, "builds": 1}
    assert machine.run(PROGRAMS / program, first, second, flags=flags) == {"hits": 2, "builds": 0}
    assert not machine.saved


def test_numbas_index_never_meets_another_pods_entries(machine):
    """Each pod calls its own first entry number 1."""
    machine.with_arguments_as_requests()
    program, flags, stores = PROGRAMS / "numba_function.py", ("--framework", "numba"), []
    for kind in ("int32", "float64"):
        machine.store = machine.root.with_name(kind)
        machine.run(program, kind, flags=flags)
        stores.append(machine.store)
    assert cli("sync", *stores).returncode == 0
    assert machine.run(program, "int32", "float64", flags=flags) == {"hits": 1, "builds": 1}


def test_a_numba_gufunc_works_after_two_pods_compiled_it_at_once_in_another_order(machine):
    machine.with_arguments_as_requests()
    program, flags, entries = PROGRAMS / "numba_gufunc.py", ("--framework", "numba"), []
    for store, arguments in (("first", []), ("second", ["other"])):
        machine.store = machine.root.with_name(store)
        machine.run(program, *arguments, flags=flags)
        entries.append(contents(machine.root / "numba"))
    assert cli("sync", machine.store.with_name("first"), machine.store).returncode == 0
    assert machine.run(program, flags=flags) == [3, 3]
    assert contents(machine.root / "numba") in entries


def test_tritons_autotuning_is_off_by_default_since_it_can_fail_a_kernel(machine):
    assert machine.run(PROGRAMS / "triton_autotuning.py", "float16") == {"hits": 0, "builds": 1}
    with pytest.raises(AssertionError, match="not JSON serializable"):
        machine.run(PROGRAMS / "triton_autotuning.py", "float16", TRITON_CACHE_AUTOTUNING="1")
