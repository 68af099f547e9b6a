"""Makes one call of the program's, with the checks around it that are due."""

import functools
import itertools
import threading
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from gradharness.core import limits
from gradharness.core.case import WatchedCase
from gradharness.core.result import Status
from gradharness.core.text import headline
from gradharness.watch import schedule
from gradharness.watch.call_report import CallReport
from gradharness.watch.check import Check, Ending, Start
from gradharness.watch.compilers import is_the_compilers
from gradharness.watch.eager import cuda_graphs
from gradharness.watch.eager.saved_call import Call, SavedCall
from gradharness.watch.graphs import Graph
from gradharness.watch.watcher import Watcher
from gradharness.worker.runners.graphs import take_breaks
from gradharness.worker.state import modes
from gradharness.worker.state.failure import describe

# After eager has been stopped in this many calls in a row, only graphs are checked in that state.
_MOST_STOPS = 2
_WRITTEN_SINCE = "what it read had been written to by the time that its result was known"


class _Thread(threading.local):
    # The call that it is in, whose check covers all that this one calls.
    call: "Unchecked | None" = None


thread = _Thread()
_calls = itertools.count(1)


def make(
    watcher: Watcher, compiled: Callable[[], Any], call: Call, graph_defects: tuple[str, ...] = ()
) -> Any:
    """`compiled` is the program's call, which is made exactly once. `call` is the same in eager."""
    if modes.in_backward() and _is_recomputing():
        # Under a reentrant checkpoint only the recomputation has gradients, so it is checked as a
        # part of the call that it repeats. Under the other kind they flow through that call.
        report, watcher.latest = watcher.latest, None
        if report is None or modes.has_saved_tensors_hooks() or _obstacle():
            return Unchecked().run(compiled)
        repeated = report.entry.check
        return Followed(watcher, call, repeated.call, repeated.reason, report).run(compiled)
    if (most := watcher.orders.stop_after) and next(_calls) > most:
        raise SystemExit(0)
    number, reason = watcher.count(call)
    if obstacle := _obstacle():
        if reason:
            watcher.report_unchecked(number, modes.current(), reason, obstacle)
        return Unchecked().run(compiled)
    return Followed(watcher, call, number, reason).run(compiled, graph_defects)


class Unchecked:
    def run(self, compiled: Callable[[], Any]) -> Any:
        thread.call = self
        try:
            return compiled()
        finally:
            thread.call = None

    def run_graph(self, graph: Graph, compiled: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        return compiled(*args)


class Followed(Unchecked):
    """A call that is due if it has a `reason`, and that can become so by what happens in it."""

    def __init__(
        self,
        watcher: Watcher,
        call: Call,
        number: int,
        reason: str,
        report: CallReport | None = None,
    ) -> None:
        self._watcher, self._call, self._number = watcher, call, number
        self._reason, self._report = reason, report
        self._start = Start.now()
        self._graphs: list[Graph] = []
        self._checked_runs: Counter[Graph] = Counter()
        self._whole: Check | None = None
        self._checks_graphs = self._has_new_graph = False
        if earlier := watcher.not_finite.earlier():
            its_number, its_mode = earlier
            watcher.report_unchecked(its_number, its_mode, schedule.NOT_FINITE, _WRITTEN_SINCE)
            self._reason = reason or schedule.AFTER_UNCHECKED
        if self._reason:
            self._prepare(self._reported(self._reason))
        else:
            self._versions = watcher.versions(call)

    def run(self, compiled: Callable[[], Any], graph_defects: tuple[str, ...] = ()) -> Any:
        watcher = self._watcher
        watcher.under_way += 1
        watcher.started += 1
        started = watcher.started if watcher.under_way == 1 else None
        try:
            try:
                output = super().run(compiled)
            finally:
                watcher.under_way -= 1
                doubt = "" if started == watcher.started else "another thread called it meanwhile"
        except BaseException as error:
            if isinstance(error, Exception) and is_the_compilers(error):
                self._finish(Ending(error=error, doubt=doubt))
            elif self._report:
                self._report.close("it was interrupted")
            raise
        self._finish(Ending(output, doubt=doubt, graph_defects=graph_defects))
        return output

    def run_graph(self, graph: Graph, compiled: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        self._graphs.append(graph)
        is_due = self._checks_graphs and self._checked_runs[graph] < limits.WATCHED_GRAPH_RUNS
        if not (graph.is_new or is_due):
            return compiled(*args)
        self._has_new_graph |= graph.is_new
        graph.is_new = False
        self._checked_runs[graph] += 1
        report, compiler = self._reported(schedule.NEW_GRAPH), self._watcher.compiler
        check = Check(Call(graph.eager, args, {}), self._number, compiler, graph.input_names)
        report.parts.append((graph, check.progress))
        # To save it then would keep its inputs alive in backward, where a replay needs them freed.
        save = None if cuda_graphs.may_be_in_use() else self._saver(None)
        start, listener = Start.now(), functools.partial(report.write, save)
        try:
            output = compiled(*args)
        except Exception as error:
            if is_the_compilers(error):
                check.after_call(start, Ending(error=error), listener)
            raise
        check.after_call(start, Ending(output), listener)
        graph.operations = graph.operations or check.progress.operations
        return output

    def _prepare(self, report: CallReport) -> None:
        watcher = self._watcher
        stops = watcher.stops[report.entry.check.state]
        has_given_up = len(stops) >= _MOST_STOPS and watcher.compiler.has_graphs
        report.problem = stops[-1] if has_given_up else _why_not_whole(self._start)
        if not report.problem:
            self._whole = Check(self._call, self._number, watcher.compiler)
        # Whether eager can run the whole is known only afterwards, when it is too late for these.
        self._checks_graphs = not (self._whole and self._whole.saved and watcher.ran_whole)

    def _finish(self, ending: Ending) -> None:
        watcher = self._watcher
        watcher.ambients[self._start.surroundings.ambient] = None
        has_run = bool(self._graphs or ending.error or not watcher.compiler.has_graphs)
        if has_run and (reason := self._late_reason(ending)) and not self._reason:
            self._prepare_late(self._reported(reason))
            ending = replace(ending, is_late=True)
        watcher.latest = report = self._report
        if report is None:
            return
        if not has_run:
            report.status, report.problem, self._whole = Status.NOT_COMPILED, "", None
        elif ending.error and watcher.compiler.refuses(ending.error):
            report.status, self._whole = Status.UNSUPPORTED, None
            report.problem = f"the compiler declined it: {headline(describe(ending.error))}"
        save = self._saver(self._whole.saved if self._whole else None)
        if self._whole:
            self._whole.after_call(self._start, ending, functools.partial(report.write, save))
            self._conclude_whole(self._whole, report)
        elif self._has_new_graph and not self._reason:
            watcher.schedule.owed = schedule.AFTER_NEW_GRAPH
        if self._has_new_graph and self._number:
            watcher.look_into(self._call)  # it may stand for new modules
        report.graphs = report.graphs or self._graphs
        report.is_one_graph = len(self._graphs) == 1 and self._graphs[0].is_all_of(self._call.fn)
        breaks = (*report.entry.breaks, *take_breaks())
        report.entry = replace(report.entry, raised=bool(ending.error), breaks=breaks)
        report.close(save=save)

    def _conclude_whole(self, whole: Check, report: CallReport) -> None:
        watcher, progress = self._watcher, whole.progress
        report.whole.append(progress)
        stops = watcher.stops[report.entry.check.state]
        stops[:] = [*stops[-_MOST_STOPS:], progress.problem] if progress.problem else []
        watcher.ran_whole = report.is_whole
        if report.is_whole:  # a graph that has had its backward, inside the call, still counts
            for _, part in report.parts:
                part.is_dropped |= len(part.verdicts) < 2
        elif self._graphs and not self._checks_graphs:
            watcher.schedule.owed = schedule.AFTER_UNCHECKED

    def _late_reason(self, ending: Ending) -> str:
        watcher = self._watcher
        if ending.error:
            is_first = type(ending.error) not in watcher.errors
            watcher.errors.add(type(ending.error))
            return schedule.RAISED if is_first else ""
        call = None if self._reason else (self._number, self._start.surroundings.ambient)
        return schedule.NOT_FINITE if watcher.not_finite.is_first(ending.output, call) else ""

    def _prepare_late(self, report: CallReport) -> None:
        is_written = self._watcher.versions(self._call) != self._versions
        report.problem = _WRITTEN_SINCE if is_written else _why_not_whole(self._start)
        if not report.problem:
            self._whole = Check(self._call, self._number, self._watcher.compiler)

    def _reported(self, reason: str) -> CallReport:
        if self._report is None:
            ambient = self._start.surroundings.ambient
            self._report = self._watcher.new_report(self._number, ambient, reason)
        return self._report

    def _saver(self, saved: SavedCall | None) -> Callable[[], WatchedCase] | None:
        """Where there is no copy from before the call, it is saved as it stands by then."""
        watcher, surroundings = self._watcher, self._start.surroundings
        if not watcher.orders.saves:
            return None
        subject = saved or self._call
        # A call in another mode comes first, since a stale graph shows only after a change.
        earlier = [mode for mode in watcher.ambients if mode != surroundings.ambient][:1]

        def save() -> WatchedCase:
            from gradharness.watch import saving  # which most runs never need

            copied = subject if isinstance(subject, SavedCall) else SavedCall(subject)
            tables = watcher.compiler.tables | {"CALLS": (*earlier, surroundings.ambient)}
            return saving.save(copied, surroundings, tables, watcher.log.folder)

        return save


def _obstacle() -> str:
    """Why not even its graphs can be checked."""
    if modes.in_transform():
        return "it is called inside a torch.func transform, whose tensors cannot be read"
    return f"it is called while {cuda_graphs.CAPTURING}" if cuda_graphs.is_capturing() else ""


def _why_not_whole(start: Start) -> str:
    if names := start.surroundings.function_modes:
        return f"it runs under the mode {names[0]}"
    # Private, in 2.6 and later: they can be registered, but not listed.
    kinds = ("forward", "forward_pre", "backward", "backward_pre")
    if any(getattr(torch.nn.modules.module, f"_global_{kind}_hooks") for kind in kinds):
        return "the program has a hook on all modules"
    return ""


def _is_recomputing() -> bool:
    """By torch's checkpoint or another library's. A backward may also make calls of its own."""
    frames = traceback.walk_stack(None)
    return any("checkpoint" in str(frame.f_globals.get("__name__")) for frame, _ in frames)
