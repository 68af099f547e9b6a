"""Runs every case on every target that it is meant for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gradharness.case import Case
from gradharness.execute.engine import Engine
from gradharness.execute.journal import Journal
from gradharness.generate.suites import Suite
from gradharness.record import TargetInfo
from gradharness.report.progress import track
from gradharness.result import Outcome, Result, Target


def execute(engine: Engine, journal: Journal, suite: Suite, targets: Sequence[Target]) -> None:
    for case in suite.cases:
        journal.add(case)
    work: list[tuple[Case, Target]] = []
    for target in targets:
        named = target.runner in journal.run.header["arguments"]["runners"]
        reasons = [
            suite.leaves_out(case, target.runner, target.device, named) for case in suite.cases
        ]
        work += [(case, target) for case, why in zip(suite.cases, reasons, strict=True) if not why]
        left_out = Counter(reasons)
        planned = left_out.pop("", 0)
        versions = engine.environments[target.env].versions
        journal.add(TargetInfo(target, versions, [], "", True, planned, dict(left_out)))

    def evaluate(item: tuple[Case, Target]) -> Outcome:
        return engine.evaluate(*item)

    described: set[Target] = set()
    for (case, target), outcome in track("running", engine.map(evaluate, work), len(work)):
        if target not in described:
            described.add(target)
            describe(engine, journal, [target])
        journal.add(Result(case.id, target, outcome))


def describe(engine: Engine, journal: Journal, targets: Iterable[Target]) -> None:
    """Journals what each target's self-test showed."""
    for target in targets:
        environment = engine.environments[target.env]
        readiness = environment.readiness(target.runner, target.device)
        planned = journal.run.targets.get(target) or TargetInfo(target, {}, [], "", asked=False)
        versions = environment.versions | readiness.versions
        journal.add(
            replace(planned, versions=versions, shims=readiness.shims, problem=readiness.problem)
        )
