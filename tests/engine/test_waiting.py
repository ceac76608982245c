"""Files that wait for a pod's key to be known, in the layouts of all frameworks."""

import math
import os
import tempfile
import time
from pathlib import Path

import pytest

from compilecache.agent.loader import load_for_the_model
from compilecache.agent.observing import starts, waiting
from compilecache.agent.observing.tracker import Tracker
from compilecache.api import names
from compilecache.keys.key import UNKNOWN, Key, hashed
from compilecache.protocol.pod_config import Observed, ObservedVariables, PodConfig
from compilecache.protocol.reports import Reply
from tests.engine.test_inheritance import ALL_KEYS, NAMED_WITH_TOOL_VERSIONS, PARENT
from tests.helpers import Fleet, files_of, forked, mount_the_root

ON_A_TAG = PodConfig(container="model", factors={}, observed=Observed(image="tag"))
GRAPH = "inductor/aotautograd/a/one"


class Started:
    """A pod on a tag, whose loader has run."""

    def __init__(self, pod, config=ON_A_TAG, pod_began=math.inf):
        self.pod, self.config, self.restarts = pod, config, -1
        self.loaded = load_for_the_model(config, pod.cache, pod_began)
        self.start_the_sidecar()

    def start_the_sidecar(self):
        self.tracker = Tracker(self.config, self.pod.cache, lambda *_: None, lambda: True, lambda *_: None)

    def start_the_model(self, ago=-1):
        """By default after every file so far, however coarse their times are."""
        self.start_the_model_unnoticed(ago)
        self.tracker.step()

    def start_the_model_unnoticed(self, ago=-1):
        self.restarts += 1
        starts.make_way(str(self.pod.root), math.inf)
        time.sleep(0.02)  # Starts are told apart by their times, which a kernel may round to a tick.
        mount_the_root(self.pod.root, time.time() - ago)

    def confirm(self, image_id):
        self.tracker.hear(Reply(False, self.restarts, True, 2, image_id=image_id, started_at=time.time() + 2))
        return self.tracker.outcome


def store(fleet, image_id, files=ALL_KEYS):
    (pod := fleet.pod(files, key=Key(PARENT, {"imageID": image_id}))).save()
    return pod


def test_they_arrive_as_a_load_would_have_brought_them_and_again_after_a_restart(fleet):
    saver = store(fleet, "a")
    started = Started(pod := fleet.pod(key=Key(PARENT)))
    assert started.loaded.waiting == len(ALL_KEYS) - len(NAMED_WITH_TOOL_VERSIONS)
    for _ in range(2):
        started.start_the_model()
        assert pod.files.keys() == NAMED_WITH_TOOL_VERSIONS.keys()
        assert (started.confirm("a").is_a_hit, files_of(pod.root)) == (True, files_of(saver.root))
        assert pod.using(key=started.tracker.checked().key).save().status == "skipped"


def test_under_another_image_they_are_deleted_and_leave_no_folder_that_looks_like_a_kernel(fleet):
    store(fleet, "a")
    started = Started(pod := fleet.pod(key=Key(PARENT)))
    for image_id in "bab":
        started.start_the_model()
        assert started.confirm(image_id).is_a_hit == (image_id == "a")
        assert pod.files.keys() == (ALL_KEYS if image_id == "a" else NAMED_WITH_TOOL_VERSIONS).keys()
    assert not os.path.exists(pod.cache.root.waiting)
    assert not [name for name, unit in pod.cache.root.scan().units.items() if unit.rule.is_result and not unit.files]


def test_a_unit_that_the_model_has_begun_is_left_to_it_and_what_may_not_come_late_stays_away(fleet):
    store(fleet, "a")
    started = Started(pod := fleet.pod(key=Key(PARENT)))
    started.start_the_model()
    pod.write({"inductor/aotautograd/a/": None})
    assert (started.confirm("a").status, started.tracker.outcome.reason) == ("miss", "Unconfirmed")
    assert (GRAPH in pod.files, "mine/a" in pod.files, "inductor/ab/cab.main.so" in pod.files) == (False, False, True)


def test_a_word_on_an_earlier_start_confirms_nothing(fleet):
    store(fleet, "a")
    started = Started(pod := fleet.pod(key=Key(PARENT)))
    started.start_the_model()
    started.confirm("a")
    started.start_the_model()
    for restarts, age in ((0, 0), (1, 60)):
        started.tracker.hear(Reply(False, restarts, True, 2, image_id="a", started_at=time.time() + 2 - age))
    assert GRAPH not in pod.files


def test_init_containers_that_run_again_keep_nothing_that_was_confirmed_for_the_old_model(fleet):
    store(fleet, "a")
    started = Started(pod := fleet.pod(key=Key(PARENT)))
    started.start_the_model()
    started.confirm("a")
    Started(pod)
    assert pod.files.keys() == NAMED_WITH_TOOL_VERSIONS.keys()


@pytest.mark.parametrize(
    ("owner", "pod_began", "value"),
    [
        ("", 0, hashed("2")),
        ("init:a/", math.inf, hashed("1")),
        ("init:a/", 0, UNKNOWN),
        ("sidecar:a/", math.inf, UNKNOWN),
    ],
    ids=["the model", "an init container", "one that may have read an earlier version", "a sidecar"],
)
def test_only_the_model_reads_a_config_map_anew_when_it_restarts(fleet, tmp_path, owner, pod_began, value):
    (file := tmp_path / "revision").write_text("1")
    observed = Observed(image="ignored", variables=(ObservedVariables(owner, {"REVISION": str(file)}),))
    config = PodConfig(container="model", factors={}, observed=observed)
    started = Started(fleet.pod(key=Key(PARENT)), config, pod_began)
    started.start_the_model()
    file.write_text("2")
    started.tracker.checked()
    started.start_the_model()
    assert started.tracker.checked().key.observed == {f"{owner}env:REVISION": value}


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs two users")
def test_an_agent_that_is_another_user_than_the_model_still_takes_its_graphs_away():
    def as_the_agent():
        os.setuid(65532)
        assert waiting.hide(pod.cache, lambda unit: unit.rule.graph, time.time() + 1, keep_in=pod.cache.root.waiting)

    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        pod = Fleet(Path(folder)).pod(ALL_KEYS | {f"{names.STATE_FOLDER}/": None}, any_uid=True)
        for path in (pod.root, pod.root / names.STATE_FOLDER):
            path.chmod(0o777)
        assert forked(as_the_agent)() == 0
        assert not [unit for unit in pod.cache.root.scan().units.values() if unit.files and unit.rule.graph]
        assert (pod.root / "mine").is_dir()
