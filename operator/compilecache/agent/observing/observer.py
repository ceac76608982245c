"""Reads a pod's observed factors from the model's ConfigMaps and volumes, which the agent has mounted too."""

import os
import threading

from compilecache.agent.observing.config_maps import Look, look_at_config
from compilecache.keys.code import Code, CodeReader
from compilecache.keys.key import PENDING, UNKNOWN, hashed
from compilecache.protocol.pod_config import ObservedVolume, PodConfig
from compilecache.support.clock import Clock, Timer
from compilecache.support.disk import mounted_from, mounts
from compilecache.support.threads import Task

_LONGEST_READ = 30.0  # Of one volume. A model would have begun to compile by then, and its server needs rest.


class Observer:
    def __init__(self, config: PodConfig, clock: Clock) -> None:
        self._observed = config.observed
        self._clock = clock
        self._volumes = [_Volume(volume, config, clock) for volume in config.observed.code]

    @property
    def cost(self) -> float:
        """The seconds that the volumes took at their latest read."""
        return sum(volume.cost for volume in self._volumes)

    def look(self, since: float, seconds: float, *, reads_fuse: bool = True) -> Look:
        """Returns the factors as they were at some time after `since`, which is by the monotonic clock.

        It waits for `seconds` at most. A volume that takes longer is PENDING, and goes on being read for a later call.
        """
        timer = Timer(self._clock, seconds)
        volumes = [volume for volume in self._volumes if reads_fuse or not volume.is_on_fuse()]
        for volume in volumes:
            volume.begin(since)
        look = look_at_config(self._observed)
        for volume in self._volumes:
            volume.add_to(look, volume.result(since, timer) if volume in volumes else None)
        look.ignore(self._observed.ignore)
        return look


class _Volume:
    """A volume that may hold code. It is read on a thread, since it may hang."""

    def __init__(self, volume: ObservedVolume, config: PodConfig, clock: Clock) -> None:
        self._path, self._place = volume.path, volume.factor.removeprefix("code:")
        self._reader = CodeReader(
            volume.path, self._place, config.observed.caches, is_a_volume=True, scripts=config.observed.scripts
        )
        self._runs_as_the_model = not config.any_uid
        self._clock = clock
        self._lock = threading.Lock()
        self._reading: tuple[float, Task[Code | str]] | None = None  # With the time at which it began.
        self._source = mounted_from(self._path)
        self.cost = 0.0

    def is_on_fuse(self) -> bool:
        """Whether a daemon serves any of it. One that hangs would keep a container from ever ending."""
        own = (kind for place, kind in mounts().items() if self._path and f"{place}/".startswith(f"{self._path}/"))
        return any(kind.startswith("fuse") for kind in own)

    def begin(self, since: float) -> tuple[float, Task[Code | str]]:
        with self._lock:
            if not self._reading or (self._reading[0] < since and self._reading[1].wait(0)):
                self._reading = self._clock.monotonic(), Task(self._read)
            return self._reading

    def result(self, since: float, timer: Timer) -> Code | str | None:
        """Returns the code, or why it cannot be read, or None if that is not known yet."""
        while True:
            began, task = self.begin(since)
            if self._clock.monotonic() - began > _LONGEST_READ and not task.wait(0):
                return "it does not answer"
            if not self._clock.wait(task, timer.remaining):
                return None
            if began >= since:
                return task.result()

    def add_to(self, look: Look, code: Code | str | None) -> None:
        sources, packages = f"code:{self._place}", f"packages:{self._place}"
        if isinstance(code, Code):
            look.add(sources, code.sources, code.changed_at)
            look.add(packages, code.packages, code.changed_at)
            if code.fetched_by:
                look.add_unknown(packages, f"{code.fetched_by} installs or clones code")
        elif code:
            look.add_unknown(sources, code)
            look.factors[packages] = UNKNOWN
        else:
            look.factors |= {sources: PENDING, packages: PENDING}

    def _read(self) -> Code | str:
        if not self._path:
            return "its subPathExpr needs a variable that the agent cannot be given"
        began = self._clock.monotonic()
        try:
            code = self._reader.read(_LONGEST_READ, may_skip_private=self._runs_as_the_model)
        except OSError as error:
            return f"it cannot be read: {error.strerror or error}"
        except MemoryError:
            return "it has too many folders for the agent's memory limit"
        finally:
            self.cost = self._clock.monotonic() - began
        if mounted_from(self._path) != self._source:  # We still see the old one, but a model that restarts would not.
            return Code(hashed([code.sources, os.urandom(8)]), code.packages, changed_at=1 << 62)
        return code
