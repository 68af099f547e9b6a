"""A pool on a Ray cluster. Each actor supervises the same workers as a local run has.

A worker that a case kills is a result like any other, since its actor lives on to report it. An
actor that is lost has reported nothing, so its case goes to another.
"""

import contextlib
import os
import threading
import time
from typing import Any

from gradharness.core import limits
from gradharness.core.request import Request, Resources
from gradharness.core.result import Outcome, Status, Target
from gradharness.core.task import Task
from gradharness.execute import mirror
from gradharness.execute.connection import connected
from gradharness.execute.cores import Cores
from gradharness.execute.environment import anchored
from gradharness.execute.local import cores, from_loss
from gradharness.execute.node import Node
from gradharness.execute.pool import Described, Readiness
from gradharness.execute.process import Stopped, WorkerLost

_POLL_SECONDS = 0.1
# A case that takes this many actors with it is the cause, as by using up a machine's memory.
_MOST_LOSSES = 4


class RayPool:
    def __init__(self, request: Request) -> None:
        self.environments: dict[str, Described] = {}
        self._connection = contextlib.ExitStack()
        self._ray = ray = self._connection.enter_context(connected(request.jobs or cores()))
        self._request = request
        self._pythons: list[str] = []
        self._readiness: dict[Target, Readiness] = {}
        self._stop = threading.Event()
        self._changed = threading.Condition()
        # For each device: the actors that are free, and those that wait for a node or are starting.
        self._free: dict[str, list[Any]] = {}
        self._starting: dict[str, dict[Any, Any]] = {}
        self._busy: dict[str, int] = {}
        self._failed_starts = 0
        size = ray.cluster_resources()
        self.jobs = request.jobs or min(max(int(size.get("CPU", 0)), 1), limits.JOBS)
        self.cores = Cores(self.jobs, self._stop)
        gpus = min(int(size.get("GPU", 0)), self.jobs) if "cuda" in request.devices else 0
        only_cuda = gpus and "cpu" not in request.devices
        counts = {"cuda": gpus, "cpu": 0 if only_cuda else max(self.jobs - gpus, 1)}
        self._counts = {device: count for device, count in counts.items() if count}
        self._backends = mirror.backend_files(request.runners)

    def add_environment(self, argument: str) -> None:
        self._pythons.append(anchored(argument))
        if not self._free:
            for device, count in self._counts.items():
                self._free[device], self._starting[device], self._busy[device] = [], {}, 0
                for _ in range(count):
                    self._start(device)
        self.environments |= self._ask("cpu", "describe")

    def readiness(self, target: Target) -> Readiness:
        if target.device not in self._counts:
            return Readiness("the Ray cluster has no GPU, so nothing can run on CUDA")
        if target not in self._readiness:
            try:
                found = self._ask(target.device, "readiness", target)
            except WorkerLost as lost:
                found = Readiness(f"the self-test {lost.cause}")
            self._readiness.setdefault(target, found)
        return self._readiness[target]

    def attempt(self, task: Task, target: Target, fresh: bool, resources: Resources) -> Outcome:
        files = mirror.files_of(task)
        try:
            outcome: Outcome = self._ask(target.device, "attempt", task, files, target, fresh)
        except WorkerLost as lost:
            return from_loss(lost)
        return outcome

    def stop(self) -> None:
        self._stop.set()

    def close(self) -> None:
        self.stop()
        if self._ray.is_initialized():
            closing = [actor.close.remote() for free in self._free.values() for actor in free]
            self._ray.wait(closing, num_returns=len(closing), timeout=10)
            # An actor ends with its driver, and a worker with its actor.
            self._connection.close()

    def _start(self, device: str) -> None:
        options = {
            "num_cpus": 1,
            "num_gpus": int(device == "cuda"),
            "scheduling_strategy": "SPREAD",
        }
        if device == "cuda" and "cpu" in self._counts:
            options["num_cpus"] = 0  # or on a small cluster one kind could keep the other out
        resources = self._request.resources
        actor = self._ray.remote(**options)(Node).remote(resources, os.getcwd(), self._backends)
        self._starting[device][actor.ready.remote()] = actor

    def _ask(self, device: str, method: str, *arguments: Any) -> Any:
        device = device if device in self._counts else "cuda"
        errors = self._ray.exceptions
        tries = 0
        while tries < _MOST_LOSSES:
            actor, lost = self._take(device), False
            try:
                if tries:
                    # A lost node's idle actors went with it, which is no doing of this case.
                    self._answer(actor.ready.remote())
                tries += 1
                expected = dict(self.environments)
                reply = getattr(actor, method).remote(self._pythons, expected, *arguments)
                return self._answer(reply)
            except errors.RayTaskError as error:
                raise error.cause from None
            except errors.RayError:
                lost = True
            finally:
                self._give_back(device, actor, lost)
        raise WorkerLost(Status.CRASH, f"took {_MOST_LOSSES} Ray actors with it", {}, "")

    def _answer(self, reply: Any) -> Any:
        while not self._ray.wait([reply], timeout=_POLL_SECONDS)[0]:
            if self._stop.is_set():
                raise Stopped
        return self._ray.get(reply)

    def _take(self, device: str) -> Any:
        waited = time.monotonic()
        with self._changed:
            while not self._stop.is_set():
                self._welcome(device)
                if self._free[device]:
                    self._busy[device] += 1
                    return self._free[device].pop(0)
                if self._busy[device]:
                    waited = time.monotonic()
                if time.monotonic() - waited > limits.STARTUP_SECONDS:
                    raise ConnectionError(
                        f"the Ray cluster has had no room for a {device} worker for "
                        f"{limits.STARTUP_SECONDS:g} s"
                    )
                self._changed.wait(_POLL_SECONDS)
        raise Stopped

    def _welcome(self, device: str) -> None:
        starting = self._starting[device]
        if not starting:
            return
        errors = self._ray.exceptions
        for reply in self._ray.wait(list(starting), num_returns=len(starting), timeout=0)[0]:
            actor = starting.pop(reply)
            try:
                self._ray.get(reply)
                self._free[device].append(actor)
            except errors.RayError as error:
                self._failed_starts += 1
                if self._failed_starts > _MOST_LOSSES * self.jobs:
                    raise ConnectionError(f"Ray cannot start a worker: {error}") from error
                self._start(device)

    def _give_back(self, device: str, actor: Any, lost: bool) -> None:
        with self._changed:
            self._busy[device] -= 1
            if not lost:
                self._free[device].append(actor)
                self._failed_starts = 0
            elif not self._stop.is_set():
                self._ray.kill(actor)
                # It waits for room, and so takes up a node that joins later.
                self._start(device)
            self._changed.notify_all()
