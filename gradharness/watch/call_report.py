"""Gathers what the checks of one call find, and writes it down again whenever that grows."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from gradharness.core import limits
from gradharness.core.case import WatchedCase
from gradharness.core.result import UNCHECKED, CheckScope, Mismatch, Status
from gradharness.core.watch_log import CallEntry, zero_throughout
from gradharness.watch import judging, log
from gradharness.watch.eager import threads
from gradharness.watch.graphs import Graph
from gradharness.watch.judging import Progress

_ONLY_GRAPHS = "only its graphs were checked, since"


@dataclass
class CallReport:
    log: log.Log
    # As FILE:LINE, and as the file with the name of what was compiled.
    place: str
    name: str
    # With all that is known before any check.
    entry: CallEntry
    # That of the whole call, and of its recomputation; and those of its graphs.
    whole: list[Progress] = field(default_factory=list)
    parts: list[tuple[Graph, Progress]] = field(default_factory=list)
    graphs: list[Graph] = field(default_factory=list)
    # Why the whole was not tried; and a status that holds whatever the checks say.
    problem: str = ""
    status: Status | None = None
    is_one_graph: bool = False
    is_over: bool = False
    problem_in_saving: str = ""

    @property
    def is_whole(self) -> bool:
        """Whether eager ran the whole call, and had nothing to doubt."""
        verdicts = self.whole[-1].verdicts if self.whole else ()
        return bool(verdicts) and not verdicts[0].is_in_doubt

    def close(self, problem: str = "", save: Callable[[], WatchedCase] | None = None) -> None:
        """Once the call has ended. Its backward is yet to come."""
        self.problem, self.is_over = problem or self.problem, True
        self.write(save)

    def write(self, save: Callable[[], WatchedCase] | None = None) -> None:
        if not self.is_over:  # as in a backward inside the call
            return
        self.entry = entry = self._current()
        symptoms = {m.symptom: m for m in reversed(entry.mismatches)}
        news = {(self.name, entry.check.state, symptom) for symptom in symptoms} - self.log.told
        self.log.told |= news
        for mismatch in reversed(symptoms.values()):
            if (self.name, entry.check.state, mismatch.symptom) in news:
                log.say(f"{self.place} differs from eager in {mismatch.sentence}")
        self.log.add(entry)  # first, since saving takes a while and the program may be killed
        if news and save and not entry.saved and self.log.saved_calls < limits.SAVED_CALLS:
            self.log.saved_calls += 1
            if problem := threads.attempt(functools.partial(self._save, save)):
                self.problem_in_saving = f"the call could not be saved for narrowing: {problem}"
            self.log.add(self._current())

    def _save(self, save: Callable[[], WatchedCase]) -> None:
        self.entry = replace(self.entry, saved=save())

    def _current(self) -> CallEntry:
        used = [p for p in (*self.whole, *(p for _, p in self.parts)) if not p.is_dropped]
        ran = [progress for progress in used if progress.verdicts]
        verdicts = [verdict for progress in ran for verdict in progress.verdicts]
        # A graph, or a recomputation, may have run under another mode than the call.
        ambient = self.entry.check.ambient
        mismatches = _limited([replace(m, ambient=ambient) for v in verdicts for m in v.mismatches])
        resolutions = [v.resolution for v in verdicts if v.resolution is not None]
        by_graphs = [graph for graph, progress in self.parts if progress.verdicts]
        has_whole = any(progress.verdicts for progress in self.whole)
        has_numbers = any(verdict.has_numbers for verdict in verdicts)
        status = self._status(ran, mismatches, is_blind=has_numbers and not resolutions)
        worst = judging.worst_of(verdict.worst for verdict in verdicts)
        check = replace(
            self.entry.check,
            scope=CheckScope.CALL if self.is_whole or not self.parts else CheckScope.GRAPHS,
            status=str(status),
            resolution=max(resolutions, default=None),
            has_gradients=any(progress.has_gradients for progress in ran),
        )
        if worst:
            check = replace(
                check,
                where=worst.where,
                error=worst.error,
                eager_error=worst.eager_error,
                is_fault=worst.is_mismatch,
            )
        return replace(
            self.entry,
            check=check,
            gpu=next((progress.gpu for progress in used if progress.gpu is not None), None),
            mismatches=mismatches,
            noted=_limited([replace(m, ambient=ambient) for v in verdicts for m in v.noted]),
            notes=tuple(dict.fromkeys(self._notes(bool(by_graphs), verdicts))),
            eager_raised=any(progress.eager_raised for progress in ran),
            graphs=_serials(self.graphs),
            graphs_checked=_serials(self.graphs if has_whole else by_graphs),
            operations=self._operations(),
            is_zero=zero_throughout(verdict.is_zero for verdict in verdicts),
        )

    def _status(self, ran: list[Progress], mismatches: Sequence[Mismatch], is_blind: bool) -> str:
        if any(m.aspect == "exception" and "raises" in m.kind for m in mismatches):
            return Status.ERROR
        if mismatches:
            return Status.MISMATCH
        if self.status or not ran:
            return self.status or UNCHECKED
        # Where the whole is in doubt, its graphs may not be.
        deciding = [progress for progress in ran if progress not in self.whole] or ran
        is_doubted = any(progress.verdicts[0].is_in_doubt for progress in deciding)
        return (
            Status.INCONCLUSIVE if is_blind or (is_doubted and not self.is_whole) else Status.AGREE
        )

    def _notes(self, has_graphs: bool, verdicts: Sequence[judging.Verdict]) -> Iterator[str]:
        for problem in filter(None, [self.problem, *(p.problem for p in self.whole)]):
            yield (
                f"{_ONLY_GRAPHS} {problem}" if has_graphs else f"a call was not checked: {problem}"
            )
        for _, progress in self.parts:
            if progress.problem and not progress.is_dropped:
                yield f"a graph was not checked: {progress.problem}"
        yield from (note for verdict in verdicts for note in verdict.notes)
        yield from filter(None, [self.problem_in_saving])

    def _operations(self) -> tuple[int, int] | None:
        if self.is_one_graph:
            return 1, 1  # eager may run others, on a fast path or in a check that dynamo folds away
        inside = [graph.operations for graph in self.graphs]
        if not (self.whole and (every := self.whole[0].operations) and inside) or None in inside:
            return None
        return every, min(every, sum(filter(None, inside)))


def _serials(graphs: Sequence[Graph]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(graph.serial for graph in graphs))


def _limited(mismatches: Sequence[Mismatch]) -> tuple[Mismatch, ...]:
    counts: Counter[object] = Counter()
    kept = []
    for mismatch in {mismatch.site: mismatch for mismatch in mismatches}.values():
        counts[mismatch.symptom] += 1
        if counts[mismatch.symptom] <= limits.MISMATCHES_PER_SYMPTOM:
            kept.append(mismatch)
    return tuple(kept)
