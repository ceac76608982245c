"""The replicas' logs: two files for each, and a summary that is written last."""

import json
import os
import re
import sys
from contextlib import suppress

import msgspec

from compilecache.protocol.outcomes import CacheError, ErrorReason

SUMMARY = "summary.json"

_STREAMS = ("stdout", "stderr")
_OURS = re.compile(rf"replica-\d+\.({'|'.join(_STREAMS)})|{re.escape(SUMMARY)}")
_LONGEST_LINE = 1 << 20


class LogFolder:
    def __init__(self, folder: str, count: int, pattern: re.Pattern[str] | None) -> None:
        """Lines that match `pattern` are also shown."""
        self.folder = os.path.abspath(folder)
        self.count = count
        self._pattern = pattern
        self._shown = {(index, stream): 0 for index in range(count) for stream in _STREAMS}

    def path(self, index: int, stream: str) -> str:
        return f"{self.folder}/replica-{index}.{stream}"

    def create(self) -> None:
        with suppress(FileExistsError):
            os.makedirs(self.folder)
        if taken := sorted(filter(_OURS.fullmatch, os.listdir(self.folder))):
            raise CacheError(
                ErrorReason.LOCAL_ERROR, f"{self.folder} holds {taken[0]} already; choose another --log-dir"
            )
        for log in self._shown:
            open(self.path(*log), "xb").close()

    def follow(self, to_the_end: bool = False) -> None:
        try:
            for log in self._shown if self._pattern else ():
                self._show_new_lines(*log, to_the_end)
        except OSError:  # Whoever was reading has gone, which is no reason to stop the replicas.
            self._pattern = None

    def _show_new_lines(self, index: int, stream: str, to_the_end: bool) -> None:
        output = getattr(sys, stream).buffer
        with open(self.path(index, stream), "rb") as file:
            file.seek(self._shown[index, stream])
            while (line := file.readline(_LONGEST_LINE)) and (
                to_the_end or line[-1:] == b"\n" or len(line) == _LONGEST_LINE
            ):
                self._shown[index, stream] += len(line)
                if self._pattern and self._pattern.search(line.decode(errors="replace")):
                    output.write(b"[%d] %s\n" % (index, line.removesuffix(b"\n")))
        output.flush()

    def last_error_line(self, index: int) -> str:
        with suppress(OSError), open(self.path(index, "stderr"), "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - 1000))
            return file.read().decode(errors="replace").strip().rpartition("\n")[2]
        return ""

    def finish(self, summary: msgspec.Struct) -> None:
        self.follow(to_the_end=True)
        with open(f"{self.folder}/.{SUMMARY}", "w") as file:
            file.write(json.dumps(msgspec.to_builtins(summary), indent=2) + "\n")
        os.rename(f"{self.folder}/.{SUMMARY}", f"{self.folder}/{SUMMARY}")
