"""Runs every case of a shard on every target that it is meant for."""

import hashlib
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from gradharness.core.case import Case
from gradharness.core.result import Result, Target
from gradharness.execute import order
from gradharness.execute.distinct import REPEATED, Distinct
from gradharness.execute.engine import Engine
from gradharness.execute.progress import track
from gradharness.grammar.suites import Suite
from gradharness.store.journal import Journal
from gradharness.store.run import NotRun, Plan, Run, TargetInfo


@dataclass
class Work:
    # In their order, less what the journal holds already.
    items: list[tuple[Case, Target]] = field(default_factory=list)
    # For those that are run only if they bring a new graph, who can tell; and those that did not.
    if_new: dict[tuple[str, Target], Distinct] = field(default_factory=dict)
    repeats: set[tuple[str, Target]] = field(default_factory=set)


def shard(cases: Sequence[Case], index: int, count: int) -> list[Case]:
    """Dealt out in the order of their sources' hashes, so that sizes differ by one at most."""

    def place(case: Case) -> tuple[bytes, str]:
        return hashlib.sha256(case.source.encode(errors="backslashreplace")).digest(), case.id

    dealt = {case.id for case in sorted(cases, key=place)[index - 1 :: count]}
    return [case for case in cases if case.id in dealt]


def plan(engine: Engine, journal: Journal, suite: Suite, targets: Sequence[Target]) -> Work:
    run = journal.run
    index, count = run.header.arguments.shard
    cases = shard(suite.cases, index, count)
    for case in cases:
        if case.id not in run.cases:
            journal.add(case)
    run.cases = {case.id: case for case in cases}  # in order, if one was on a damaged line
    if count > 1 and run.plan is None:
        journal.add(Plan({c.id: at for at, c in enumerate(suite.cases) if c.id in run.cases}))
    cases, queues, work = order.by_coverage(cases), [], Work()
    for target in targets:
        named = target.runner in run.header.arguments.runners
        reasons = [suite.leaves_out(case, target.runner, target.device, named) for case in cases]
        given = [case for case, why in zip(cases, reasons, strict=True) if not why]
        if doubtful := [c.id for c in given if suite.needs_a_new_graph(c, target.runner)]:
            distinct = Distinct(engine, target, given)
            work.if_new |= {(case, target): distinct for case in doubtful}
        queues.append([(case, target) for case in given if (case.id, target) not in run.results])
        left_out = Counter(reasons) + Counter(suite.skipped if index == 1 else {})  # a merge adds
        planned = left_out.pop("", 0)
        versions = engine.environments[target.env].versions
        if target not in run.targets:
            journal.add(TargetInfo(target, versions, [], "", True, planned, dict(left_out)))
    work.items = list(order.in_turns(queues))
    return work


def execute(
    engine: Engine,
    journal: Journal,
    work: Work,
    then: Callable[[Result], None],
    deadline: float = math.inf,
) -> None:
    """From `deadline` on, by the monotonic clock, a case is started only as its target's first."""
    described: set[Target] = set()
    first = {target: case for case, target in reversed(work.items)}

    def is_due(item: tuple[Case, Target]) -> bool:
        return time.monotonic() < deadline or first[item[1]] is item[0]

    def evaluate(item: tuple[Case, Target]) -> None:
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

    for _ in track("running", engine.map(evaluate, filter(is_due, work.items)), len(work.items)):
        pass
    _count_repeats(journal, work)


def _count_repeats(journal: Journal, work: Work) -> None:
    """In place of an earlier run's count, since a resumed run goes through those cases again."""
    repeats = Counter(target for _, target in work.repeats)
    for info in journal.run.asked:
        if more := repeats[info.target] - info.left_out.get(REPEATED, 0):
            left_out = dict(Counter(info.left_out) + Counter({REPEATED: more}))
            journal.add(replace(info, planned=info.planned - more, left_out=left_out))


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
