"""The values that torch writes into its graphs stay out of the store, also those that an earlier release let in."""

import pickle
from unittest import mock

import pytest

from compilecache.frameworks.redaction import Redactor
from compilecache.frameworks.units import Entry
from compilecache.keys.key import Key
from compilecache.store.layer.format import PIECE_SIZE
from compilecache.store.upkeep.compaction import MAX_LAYERS
from tests.helpers import KEY, kernels, stored_content

GRAPH = "inductor/fxgraph/ab/fabc/entry"
SECRET = b"sEkReT"


def script(value="sEkReT"):
    return f"\nimport os\nos.environ['MY_TRITON_KEY'] = '{value}'\nos.environ['TORCH_B'] = 'sEkReT'\nimport torch\n" * 4


def graph(padding=0, sizes="", **value):
    return pickle.dumps([bytes(padding), sizes + script(**value), "the code"])


@pytest.mark.parametrize(
    "value", ["'\nimport torch\nsEkReT", "\u00e9\udcffsEkReT", "sEkReT" * 1_000_000], ids=["quote", "bytes", "long"]
)
def test_no_value_ends_the_script_early_and_the_rest_of_the_pickle_stays(fleet, value):
    pod = fleet.pod({GRAPH: pickle.dumps({"nested": graph(value=value)})})
    pod.save()
    assert (SECRET in stored_content(fleet.store), SECRET in pod.files[GRAPH]) == (False, True)
    assert pickle.loads(pickle.loads(fleet.warm_pod().files[GRAPH])["nested"])[2] == "the code"


def test_it_does_not_matter_where_a_file_is_cut_into_pieces():
    def redacted(size):
        content, redactor = bytearray(graph() + graph(sizes="s0 = 4\ns72 = 256\n\n")), Redactor()
        for start in range(0, len(content), size):
            redactor.redact(Entry(b"a", 0, 0, len(content)), start, memoryview(content)[start : start + size])
        return bytes(content)

    [only] = {redacted(size) for size in range(1, 1000)}
    assert (SECRET in only, only.count(b"the code")) == (False, 2)


def test_a_programs_own_source_stays_as_it_is(fleet):
    files = {
        GRAPH: pickle.dumps(["# mine" + script(), "\nimport os\nos.environ['A'] = '1'" * 9]),
        "mine/a.py": script(),
    }
    (pod := fleet.pod(files)).save()
    assert fleet.warm_pod().files == pod.files


def test_nor_is_the_script_stored_as_a_debug_file(fleet):
    fleet.pod({"inductor/ab/cab.debug/fx_graph_runnable.py": script(), "inductor/ab/cab.py": "the code"}).save()
    assert (SECRET in stored_content(fleet.store), b"the code" in stored_content(fleet.store)) == (False, True)


@pytest.fixture
def stored_in_clear(fleet):
    with mock.patch.object(Redactor, "redact"):
        fleet.pod({GRAPH: graph(padding=PIECE_SIZE - 50)}).save()
    assert SECRET in stored_content(fleet.store)


@pytest.mark.usefixtures("stored_in_clear")
def test_compaction_does_not_carry_old_values_on(fleet):
    for number in range(MAX_LAYERS):
        fleet.pod(kernels(number, 1, PIECE_SIZE // 2)).save()
    assert (len(fleet.layers), SECRET in stored_content(fleet.store)) == (1, False)
    assert pickle.loads(fleet.warm_pod().files[GRAPH])[2] == "the code"


@pytest.mark.usefixtures("stored_in_clear")
def test_nor_does_inheritance(fleet):
    [old] = fleet.layers
    heir = fleet.warm_pod(key=Key(KEY.factors | {"arg:--size": "2"}), inherit_graphs=True)
    assert heir.save().files == 1
    old.unlink()
    assert SECRET not in stored_content(fleet.store)
