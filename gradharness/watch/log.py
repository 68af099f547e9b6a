"""What one process of the program writes down for `watch`, which reads it once all have ended."""

import functools
import json
import mmap
import os
import struct
import sys
import tempfile
from pathlib import Path

from gradharness.core import watch_log
from gradharness.core.result import fields_of
from gradharness.core.text import printable
from gradharness.core.watch_log import CallEntry, CompiledEntry

_MOST_COMPILED = 1 << 17


class Log:
    def __init__(self, parent: str) -> None:
        self._counts: memoryview[int] | list[int] = [0] * _MOST_COMPILED
        self._next = 0
        # The names, states and symptoms that have been printed, and how many calls were saved.
        self.told: set[object] = set()
        self.saved_calls = 0
        try:
            self.folder = Path(tempfile.mkdtemp(dir=parent))
            with (self.folder / watch_log.COUNTS_NAME).open("w+b") as file:
                # Written out, since a page that found the disk full would kill the process.
                file.write(bytes(_MOST_COMPILED * struct.calcsize(watch_log.COUNT_TYPE)))
                file.flush()
                self._counts = memoryview(mmap.mmap(file.fileno(), 0)).cast(watch_log.COUNT_TYPE)
        except OSError as error:
            self.folder = Path(parent)
            self._fail(error)

    def new_index(self) -> int:
        self._next = min(self._next + 1, _MOST_COMPILED - 1)
        return self._next

    def count_call(self, index: int) -> int:
        """Returns how many came before it."""
        self._counts[index] += 1
        return self._counts[index] - 1

    def add(self, entry: CompiledEntry | CallEntry) -> None:
        kind = "compiled" if isinstance(entry, CompiledEntry) else "call"
        try:
            # Opened each time, since a program may close all the files that it does not know.
            with (self.folder / watch_log.LOG_NAME).open("a", encoding="utf-8") as file:
                file.write(json.dumps({kind: entry}, default=fields_of) + "\n")
        except OSError as error:  # a full disk must not end a training run
            self._fail(error)

    def _fail(self, error: OSError) -> None:
        # The first count says so, and needs no room on the disk.
        if not self._counts[0]:
            say(f"its checks cannot be written down: {error}")
        self._counts[0] = 1


@functools.cache
def of_process(parent: str, pid: int) -> Log:
    """A fork gets one of its own."""
    return Log(parent)


def say(text: str) -> None:
    """Past `sys.stderr`, which the program may be capturing."""
    try:
        os.write(
            2, f"gradharness: {printable(text)}\n".encode(sys.getfilesystemencoding(), "replace")
        )
    except OSError:
        return
