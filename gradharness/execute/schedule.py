"""Runs every case of a shard on every target that it is meant for."""

import hashlib
import itertools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from gradharness.core import runner_names
from gradharness.core.case import Case
from gradharness.core.result import Result, Target
from gradharness.execute import order
from gradharness.execute.distinct import REPEATED, Distinct
from gradharness.execute.engine import Engine
from gradharness.execute.progress import track
from gradharness.grammar.suites import Suite
from gradharness.store.journal import Journal
from gradharness.store.run import NotRun, Plan, Run, TargetInfo

_NOT_FOR_DRAWN = "a runner that --runner does not name gets no program of --fuzz"
UNDRAWN = "--fuzz stopped before it had drawn them, for want of time or of a runner"

Item = tuple[Case, Target]


def shard(cases: Sequence[Case], index: int, count: int) -> list[Case]:
    """Dealt out in the order of their sources' hashes, so that sizes differ by one at most."""

    def place(case: Case) -> tuple[bytes, str]:
        return hashlib.sha256(case.source.encode(errors="backslashreplace")).digest(), case.id

    dealt = {case.id for case in sorted(cases, key=place)[index - 1 :: count]}
    return [case for case in cases if case.id in dealt]


class Work:
    """What each target is to run. The programs of `--fuzz` are added as they are drawn."""

    def __init__(
        self, engine: Engine, journal: Journal, suite: Suite, targets: Sequence[Target], drawn: int
    ) -> None:
        """`drawn` is how many programs `--fuzz` is to add."""
        self._engine, self._journal, self._suite, self._undrawn = engine, journal, suite, drawn
        # In their order, less what the journal held already.
        self.items: list[Item] = []
        # For those that run only if they bring a new graph, who can tell; and those that did not.
        self.if_new: dict[tuple[str, Target], Distinct] = {}
        self.repeats: set[tuple[str, Target]] = set()
        # For each target, how many cases it leaves out for each reason, and gets for none.
        skipped = (
            suite.skipped if journal.run.header.arguments.shard[0] == 1 else {}
        )  # a merge adds
        self._reasons = {target: Counter(skipped) for target in targets}

    def begin(self, drawn: Mapping[int, Case]) -> list[Item]:
        """With the shard's part of the suite, and the first of the drawn programs by number."""
        run = self._journal.run
        own = {case.id for case in shard(self._suite.cases, *run.header.arguments.shard)}
        placed = {at: case for at, case in enumerate(self._suite.cases) if case.id in own}
        return self._add(placed, drawn)

    def add(self, drawn: Mapping[int, Case]) -> list[Item]:
        return self._add({}, drawn)

    @property
    def expected(self) -> int:
        """How many items there will have been in the end."""
        return len(self.items) + self._undrawn * sum(map(self._gets_drawn, self._reasons))

    def _add(self, placed: Mapping[int, Case], drawn: Mapping[int, Case]) -> list[Item]:
        run, suite = self._journal.run, self._suite
        placed = {**placed, **{len(suite.cases) + number: case for number, case in drawn.items()}}
        for case in placed.values():
            if case.id not in run.cases:
                self._journal.add(case)
            run.cases[case.id] = run.cases.pop(case.id)  # in order, if one was on a damaged line
        if run.header.arguments.shard[1] > 1:
            self._journal.add(Plan({case.id: at for at, case in placed.items()}))
        self._undrawn -= len(drawn)
        cases, grown, queues = order.by_coverage(list(placed.values())), set(drawn.values()), []
        for target, counted in self._reasons.items():
            named = target.runner in run.header.arguments.runners
            reasons = [
                _NOT_FOR_DRAWN * (not self._gets_drawn(target))
                if case in grown
                else suite.leaves_out(case, target.runner, target.device, named)
                for case in cases
            ]
            given = [case for case, why in zip(cases, reasons, strict=True) if not why]
            if doubtful := [c.id for c in given if suite.needs_a_new_graph(c, target.runner)]:
                distinct = Distinct(self._engine, target, given)
                self.if_new |= {(case, target): distinct for case in doubtful}
            queues.append(
                [(case, target) for case in given if (case.id, target) not in run.results]
            )
            counted.update(reasons)
        self.count()
        self.items += (items := list(order.in_turns(queues)))
        return items

    def count(self) -> None:
        """Journals how many cases each target gets, and why it does not get the others."""
        repeats = Counter(target for _, target in self.repeats)
        for target, counted in self._reasons.items():
            later = UNDRAWN if self._gets_drawn(target) else _NOT_FOR_DRAWN
            left_out = counted + Counter({later: self._undrawn, REPEATED: repeats[target]})
            planned = left_out.pop("", 0) - repeats[target]
            versions = self._engine.environments[target.env].versions
            known = self._journal.run.targets.get(target)
            info = known or TargetInfo(target, versions, [], "", asked=True)
            if (info := replace(info, planned=planned, left_out=dict(left_out))) != known:
                self._journal.add(info)

    def targets_of_drawn(self) -> list[Target]:
        return list(filter(self._gets_drawn, self._reasons))

    def can_run_drawn(self) -> bool:
        return any(not self._engine.pool.readiness(t).problem for t in self.targets_of_drawn())

    def _gets_drawn(self, target: Target) -> bool:
        named = self._journal.run.header.arguments.runners
        return target.runner in (named or runner_names.defaults("operators"))


def execute(
    engine: Engine,
    journal: Journal,
    work: Work,
    rounds: Iterator[Mapping[int, Case]],
    then: Callable[[Result], None],
    deadline: float = math.inf,
) -> None:
    """From `deadline` on, by the monotonic clock, a case is started only as its target's first."""
    described: set[Target] = set()
    begun = work.begin(next(rounds, {}))
    first = {target: case for case, target in reversed(begun)}
    items = itertools.chain(begun, itertools.chain.from_iterable(map(work.add, rounds)))

    def is_due(item: Item) -> bool:
        return time.monotonic() < deadline or first.get(item[1]) is item[0]

    def evaluate(item: Item) -> None:
        if not is_due(item):  # it has waited for a thread
            return
        case, target = item
        if (distinct := work.if_new.get((case.id, target))) and not distinct.is_new(case):
            work.repeats.add((case.id, target))
            return
        # Journalled on this thread, so that an interrupt of the main one loses nothing finished.
        outcome = engine.result_of(case, target)
        if target not in described:
            describe(engine, journal, [target])
            described.add(target)
        journal.add(result := Result(case.id, target, outcome))
        then(result)

    for _ in track("running", engine.map(evaluate, filter(is_due, items)), work.expected):
        pass
    work.count()


def not_run(run: Run, work: Work) -> list[NotRun]:
    cases = defaultdict(list)
    for case, target in work.items:
        if (case.id, target) not in run.results and (case.id, target) not in work.repeats:
            cases[target].append(case.id)
    return [NotRun(*each) for each in cases.items()]


def describe(engine: Engine, journal: Journal, targets: Iterable[Target]) -> None:
    """Journals what each target's self-test showed."""
    for target in targets:
        readiness = engine.pool.readiness(target)
        planned = journal.run.targets.get(target) or TargetInfo(target, {}, [], "", asked=False)
        versions = engine.environments[target.env].versions | readiness.versions
        info = replace(planned, versions=versions, shims=readiness.shims, problem=readiness.problem)
        if info != journal.run.targets.get(target):
            journal.add(info)
