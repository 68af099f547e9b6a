"""Follows the calls of one compiled object, and has those checked that are due."""

import functools
import itertools
import os
import platform
import sys
import threading
import time
import traceback
import weakref
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.weak import WeakIdKeyDictionary

from gradharness.core import limits
from gradharness.core.case import Case
from gradharness.core.result import Status
from gradharness.core.runner_specs import AS_COMPILED
from gradharness.core.watch_log import CompiledEntry, Orders
from gradharness.watch import call_report, log, schedule
from gradharness.watch.call_report import CallReport
from gradharness.watch.check import Check, Ending, Start, is_the_compilers
from gradharness.watch.compilers import Compiler
from gradharness.watch.eager import threads
from gradharness.watch.eager.saved_call import Call, SavedCall
from gradharness.watch.graphs import Graph
from gradharness.watch.not_finite import NotFinite
from gradharness.watch.observing import Reach
from gradharness.watch.places import Place
from gradharness.worker.runners.graphs import take_breaks
from gradharness.worker.state import distributed, modes
from gradharness.worker.state.failure import describe, headline
from gradharness.worker.state.snapshot import version_of

# After this many calls in a row that eager could not run whole, it is not tried again.
_MOST_STOPS = 2
_WRITTEN_SINCE = "what it read had been written to by the time that was known"


class _Thread(threading.local):
    # The call that it is in, whose check covers all that this one calls.
    call: "_Running | None" = None


thread = _Thread()
_calls = itertools.count(1)
# So that what is compiled anew in each turn of a loop has one watcher.
_watchers: Any = WeakIdKeyDictionary()
_at_place: dict[object, list["Watcher"]] = {}


def of(orders: Orders, place: Place, fn: Any, compiler: Compiler) -> "Watcher":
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

    def __init__(self, orders: Orders, place: Place, name: str, compiler: Compiler) -> None:
        self.orders, self.place, self.name, self.compiler = orders, place, name, compiler
        self._start()

    def _start(self) -> None:
        self._process, self._is_called = os.getpid(), False
        self.log = log.of_process(self.orders.folder, self._process)
        self.index = self.log.new_index()
        self.schedule, self.not_finite = schedule.Schedule(self.orders.every), NotFinite()
        self._modules: list[weakref.ref[torch.nn.Module]] = []
        self._tensors: list[weakref.ref[torch.Tensor]] = []
        # Why the last calls could not be run whole; and the errors that have been checked.
        self.stops: list[str] = []
        self.ran_whole = False
        self.errors: set[type] = set()
        # The ambient modes so far, in order; and the last call's report, if it was checked.
        self.ambients: dict[str, None] = {}
        self.latest: CallReport | None = None
        self.active = self.started = 0
        self._announce()

    def call(
        self, compiled: Callable[[], Any], call: Call, graph_defects: tuple[str, ...] = ()
    ) -> Any:
        """`compiled` is the program's call, which is made exactly once, and `call` its eager twin."""
        if self._process != os.getpid():
            self._start()
        if modes.in_backward() and _is_recomputing():
            return self._recomputed(compiled, call)
        if self.orders.stop_after and next(_calls) > self.orders.stop_after:
            raise SystemExit(0)
        if not self._is_called:
            self._is_called = True
            self._announce()  # its rank may not have been known when it was compiled
            self.look_into(call)
        reason = self.schedule.reason(self._state(call))
        running = _Running(self, call, self.log.count_call(self.index), reason)
        return running.run(compiled, graph_defects)

    def skip(self, problem: str) -> None:
        """Counts a call that could not even be made."""
        report = self.new_report(
            self.log.count_call(self.index), modes.current(), schedule.SCHEDULED
        )
        report.problem, report.is_over = problem, True
        report.write()

    def new_report(self, number: int, ambient: str, reason: str) -> CallReport:
        flags = [module.training for ref in self._modules if (module := ref()) is not None]
        state = f"{ambient}, {'train' if any(flags) else 'eval'}" if flags else ambient
        entry = call_report.first_entry(self.index, number, ambient, state, reason)
        file, line, _ = self.place
        return CallReport(self.log, f"{file}:{line}", f"{file}: {self.name}", entry)

    def look_into(self, call: Call) -> None:
        """Finds the modules and tensors whose flags are read before each call."""

        def look() -> None:
            lasting = [v if isinstance(v, torch.nn.Module) else None for v in _given(call)]
            state = Reach(Call(call.fn, tuple(lasting), {}), ())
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
                    id(value) if isinstance(value, torch.nn.Module) else value.requires_grad
                    for value in _given(call)
                    if isinstance(value, torch.Tensor | torch.nn.Module)
                ],
            )

    def _recomputed(self, compiled: Callable[[], Any], call: Call) -> Any:
        """Under a reentrant checkpoint only the recomputation has gradients, so it is checked as a
        part of the call that it repeats. Under the other kind they flow through the call itself.
        """
        report, self.latest = self.latest, None
        if report is None or modes.has_saved_tensors_hooks():
            return _Running(self, call, 0, "", is_followed=False).run(compiled)
        check = report.entry.check
        return _Running(self, call, check.call, check.reason, report).run(compiled)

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


class _Running:
    """One call, while it lasts."""

    def __init__(
        self,
        watcher: Watcher,
        call: Call,
        number: int,
        reason: str,
        report: CallReport | None = None,
        is_followed: bool = True,
    ) -> None:
        self._watcher, self._call, self._number, self._reason = watcher, call, number, reason
        self._report, self._is_followed = report, is_followed
        self._graphs: list[Graph] = []
        self._checked_runs: Counter[Graph] = Counter()
        self._whole: Check | None = None
        self._checks_graphs = self._has_new_graph = False

    def run(self, compiled: Callable[[], Any], graph_defects: tuple[str, ...] = ()) -> Any:
        watcher = self._watcher
        self._obstacle = _obstacle()
        if self._obstacle and self._reason:
            self._reported(modes.current()).problem = self._obstacle
        elif self._is_followed and not self._obstacle:
            self._before()
        thread.call, watcher.active, watcher.started = self, watcher.active + 1, watcher.started + 1
        is_alone, started = watcher.active == 1, watcher.started
        ending = None
        try:
            output = compiled()
            ending = Ending(output, graph_defects=graph_defects)
            return output
        except Exception as error:
            ending = Ending(error=error) if is_the_compilers(error) else None
            raise
        finally:
            try:
                if ending and self._is_followed and not self._obstacle:
                    if not is_alone or started != watcher.started:
                        ending = replace(ending, doubt="another thread was calling it meanwhile")
                    self._after(ending)
                elif self._report:
                    self._report.problem = self._obstacle or "it was interrupted"
                    self._report.is_over = True
                    self._report.write()
            finally:
                thread.call, watcher.active, ending = None, watcher.active - 1, None

    def run_graph(self, graph: Graph, compiled: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        self._graphs.append(graph)
        is_due = self._checks_graphs and self._checked_runs[graph] < limits.WATCHED_GRAPH_RUNS
        if self._obstacle or not self._is_followed or not (graph.is_new or is_due):
            return compiled(*args)
        self._has_new_graph, graph.is_new = self._has_new_graph or graph.is_new, False
        self._checked_runs[graph] += 1
        report = self._reported(self._start.surroundings.ambient, schedule.NEW_GRAPH)
        check = Check(
            Call(graph.module, args, {}), self._number, self._watcher.compiler, graph.input_names
        )
        report.parts.append((graph, check.progress))
        check.listener = functools.partial(report.write, self._saver())
        start = Start.now()
        try:
            output = compiled(*args)
        except Exception as error:
            if is_the_compilers(error):
                check.after_call(start, Ending(error=error))
            raise
        check.after_call(start, Ending(output))
        graph.operations = graph.operations or check.progress.operations
        return output

    def _before(self) -> None:
        watcher = self._watcher
        self._start = Start.now()
        if earlier := watcher.not_finite.earlier():
            self._report_earlier(*earlier)
            self._reason = self._reason or schedule.NOT_FINITE
        if not self._reason:
            self._versions = watcher.versions(self._call)
            return
        report = self._reported(self._start.surroundings.ambient)
        report.problem = _why_not_whole(self._start) or "".join(watcher.stops[_MOST_STOPS - 1 :])
        if not report.problem or not watcher.compiler.has_graphs:
            report.problem = ""
            self._whole = Check(self._call, self._number, watcher.compiler)
        # Whether eager can run the whole call is known only afterwards, when it is too late for them.
        self._checks_graphs = not (self._whole and self._whole.saved and watcher.ran_whole)

    def _after(self, ending: Ending) -> None:
        watcher, ambient = self._watcher, self._start.surroundings.ambient
        watcher.ambients[ambient] = None
        has_run = bool(self._graphs) or not watcher.compiler.has_graphs
        late = self._late_reason(ending) if has_run or ending.error else ""
        is_late = bool(late) and not self._reason
        if is_late:
            report = self._reported(ambient, late)
            report.problem = _why_not_whole(self._start)
            if watcher.versions(self._call) != self._versions:
                report.problem = _WRITTEN_SINCE
            if not report.problem:
                self._whole = Check(self._call, self._number, watcher.compiler)
        watcher.latest = report = self._report  # type: ignore[assignment]
        if report is None:
            return
        if not (has_run or ending.error):
            report.status, report.problem, self._whole = Status.NOT_COMPILED, "", None
        elif ending.error and watcher.compiler.refuses(ending.error):
            report.status, self._whole = Status.UNSUPPORTED, None
            report.problem = f"the compiler declined it: {headline(describe(ending.error))}"
        if whole := self._whole:
            report.whole.append(whole.progress)
            whole.after_call(self._start, ending, is_late)
            whole.listener = functools.partial(report.write, self._saver(whole.saved))
            why = whole.progress.problem or ("" if report.is_whole else "its numbers are in doubt")
            watcher.stops, watcher.ran_whole = [*watcher.stops[-1:], why] if why else [], not why
            if why and self._graphs and not report.parts:
                watcher.schedule.owed = schedule.AFTER_UNCHECKED
        for _, progress in report.parts:
            progress.is_dropped = report.is_whole and not progress.verdicts[1:]
        if not self._reason and report.parts and not report.is_whole:
            watcher.schedule.owed = schedule.AFTER_NEW_GRAPH
        if self._has_new_graph and self._number:
            watcher.look_into(self._call)  # a new graph may stand for new modules
        report.graphs, report.is_over = report.graphs or self._graphs, True
        breaks = (*report.entry.breaks, *take_breaks())
        report.entry = replace(report.entry, raised=bool(ending.error), breaks=breaks)
        report.write(self._saver(whole.saved if whole else None))

    def _late_reason(self, ending: Ending) -> str:
        watcher = self._watcher
        if ending.error:
            is_first = type(ending.error) not in watcher.errors
            watcher.errors.add(type(ending.error))
            return schedule.RAISED if is_first else ""
        call = self._number, self._start.surroundings.ambient
        return schedule.NOT_FINITE if watcher.not_finite.is_first(ending.output, call) else ""

    def _reported(self, ambient: str, reason: str = "") -> CallReport:
        if self._report is None:
            self._report = self._watcher.new_report(self._number, ambient, self._reason or reason)
        return self._report

    def _report_earlier(self, number: int, ambient: str) -> None:
        if not (self._watcher.latest and self._watcher.latest.entry.check.call == number):
            report = self._watcher.new_report(number, ambient, schedule.NOT_FINITE)
            report.problem, report.is_over = _WRITTEN_SINCE, True
            report.write()

    def _saver(self, saved: SavedCall | None = None) -> Callable[[], Case] | None:
        """Where there is no copy from before the call, it is saved as it stands by then."""
        watcher, surroundings = self._watcher, self._start.surroundings
        if not watcher.orders.saves:
            return None
        call = None if saved else self._call
        earlier = [mode for mode in watcher.ambients if mode != surroundings.ambient]

        def save() -> Case:
            from gradharness.watch import saving

            modes, tables = [*earlier[:1], surroundings.ambient], watcher.compiler.tables
            return saving.save(
                saved or SavedCall(call), surroundings, modes, tables, watcher.log.folder
            )  # type: ignore[arg-type]

        return save


def _obstacle() -> str:
    """Why not even its graphs can be checked."""
    if modes.in_transform():
        return "it is called inside a torch.func transform, whose tensors cannot be read"
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return "it is called while a CUDA graph is being captured"
    return ""


def _why_not_whole(start: Start) -> str:
    if names := start.surroundings.function_modes:
        return f"it runs under the mode {names[0]}"
    hooks = torch.nn.modules.module  # private, in 2.6 and later
    if (
        hooks._global_forward_hooks
        or hooks._global_forward_pre_hooks
        or hooks._global_backward_hooks
    ):
        return "the program has a hook on all modules"
    return ""


def _is_recomputing() -> bool:
    """By torch's checkpoint or another library's. A backward may also make calls of its own."""
    frames = traceback.walk_stack(None)
    return any("checkpoint" in str(frame.f_globals.get("__name__")) for frame, _ in frames)


def _given(call: Call) -> tuple[Any, ...]:
    return (*call.args, *call.kwargs.values())


def name_of(fn: Any) -> str:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return str(getattr(fn, "__qualname__", type(fn).__qualname__)).replace("<locals>.", "")
