"""What is kept about one compiled object from call to call, and which state a call is in."""

import functools
import os
import platform
import sys
import time
import weakref
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.weak import WeakIdKeyDictionary

from gradharness.core import limits
from gradharness.core.result import UNCHECKED, CheckedCall, CheckScope
from gradharness.core.runner_specs import AS_COMPILED
from gradharness.core.watch_log import CallEntry, CompiledEntry, Orders
from gradharness.watch import log, schedule
from gradharness.watch.call_report import CallReport
from gradharness.watch.compilers import Compiler
from gradharness.watch.eager import threads
from gradharness.watch.eager.saved_call import Call
from gradharness.watch.not_finite import NotFinite
from gradharness.watch.observing import CallState
from gradharness.watch.places import SourcePlace
from gradharness.worker.setup import distributed
from gradharness.worker.state.snapshot import version_of

# So that what is compiled anew in each turn of a loop has one watcher.
_watchers: Any = WeakIdKeyDictionary()
_at_place: dict[object, list["Watcher"]] = {}


def of(orders: Orders, place: SourcePlace, fn: Any, compiler: Compiler) -> "Watcher":
    owner, function = getattr(fn, "__self__", fn), getattr(fn, "__func__", None)
    key = place, function, repr(compiler)
    alike = _at_place.setdefault((place, getattr(fn, "__code__", type(fn))), [])
    try:
        known = _watchers.setdefault(owner, {})
    except TypeError:  # it cannot be referred to weakly
        known = {}
    if key not in known:
        if len(alike) < limits.WATCHED_PER_PLACE:
            alike.append(Watcher(orders, place, name_of(fn), compiler))
        known[key] = alike[-1]
    return known[key]  # type: ignore[no-any-return]


class Watcher:
    """It refers only weakly to what it watches."""

    def __init__(self, orders: Orders, place: SourcePlace, name: str, compiler: Compiler) -> None:
        self.orders, self.place, self.name, self.compiler = orders, place, name, compiler
        self._start()

    def _start(self) -> None:
        self._process, self._is_called = os.getpid(), False
        self.log = log.of_process(self.orders.folder, self._process)
        self.index = self.log.new_index()
        self.schedule, self.not_finite = schedule.Schedule(self.orders.every), NotFinite()
        self._modules: list[weakref.ref[torch.nn.Module]] = []
        self._tensors: list[weakref.ref[torch.Tensor]] = []
        # By state, why eager was stopped in the last calls; and whether it ran the very last whole.
        self.stops: dict[str, list[str]] = defaultdict(list)
        self.ran_whole = False
        # The types of error that a call has been checked for.
        self.errors: set[type] = set()
        # The ambient modes so far, in order; and the last call's report, if it was checked.
        self.ambients: dict[str, None] = {}
        self.latest: CallReport | None = None
        # By which a call knows that another thread has made one too.
        self.under_way = self.started = 0
        self._announce()

    def count(self, call: Call) -> tuple[int, str]:
        """Returns the call's number, and why it is due for a check, or nothing."""
        if self._process != os.getpid():
            self._start()
        if not self._is_called:
            self._is_called = True
            self._announce()  # its rank may not have been known when it was compiled
            self.look_into(call)
        return self.log.count_call(self.index), self.schedule.reason(self._state(call))

    def report_unchecked(self, number: int, ambient: str, reason: str, problem: str) -> None:
        self.new_report(number, ambient, reason).close(problem)

    def new_report(self, number: int, ambient: str, reason: str) -> CallReport:
        flags = [module.training for ref in self._modules if (module := ref()) is not None]
        state = f"{ambient}, {'train' if any(flags) else 'eval'}" if flags else ambient
        check = CheckedCall(number, ambient, state, reason, CheckScope.CALL, UNCHECKED)
        entry = CallEntry(self.index, check)
        file, line, _ = self.place
        return CallReport(self.log, f"{file}:{line}", f"{file}: {self.name}", entry)

    def look_into(self, call: Call) -> None:
        """Finds the modules and tensors whose flags are read before each call."""

        def look() -> None:
            lasting = [v if isinstance(v, torch.nn.Module) else None for v in _given(call)]
            state = CallState(Call(call.fn, tuple(lasting), {}), ())
            self._modules = list(map(weakref.ref, state.modules.values()))
            distinct = {id(tensor): tensor for tensor in state.tensors.values()}
            self._tensors = list(map(weakref.ref, distinct.values()))

        threads.attempt(look)

    def versions(self, call: Call) -> list[int]:
        """They tell afterwards whether anything that a call read has been written to."""
        tensors = (*(ref() for ref in self._tensors), *_given(call))
        with torch._C.DisableTorchFunction():
            return [version_of(t) for t in tensors if isinstance(t, torch.Tensor)]

    def _state(self, call: Call) -> Hashable:
        with torch._C.DisableTorchFunction():
            tensors = (ref() for ref in self._tensors)
            return (
                torch.is_grad_enabled(),
                torch.is_inference_mode_enabled(),
                torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"),
                torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
                bytes(bool(getattr(ref(), "training", False)) for ref in self._modules),
                bytes(t.requires_grad for t in tensors if isinstance(t, torch.nn.Parameter)),
                *[
                    (id(value), value.training)
                    if isinstance(value, torch.nn.Module)
                    else value.requires_grad
                    for value in _given(call)
                    if isinstance(value, torch.Tensor | torch.nn.Module)
                ],
            )

    def _announce(self) -> None:
        rank = torch.distributed.get_rank() if distributed.is_in_use() else 0
        versions = {"torch": str(torch.__version__), "python": platform.python_version()}
        if not self.compiler.same_random:
            versions["thunder"] = str(sys.modules["thunder"].__version__)
        runner = self.compiler.runner
        # Private, in 2.6 and later: inside DDP, dynamo splits a graph where the buckets end.
        if runner == AS_COMPILED and DistributedDataParallel._get_active_ddp_module():
            runner += "+ddp"
        file, line, is_users = self.place
        self.log.add(
            CompiledEntry(
                self.index, file, line, self.name, runner, rank, time.time(), versions, is_users
            )
        )


def _given(call: Call) -> tuple[Any, ...]:
    return (*call.args, *call.kwargs.values())


def name_of(fn: Any) -> str:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return str(getattr(fn, "__qualname__", type(fn).__qualname__)).replace("<locals>.", "")
