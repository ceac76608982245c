"""A pod on a moving tag, whose sidecar may be frozen or killed before any change that it makes to a file.

The test plays the kubelet, the operator, the model and its neighbours. Each graph holds the image that built it.
"""

import math
import multiprocessing
import pickle
import random
import sys
import time
from collections import Counter
from contextlib import suppress

import pytest

from compilecache.agent.live_sharing import LiveSharing
from compilecache.agent.loader import load_for_the_model
from compilecache.agent.observing import starts
from compilecache.agent.observing.tracker import Tracker
from compilecache.api.names import START_MARK
from compilecache.engine.save import save
from compilecache.engine.save.publishing import Timing
from compilecache.keys.key import Key
from compilecache.protocol.reports import Reply
from tests.engine.test_inheritance import PARENT
from tests.engine.test_waiting import ON_A_TAG
from tests.helpers import contents, mount_the_root, write

IMAGES, GRAPHS = "ab", [f"inductor/aotautograd/graph{number}/entry" for number in range(6)]
CHANGES = ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.symlink", "ctypes.dlsym")
STEPS = 120
KILLED, FROZEN = 0.02, 0.05  # The chances at each change.


def as_the_sidecar(cache, pipe):
    """Does what it is told, and asks for leave before each change."""

    def pause(event, _):
        if event in CHANGES:
            pipe.send("may I")
            pipe.recv()

    pipe.recv()
    sys.addaudithook(pause)
    tracker = Tracker(ON_A_TAG, cache, lambda *_: None, lambda: True, lambda *_: None)
    while True:
        pipe.send("done")
        work, reply = pipe.recv()
        with suppress(OSError):  # A sidecar logs it and goes on, as when the model makes a folder before it does.
            carry_out(work, tracker, reply)


def carry_out(work, tracker, reply):
    if work == "step":
        tracker.step()
    elif work == "hear":
        tracker.hear(reply)
    elif work == "save" and not tracker.is_unsettled:
        save(tracker.checked(), Timing())
    elif work == "pick up" and not (current := tracker.for_a_pick_up()).key.pending:
        LiveSharing().pick_up(current)


class Run:
    def __init__(self, fleet, seed):
        self.fleet, self.dice = fleet, random.Random(seed)
        self.pod = fleet.pod(key=Key(PARENT))
        self.image, self.restarts, self.started_at, self.root_inode = "", -1, 0, None
        self.is_marked, self.sidecar, self.pipe = False, None, None
        self.seen, self.story = Counter(), []
        load_for_the_model(ON_A_TAG, self.pod.cache)

    def play(self):
        try:
            for _ in range(STEPS):
                self.dice.choices((self.use_the_sidecar, self.go_on, self.let_a_neighbour_save), (6, 4, 1))[0]()
                self.look()
        finally:
            self.kill_the_sidecar()
        for image in IMAGES:
            self.check(self.fleet.warm_pod(key=Key(PARENT, {"imageID": image})).files, image, "stored")

    def go_on(self):
        """Takes the kubelet's or the model's next step."""
        if self.is_marked:
            self.mount()
        elif not self.root_inode or self.dice.random() < 0.25:
            self.mark()
        else:
            self.look()
            self.story.append(f"the model builds {(graph := self.dice.choice(GRAPHS))}")
            if not (self.models_root / graph).exists():
                write(self.models_root, {graph: pickle.dumps(self.image)})

    def mark(self):
        self.story.append("the model ends")
        starts.make_way(str(self.pod.root), math.inf)  # As the sidecar's first process does.
        time.sleep(0.02)  # Longer than a tick of the files' clock.
        self.pod.root.with_name(START_MARK).mkdir()
        self.is_marked, self.root_inode = True, None

    def mount(self):
        self.image, self.restarts, self.started_at = self.dice.choice(IMAGES), self.restarts + 1, int(time.time())
        self.story.append(f"the model starts on {self.image}")
        self.is_marked, self.root_inode = False, mount_the_root(self.pod.root, 0).stat().st_ino

    @property
    def models_root(self):
        """A mount follows its folder."""
        [root] = (path for path in self.pod.root.parent.iterdir() if path.lstat().st_ino == self.root_inode)
        return root

    def look(self):
        if self.root_inode:
            self.check(contents(self.models_root), self.image, "mounted")

    def check(self, files, image, where):
        for graph in files.keys() & GRAPHS:
            assert pickle.loads(files[graph]) == image, "\n".join([*self.story, f"{graph} is {where} under {image}"])
            self.seen[where] += 1

    def let_a_neighbour_save(self):
        image, graph = self.dice.choice(IMAGES), self.dice.choice(GRAPHS)
        self.story.append(f"a neighbour on {image} saves {graph}")
        self.fleet.pod({graph: pickle.dumps(image)}, key=Key(PARENT, {"imageID": image})).save()

    def use_the_sidecar(self):
        if not self.sidecar:
            self.start_the_sidecar()
        work = self.dice.choice(("step", "hear" if self.root_inode else "step", "save", "pick up"))
        self.story.append(f"sidecar: {work}")
        self.pipe.send((work, Reply(False, self.restarts, True, 2, image_id=self.image, started_at=self.started_at)))
        while self.pipe.recv() != "done":
            if self.dice.random() < KILLED:
                self.kill_the_sidecar()
                return
            if self.dice.random() < FROZEN:
                for _ in range(self.dice.randint(1, 4)):
                    self.go_on()
            self.look()
            self.pipe.send("yes")

    def start_the_sidecar(self):
        self.pipe, its_end = multiprocessing.Pipe()
        self.sidecar = multiprocessing.get_context("fork").Process(
            target=as_the_sidecar, args=(self.pod.cache, its_end)
        )
        self.sidecar.start()
        its_end.close()

    def kill_the_sidecar(self):
        if self.sidecar:
            self.story.append("the sidecar is killed")
            self.sidecar.kill()
            self.sidecar.join()
            self.sidecar = None


@pytest.mark.parametrize("seed", range(40))
def test_no_graph_reaches_another_image(fleet, seed):
    (run := Run(fleet, seed)).play()
    assert run.seen.keys() == {"mounted", "stored"}
