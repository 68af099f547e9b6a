"""The pool of worker processes on this machine."""

import contextlib
import functools
import os
import queue
import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from gradharness.collect import imports
from gradharness.core import limits
from gradharness.core.errors import InputError
from gradharness.core.request import Resources
from gradharness.core.result import IN_EAGER, Mismatch, Outcome, Replay, Status, Target
from gradharness.core.task import Compare, Grow, RunScript, Task
from gradharness.execute.cores import Cores
from gradharness.execute.eager_runs import KeptEagerRuns
from gradharness.execute.environment import Environment, forks, split_label
from gradharness.execute.pool import Described, Readiness
from gradharness.execute.process import Worker, WorkerLost
from gradharness.execute.slots import GpuSlot, share_out

# Compilers keep a little from every case, so even a clean child is replaced after this many.
_CASES_PER_CHILD = 200


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _Kind(NamedTuple):
    """Children of one kind can stand in for each other."""

    target: Target
    # For a child that only forks the sides of files, the imports that it has run ahead.
    preloaded: tuple[str, ...] | None
    slot: GpuSlot | None
    # Importing torch's tables changes its settings, so a child that grows programs runs no case.
    grows: bool = False


@dataclass(eq=False)
class _Child:
    kind: _Kind
    worker: Worker
    served: int = 0
    # Whether it has waited for kernels. Many of those are in use at once, so more are kept.
    has_waited: bool = False


class LocalPool:
    def __init__(
        self, resources: Resources, environ: Mapping[str, str] | None = None, gpu: int | None = None
    ) -> None:
        """`environ` is added to each worker's variables. With `gpu`, they use only that one."""
        self._gpu = gpu
        self.environments: dict[str, Described] = {}
        self._resources = resources
        self._environ = dict(environ or {})
        self._running: dict[str, Environment] = {}
        self._stop = threading.Event()
        self.cores = Cores(resources.jobs, self._stop)
        self._lock = threading.Lock()
        self._idle: list[_Child] = []
        self._eager = KeptEagerRuns()
        self._harmful: set[tuple[str, tuple[str, ...]]] = set()
        self._slots: queue.SimpleQueue[GpuSlot] | None = None
        self._slot_counts: Counter[GpuSlot | None] = Counter({None: resources.jobs})
        self._slots_lock = threading.Lock()
        self._without_gpus: set[str] = set()

    def add_environment(self, argument: str) -> None:
        environment = Environment(*split_label(argument), self._stop, self._environ)
        label = environment.described.label
        if self._running.setdefault(label, environment) is not environment:
            environment.close()
            raise InputError(
                f"two environments would both be called {label!r}; "
                "name them apart with --python LABEL=EXE"
            )
        self.environments[label] = environment.described

    def readiness(self, target: Target) -> Readiness:
        environment = self._running[target.env]
        if known := environment.tested(target.runner, target.device):
            return known
        with self._slot_for(target) as slot:
            # With no GPU every runner fails alike, and each self-test would import torch.
            if target.device == "cuda" and slot is None:
                plain = environment.readiness("eager", "cuda", None, keep=Worker.close)
                if plain.problem:
                    return plain
            return environment.readiness(
                *(target.runner, target.device, slot),
                keep=lambda worker: self._put_back(_Child(_Kind(target, None, slot), worker), True),
            )

    def attempt(self, task: Task, target: Target, fresh: bool, resources: Resources) -> Outcome:
        if isinstance(task, RunScript) and forks(target.device) and _needs_only_torch(task):
            return self._forked_script(task, target, resources)
        # What is run again to be sure of it takes nothing from an earlier run.
        shares_eager = isinstance(task, Compare) and not fresh
        # A file's sides each get a fresh process from any child.
        fresh = fresh and isinstance(task, Compare) and task.case.shares_process
        # Where a new worker is cheap, it pays to try without the eager runs that few cases need.
        quick = forks(target.device) and not fresh
        outcome = self._ask(task, target, fresh, resources, not quick, shares_eager)
        outcome = outcome or self._ask(task, target, fresh, resources, True, shares_eager)
        assert outcome is not None
        return outcome

    def forget_eager_runs(self) -> None:
        """Before another run, by which the files that a case reads may have changed."""
        self._eager = KeptEagerRuns()

    def stop(self) -> None:
        self._stop.set()

    def retire_idle(self) -> None:
        while self._idle:
            self._idle.pop().worker.close()

    def close(self) -> None:
        self.stop()
        self.retire_idle()
        for environment in self._running.values():
            environment.close()

    def _ask(
        self,
        task: Task,
        target: Target,
        fresh: bool,
        resources: Resources,
        thorough: bool,
        shares_eager: bool,
    ) -> Outcome | None:
        request = {
            "do": "task",
            "task": task,
            "runner": target.runner,
            "device": target.device,
            "forks": forks(target.device),
            "thorough": thorough,
            "eager": self._eager.of(task, target) if shares_eager else None,
        }
        with self._slot_for(target) as slot, self.cores.taken():
            child, reusable, started = None, False, time.monotonic()
            try:
                kind = _Kind(target, self._to_preload(task, target), slot, isinstance(task, Grow))
                child = (None if fresh else self._take(kind)) or self._start(kind, task, resources)
                started = time.monotonic()
                ask = functools.partial(
                    child.worker.ask, timeout=resources.seconds_for(task), memory=resources.memory
                )
                reply = ask(request)
                while "unbuilt" in reply:
                    started += self._await_kernels(child, reply["unbuilt"])
                    reply = ask({"build": []})
                if reply["outcome"] is None:
                    return None
                outcome, reusable = msgspec.convert(reply["outcome"], Outcome), reply["reusable"]
                self._eager.add(task, target, reply["eager"])
            except WorkerLost as lost:
                outcome = from_loss(lost)
            finally:
                if child is not None:
                    self._put_back(child, reusable and not fresh)
        return replace(outcome, seconds=round(time.monotonic() - started, 3))

    def _await_kernels(self, child: _Child, kernels: list[str]) -> float:
        """Gives the seconds that it took, which are not the case's own."""
        started, child.has_waited = time.monotonic(), True
        self.cores.await_kernels(
            child.kind.target.env, kernels, lambda batch: child.worker.ask({"build": batch})
        )
        return time.monotonic() - started

    def _forked_script(self, script: RunScript, target: Target, resources: Resources) -> Outcome:
        request = {"do": "task", "task": script}
        started = time.monotonic()
        try:
            environment = self._running[target.env]
            with self.cores.taken(), contextlib.closing(environment.script_worker()) as worker:
                seconds = resources.seconds_for(script)
                reply = worker.ask(request, timeout=seconds, memory=resources.memory)
            outcome = msgspec.convert(reply["outcome"], Outcome)
        except WorkerLost as lost:
            outcome = from_loss(lost)
        return replace(outcome, seconds=round(time.monotonic() - started, 3))

    def _to_preload(self, task: Task, target: Target) -> tuple[str, ...] | None:
        if (
            isinstance(task, RunScript | Grow)
            or task.case.shares_process
            or not forks(target.device)
        ):
            return None
        statements = imports.opening(task.case.source, Path(task.case.path).parent)
        return () if (target.env, statements) in self._harmful else statements

    def _start(self, kind: _Kind, task: Task, resources: Resources) -> _Child:
        runner, device, env = kind.target
        worker = self._running[env].worker(runner, device, kind.slot)
        if not kind.preloaded:
            return _Child(kind, worker)
        request = {"do": "preload", "statements": kind.preloaded}
        harmless = False
        try:
            with contextlib.suppress(WorkerLost):
                seconds = resources.seconds_for(task)
                harmless = worker.ask(request, timeout=seconds, memory=resources.memory)["harmless"]
        finally:
            if not harmless:
                worker.close()
        if harmless:
            return _Child(kind, worker)
        self._harmful.add((env, kind.preloaded))
        return self._start(kind._replace(preloaded=()), task, resources)

    def _take(self, kind: _Kind) -> _Child | None:
        with self._lock:
            child = next((child for child in reversed(self._idle) if child.kind == kind), None)
            if child is not None:
                self._idle.remove(child)
            return child

    def _put_back(self, child: _Child, reusable: bool) -> None:
        child.served += 1
        if reusable and child.served < _CASES_PER_CHILD:
            with self._lock:
                self._idle.append(child)
                alike = (slot := child.kind.slot), child.has_waited
                beside = [each for each in self._idle if (each.kind.slot, each.has_waited) == alike]
                most = self._slot_counts[slot] * (
                    slot.idle_workers if slot else limits.IDLE_WORKERS
                )
                if len(beside) <= (self.cores.most_waiting if child.has_waited else most):
                    return
                self._idle.remove(child := beside[0])
        child.worker.close()

    @contextlib.contextmanager
    def _slot_for(self, target: Target) -> Iterator[GpuSlot | None]:
        """Waits for room on a GPU. With no GPU the self-test goes ahead, and says why it fails."""
        slots = self._gpu_slots(target.env) if target.device == "cuda" else None
        if slots is None:
            yield None
            return
        slot = slots.get()
        try:
            yield slot
        finally:
            slots.put(slot)

    def _gpu_slots(self, env: str) -> queue.SimpleQueue[GpuSlot] | None:
        with self._slots_lock:
            if self._slots is None and env not in self._without_gpus:
                free = self._running[env].free_gpu_memory(self._gpu)
                if not free:
                    self._without_gpus.add(env)
                    return None
                self._slots = queue.SimpleQueue()
                jobs, memory = self._resources.jobs, self._resources.memory
                for slot in share_out(free, jobs, memory, self._gpu):
                    self._slots.put(slot)
                    self._slot_counts[slot] += 1
            return self._slots


def _needs_only_torch(script: RunScript) -> bool:
    """Other code, or a variable that it sets, may have to come before torch is imported."""
    imported = set(re.findall(r"(?m)^\s*(?:from|import) (\w+)", script.source))
    is_plain = not re.search(r"environ|__import__|importlib|runpy|exec\(", script.source)
    return is_plain and imported <= {"torch", "thunder", "pytest", *sys.stdlib_module_names}


def from_loss(lost: WorkerLost) -> Outcome:
    if lost.stage.get("runner") == "":
        cause = f"gradharness failed: the worker {lost.cause} in gradharness's own part of the work"
        return Outcome(Status.INTERNAL, cause, traceback=lost.output)
    in_eager = lost.stage.get("runner") == "eager"
    cause = f"the worker {lost.cause}" + (" while running the case eagerly" if in_eager else "")
    mismatch = Mismatch(
        call=lost.stage.get("call", 0),
        ambient=lost.stage.get("ambient", "grad"),
        aspect=str(lost.status),
        kind=IN_EAGER if in_eager else "in_compiler",
        where="process",
        expected="the call returns",
        actual=f"{cause}\n\n{lost.output[-2000:]}".strip(),
    )
    replay = msgspec.convert(lost.stage.get("replay", {}), Replay)
    return Outcome(lost.status, cause, mismatches=(mismatch,), replay=replay)
