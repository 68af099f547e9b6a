"""Runs tasks on workers. Each is run once: after that its outcome is looked up."""

import errno
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from itertools import islice
from typing import Self, TypeVar

from gradharness.core.case import Case, FileCase, GeneratedCase, LiveCase
from gradharness.core.request import Resources
from gradharness.core.result import IN_EAGER, Evaluation, Outcome, Status, Target
from gradharness.core.task import Compare, Task
from gradharness.execute.local import LocalPool
from gradharness.execute.pool import Pool

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_Key = tuple[str, Target, bool]


class Engine:
    def __init__(self, resources: Resources, pool: Pool | None = None) -> None:
        self.pool = pool or LocalPool(resources)
        self.environments = self.pool.environments
        # Hears of each evaluation that was no look-up, on the thread that made it.
        self.listener: Callable[[Evaluation], None] = lambda _: None
        self._resources = resources
        self._width = resources.jobs + self.pool.cores.most_waiting
        self._threads = ThreadPoolExecutor(self._width)
        self._memo: dict[_Key, Outcome | Future[Outcome]] = {}
        self._lost_in_eager: set[tuple[str, str, str]] = set()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends every worker, busy or not."""
        self.pool.stop()
        self.release()
        self.pool.close()

    def release(self) -> None:
        """Ends the engine's threads once they are idle, and leaves the pool for another engine."""
        self._threads.shutdown(cancel_futures=True)

    def add_environments(self, pythons: Sequence[str]) -> None:
        """With none named, the one that the controller runs in."""
        for argument in pythons or [""]:
            self.pool.add_environment(argument)

    def remember(self, evaluations: Iterable[Evaluation]) -> None:
        """Takes these as done, so that they are not run again."""
        for digest, target, fresh, outcome in evaluations:
            self._memo[digest, target, fresh] = outcome

    def map(
        self, function: Callable[[Item], Answer], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Answer]]:
        """Runs `function` on the engine's threads, and yields each answer as it is ready."""

        def admitted(item: Item) -> Answer:
            with self.pool.cores.admitted():
                return function(item)

        waiting = iter(items)
        running: dict[Future[Answer], Item] = {}
        while True:
            for item in islice(waiting, self._width - len(running)):
                running[self._threads.submit(admitted, item)] = item
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()

    def evaluate(self, case: Case, target: Target) -> Outcome:
        return self.run(Compare(case), target)

    def evaluate_fresh(self, case: Case, target: Target) -> Outcome:
        """A second opinion: in a process that has run nothing else, with eager runs of its own."""
        return self.run(Compare(case), target, fresh=True)

    def result_of(self, case: Case, target: Target) -> Outcome:
        """For one of a run's own cases. The caller keeps it, so the listener is not told."""
        first = self._memoised(Compare(case), target, fresh=False, is_heard=False)
        # Generated cases fail by the thousand; those that stand for a finding are run again later.
        if first.status in (Status.ERROR, Status.MISMATCH) and not isinstance(case, GeneratedCase):
            return repeated(first, self.evaluate_fresh(case, target))
        return first

    def run(self, task: Task, target: Target, fresh: bool = False) -> Outcome:
        return self._memoised(task, target, fresh, is_heard=True)

    def _memoised(self, task: Task, target: Target, fresh: bool, is_heard: bool) -> Outcome:
        key = task.digest, target, fresh
        if isinstance(known := self._memo.get(key), Outcome):
            return known
        mine: Future[Outcome] = Future()
        with self._lock:
            known = self._memo.setdefault(key, mine)
        if isinstance(known, Outcome):
            return known
        if known is not mine:
            with self.pool.cores.paused():
                return known.result()
        try:
            outcome = self._settled(task, target, fresh)
            if is_heard:
                self.listener(Evaluation(*key, outcome))
        except BaseException as error:
            mine.set_exception(error)
            raise
        mine.set_result(outcome)
        self._memo[key] = outcome
        return outcome

    def _settled(self, task: Task, target: Target, fresh: bool) -> Outcome:
        if problem := self.pool.readiness(target).problem:
            _check_disk(problem)
            return Outcome(Status.UNAVAILABLE, problem)
        match task:
            case Compare(FileCase(defect=defect)) if defect:
                return Outcome(Status.INVALID, defect)
            case Compare(LiveCase(source="", omitted=omitted)):
                return Outcome(Status.UNSUPPORTED, "; ".join(omitted))
        first = self._attempt(task, target, fresh)
        is_lost = first.status in (Status.CRASH, Status.TIMEOUT)
        if fresh or not (is_lost and isinstance(task, Compare)):
            return first
        # Every runner runs the case, but a hang in eager that has repeated once is not doubted.
        eager_key = task.digest, target.device, target.env
        if _in_eager(first) and eager_key in self._lost_in_eager:
            return first
        outcome = repeated(first, self._attempt(task, target, fresh=True))
        if _in_eager(outcome):
            self._lost_in_eager.add(eager_key)
        return outcome

    def _attempt(self, task: Task, target: Target, fresh: bool) -> Outcome:
        outcome = self.pool.attempt(task, target, fresh, self._resources)
        _check_disk(outcome.detail, *(mismatch.actual for mismatch in outcome.mismatches))
        return outcome


def repeated(first: Outcome, again: Outcome) -> Outcome:
    """The first outcome with only the mismatches that the second run showed too, if it has any."""
    sites = {mismatch.site for mismatch in again.mismatches}
    steady = tuple(mismatch for mismatch in first.mismatches if mismatch.site in sites)
    if steady and first.status is again.status:
        return replace(first, mismatches=steady)
    if again.mismatches:  # it failed twice, though not alike, so it cannot pass as flaky
        return again
    then = f"then, in a fresh process, {again.status} ({again.detail})"
    detail = f"first {first.status} ({first.detail}); {then}"
    return replace(first, status=Status.FLAKY, detail=detail, mismatches=())


def _in_eager(outcome: Outcome) -> bool:
    return any(mismatch.kind == IN_EAGER for mismatch in outcome.mismatches)


def _check_disk(*messages: str) -> None:
    """A compiler that could not write its files is not at fault, so that is no result to keep."""
    for number in (errno.ENOSPC, errno.EDQUOT):
        if any(os.strerror(number) in message for message in messages):
            raise OSError(number, f"{os.strerror(number)}, as a worker found")
