"""`evaluate`: one case on one target, isolated, retried where that can tell more, and memoised."""

from __future__ import annotations

import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Self, TypeVar

from gradharness.case import Case, Origin
from gradharness.errors import InputError
from gradharness.execute.environment import Environment, forks, split_label
from gradharness.execute.process import Worker, WorkerLost
from gradharness.result import FAILING, IN_EAGER, Aspect, Mismatch, Outcome, Status, Target

# Compilers keep a little from every case, so even a clean child is replaced after this many.
_CASES_PER_CHILD = 200
# For each thread: enough for a whole ladder. Each holds descriptors, and on CUDA a context.
_IDLE_CHILDREN = 3

Item = TypeVar("Item")
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Resources:
    jobs: int
    timeout: float
    memory: float


@dataclass
class _Child:
    worker: Worker
    served: int = 0


class Engine:
    def __init__(self, resources: Resources) -> None:
        self.environments: dict[str, Environment] = {}
        self._resources = resources
        self._stop = threading.Event()
        self._threads = ThreadPoolExecutor(resources.jobs)
        self._children: dict[int, dict[Target, _Child]] = defaultdict(dict)
        self._memo: dict[tuple[str, Target], Future[Outcome]] = {}
        self._lost_in_eager: dict[tuple[str, str, str], Outcome] = {}
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends every worker, busy or not."""
        self._stop.set()
        self._threads.shutdown(cancel_futures=True)
        for idle in self._children.values():
            for child in idle.values():
                child.worker.close()
        for environment in self.environments.values():
            environment.close()

    def add_environments(self, pythons: Sequence[str]) -> None:
        """With none named, the one that the controller runs in."""
        for label, executable in [*map(split_label, pythons)] or [("", sys.executable)]:
            environment = Environment(label, executable, self._stop)
            if self.environments.setdefault(environment.label, environment) is not environment:
                environment.close()
                raise InputError(
                    f"two environments would both be called {environment.label!r}; "
                    "name them apart with --python LABEL=EXE"
                )

    def map(
        self, function: Callable[[Item], Answer], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Answer]]:
        """Runs `function` on the engine's threads, and yields each answer as it is ready."""
        waiting = iter(items)
        running: dict[Future[Answer], Item] = {}
        while True:
            for item in islice(waiting, 2 * self._resources.jobs - len(running)):
                running[self._threads.submit(function, item)] = item
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()

    def evaluate(self, case: Case, target: Target) -> Outcome:
        mine: Future[Outcome] = Future()
        with self._lock:
            future = self._memo.setdefault((case.digest, target), mine)
        if future is mine:
            try:
                mine.set_result(self._settled(case, target))
            except BaseException as error:
                mine.set_exception(error)
                raise
        return future.result()

    def evaluate_alone(self, case: Case, target: Target) -> Outcome:
        """Runs the case again, in a process that has run no other."""
        return self._attempt(case, target, alone=True)

    def _settled(self, case: Case, target: Target) -> Outcome:
        readiness = self.environments[target.env].readiness(target.runner, target.device)
        if readiness.problem:
            return Outcome(Status.UNAVAILABLE, readiness.problem)
        if case.defect:
            return Outcome(Status.INVALID, case.defect)
        # A case that hangs before any compiler runs need not hang again for each runner.
        eager_key = case.digest, target.device, target.env
        if eager_key in self._lost_in_eager:
            return self._lost_in_eager[eager_key]
        first = self._attempt(case, target, alone=False)
        lost = first.status in (Status.CRASH, Status.TIMEOUT)
        # Generated cases fail by the thousand; those that stand for a finding are run again later.
        if not lost and (first.status not in FAILING or case.origin is Origin.GENERATED):
            return first
        outcome = repeated(first, self.evaluate_alone(case, target))
        if any(mismatch.kind == IN_EAGER for mismatch in outcome.mismatches):
            self._lost_in_eager[eager_key] = outcome
        return outcome

    def _attempt(self, case: Case, target: Target, alone: bool) -> Outcome:
        idle = self._children[threading.get_ident()]
        child = None if alone else idle.pop(target, None)
        request = {
            "do": "evaluate",
            "case": asdict(case),
            "runner": target.runner,
            "device": target.device,
            "forks": forks(target.device),
        }
        started, reusable = time.monotonic(), False
        try:
            if child is None:
                child = _Child(self.environments[target.env].worker(target.runner, target.device))
                # A spawned worker imports torch first, which is no part of the case's time.
                child.worker.ask({"do": "describe"})
                started = time.monotonic()
            limits = self._resources
            reply = child.worker.ask(request, timeout=limits.timeout, memory=limits.memory)
            outcome, reusable = Outcome.from_json(reply["outcome"]), reply["reusable"]
        except WorkerLost as lost:
            outcome = _from_loss(lost)
        finally:
            if child is not None:
                child.served += 1
                if reusable and not alone and child.served < _CASES_PER_CHILD:
                    idle[target] = child
                    if len(idle) > _IDLE_CHILDREN:
                        idle.pop(next(iter(idle))).worker.close()
                else:
                    child.worker.close()
        return replace(outcome, seconds=round(time.monotonic() - started, 3))


def repeated(first: Outcome, again: Outcome) -> Outcome:
    """The first outcome, with only the mismatches that the second run showed too."""
    sites = {mismatch.site for mismatch in again.mismatches}
    steady = tuple(mismatch for mismatch in first.mismatches if mismatch.site in sites)
    if steady and first.status is again.status:
        return replace(first, mismatches=steady)
    detail = f"first {first.status} ({first.detail}); then, alone, {again.status} ({again.detail})"
    return replace(first, status=Status.FLAKY, detail=detail, mismatches=())


def _from_loss(lost: WorkerLost) -> Outcome:
    in_eager = lost.stage.get("runner") == "eager"
    cause = f"the worker {lost.cause}" + (" while running the case eagerly" if in_eager else "")
    mismatch = Mismatch(
        call=lost.stage.get("call", 0),
        ambient=lost.stage.get("ambient", "grad"),
        aspect=Aspect(lost.status),
        kind=IN_EAGER if in_eager else "in_compiler",
        where="process",
        expected="the call returns",
        actual=f"{cause}\n\n{lost.output[-2000:]}".strip(),
    )
    return Outcome(lost.status, cause, mismatches=(mismatch,))
