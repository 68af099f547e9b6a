"""Shares a run's cores between its cases and the building of their kernels.

A case that waits for a C++ kernel gives up its core, and another case starts. So kernels gather,
and many are built in one file. `worker/process/kernels.py` is the other end of this.
"""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from gradharness.execute.process import Stopped

# Each waiting case holds a process, which has some tens of MB of its own.
_WAITING_PER_JOB, _MOST_WAITING = 16, 128
_LARGEST_BATCH = 32
# A core that stays free for this long has no case to run, so there is no gain in gathering more.
_IDLE_SECONDS = 0.05


@dataclass(eq=False)
class _Waiting:
    kernels: Sequence[str]
    is_served: bool = False


class Cores:
    def __init__(self, jobs: int, stop: threading.Event) -> None:
        self.most_waiting = min(_WAITING_PER_JOB * jobs, _MOST_WAITING)
        # The rest keep the other cores busy while a batch is built.
        self._full_batch = min(self.most_waiting * 3 // 4, _LARGEST_BATCH)
        self._jobs, self._stop = jobs, stop
        self._changed = threading.Condition()
        self._free, self._under_way = jobs, 0
        self._last_freed = time.monotonic()
        self._waiting: dict[str, list[_Waiting]] = defaultdict(list)

    @contextlib.contextmanager
    def admitted(self) -> Iterator[None]:
        """Around a case and its triage. Only `jobs` are under way, besides those that wait."""
        with self._changed:
            self._wait_for(lambda: self._under_way < self._jobs)
            self._under_way += 1
        try:
            yield
        finally:
            self._add(under_way=-1)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Lets another case start. This one goes on at once afterwards, as others may need it."""
        self._add(under_way=-1)
        try:
            yield
        finally:
            self._add(under_way=1)

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        """Around the time in which a worker is busy."""
        with self._changed:
            self._wait_for(lambda: self._free > 0)
            self._add(free=-1)
        try:
            yield
        finally:
            self._add(free=1)

    def await_kernels(
        self, env: str, kernels: Sequence[str], build: Callable[[list[str]], object]
    ) -> None:
        """From inside `taken`. It returns once this thread or another has called its `build`."""
        mine = _Waiting(kernels)
        with self.paused(), self._changed:
            (queue := self._waiting[env]).append(mine)
            self._add(free=1)
            try:
                self._wait_for(lambda: self._is_due(mine, queue))
            finally:
                self._add(free=-1)
            batch = list(queue) if mine in queue else []
            del queue[: len(batch)]
        try:
            if batch:
                build(sorted({kernel for each in batch for kernel in each.kernels}))
        finally:
            for each in batch:
                each.is_served = True
            self._add()

    def _is_due(self, mine: _Waiting, queue: list[_Waiting]) -> bool:
        is_idle = time.monotonic() - self._last_freed >= _IDLE_SECONDS
        must_build = mine in queue and (is_idle or len(queue) >= self._full_batch)
        return self._free > 0 and (mine.is_served or must_build)

    def _add(self, free: int = 0, under_way: int = 0) -> None:
        with self._changed:
            self._free += free
            self._under_way += under_way
            if free > 0:
                self._last_freed = time.monotonic()
            self._changed.notify_all()

    def _wait_for(self, is_ready: Callable[[], bool]) -> None:
        while not self._changed.wait_for(is_ready, _IDLE_SECONDS):
            if self._stop.is_set():
                raise Stopped
