"""Runs every case of a shard on every target that it is meant for."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gradharness.core.case import Case
from gradharness.core.result import Result, Target
from gradharness.execute.engine import Engine
from gradharness.execute.progress import track
from gradharness.grammar.suites import Suite
from gradharness.store.journal import Journal
from gradharness.store.run import Plan, TargetInfo


def shard(cases: Sequence[Case], index: int, count: int) -> list[Case]:
    """Dealt out in the order of their sources' hashes, so that sizes differ by one at most."""

    def place(case: Case) -> tuple[bytes, str]:
        return hashlib.sha256(case.source.encode(errors="backslashreplace")).digest(), case.id

    dealt = {case.id for case in sorted(cases, key=place)[index - 1 :: count]}
    return [case for case in cases if case.id in dealt]


def execute(engine: Engine, journal: Journal, suite: Suite, targets: Sequence[Target]) -> None:
    """Leaves out what the journal holds already."""
    run = journal.run
    index, count = run.header.arguments.shard
    cases = shard(suite.cases, index, count)
    for case in cases:
        if case.id not in run.cases:
            journal.add(case)
    run.cases = {case.id: case for case in cases}  # in order, if one was on a damaged line
    if count > 1 and run.plan is None:
        journal.add(Plan({c.id: at for at, c in enumerate(suite.cases) if c.id in run.cases}))
    work: list[tuple[Case, Target]] = []
    for target in targets:
        named = target.runner in run.header.arguments.runners or bool(suite.own_targets)
        meant = [case for case in cases if suite.own_targets.get(case.id) in (None, target[:2])]
        reasons = [suite.leaves_out(case, target.runner, target.device, named) for case in meant]
        given = (case for case, why in zip(meant, reasons, strict=True) if not why)
        work += [(case, target) for case in given if (case.id, target) not in run.results]
        left_out = Counter(reasons) + Counter(suite.skipped if index == 1 else {})  # a merge adds
        planned = left_out.pop("", 0)
        versions = engine.environments[target.env].versions
        if target not in run.targets:
            journal.add(TargetInfo(target, versions, [], "", True, planned, dict(left_out)))

    described: set[Target] = set()

    def evaluate(item: tuple[Case, Target]) -> None:
        # Journalled on this thread, so that an interrupt of the main one loses nothing finished.
        case, target = item
        outcome = engine.evaluate(case, target)
        if target not in described:
            describe(engine, journal, [target])
            described.add(target)
        journal.add(Result(case.id, target, outcome))

    for _ in track("running", engine.map(evaluate, work), len(work)):
        pass


def describe(engine: Engine, journal: Journal, targets: Iterable[Target]) -> None:
    """Journals what each target's self-test showed."""
    for target in targets:
        readiness = engine.pool.readiness(target)
        planned = journal.run.targets.get(target) or TargetInfo(target, {}, [], "", asked=False)
        versions = engine.environments[target.env].versions | readiness.versions
        journal.add(
            replace(planned, versions=versions, shims=readiness.shims, problem=readiness.problem)
        )
