"""Keeps the eager runs that workers have made of each case, for its other runners."""

import threading

from gradharness.core import limits, runner_names
from gradharness.core.result import Target
from gradharness.core.task import Task


class KeptEagerRuns:
    """Only a worker can read them. Beyond the limit, the oldest case loses its runs."""

    def __init__(self) -> None:
        self._runs: dict[object, dict[str, str]] = {}
        self._bytes = 0
        self._lock = threading.Lock()

    def of(self, task: Task, target: Target) -> dict[str, str]:
        return self._runs.get(_key(task, target), {})

    def add(self, task: Task, target: Target, made: dict[str, str]) -> None:
        if not made:
            return
        key = _key(task, target)
        with self._lock:
            earlier = self._runs.pop(key, {})
            self._runs[key] = runs = made | earlier
            self._bytes += _size(runs) - _size(earlier)
            while self._bytes > limits.SHARED_RUNS_BYTES:
                self._bytes -= _size(self._runs.pop(next(iter(self._runs))))


def _key(task: Task, target: Target) -> object:
    """A compiler from outside torch can change what eager does just by being imported."""
    spec = runner_names.spec(target.runner)
    imported = frozenset(runner_names.packages([target.runner])), spec.optional
    return task.digest, target.device, target.env, imported


def _size(runs: dict[str, str]) -> int:
    return sum(map(len, runs.values()))
