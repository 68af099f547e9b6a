"""From a run's failing results to its confirmed findings. Every mismatch ends in one."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from gradharness.core.finding import Finding, Member
from gradharness.core.result import Result, Target
from gradharness.execute.engine import Engine, repeated
from gradharness.execute.progress import track
from gradharness.store.journal import Journal
from gradharness.triage.confirm import Members, confirm
from gradharness.triage.grouping import Fault, Grouping
from gradharness.triage.ladder import Evaluate

Explained = dict[Result, list[list[Fault]]]


def find(
    engine: Engine, journal: Journal, already: Explained, but: Container[Result]
) -> list[Finding]:
    fresh, explained = engine.evaluate_fresh, dict(already)
    failing = (result for result in journal.run.results.values() if result.outcome.mismatches)
    left = [result for result in failing if result not in explained and result not in but]
    explained |= _explain(engine, journal, engine.evaluate, left)
    findings, doubtful = _confirm(engine, engine.evaluate, explained)
    repeating: set[Result] = set()
    while doubtful:
        # What a reused worker showed, a fresh one did not. So these results are run again, and
        # those that repeat are shrunk again with a fresh process for every step. If even that
        # leads nowhere, the case itself is the witness.
        for result in repeating.intersection(doubtful):
            case, found = journal.run.cases[result.case], result.outcome.mismatches
            explained[result] = [[Fault(case, m.call, m.symptom, result.target)] for m in found]
        untried = [result for result in doubtful if result not in repeating]
        for result in untried:
            del explained[result]
        rerun = [r for r in _rerun(engine, journal, untried) if r.outcome.mismatches]
        repeating.update(rerun)
        explained |= _explain(engine, journal, fresh, rerun)
        findings, doubtful = _confirm(engine, fresh, explained)
    return findings


def smallest(faults: Iterable[Fault]) -> Fault:
    return min(faults, key=lambda fault: (fault.size, not fault.minimal))


def _explain(
    engine: Engine, journal: Journal, evaluate: Evaluate, results: Sequence[Result]
) -> Explained:
    grouping = Grouping(evaluate)

    def explain(result: Result) -> list[list[Fault]]:
        return grouping.faults_of(journal.run.cases[result.case], result)

    # A runner at a time, in every stage, since a worker serves one and may be slow to start.
    by_target = sorted(results, key=lambda result: result.target)
    return dict(track("shrinking", engine.map(explain, by_target), len(results)))


def _confirm(
    engine: Engine, evaluate: Evaluate, explained: Explained
) -> tuple[list[Finding], list[Result]]:
    """The findings, and the results behind the faults that did not show in a fresh process."""
    faults: dict[tuple[str, Target], set[Fault]] = defaultdict(set)
    members: dict[tuple[str, Target], Members] = defaultdict(list)
    results: dict[tuple[str, Target], list[Result]] = defaultdict(list)
    for result, per_mismatch in explained.items():
        for position, behind in enumerate(per_mismatch):
            for rank, fault in enumerate(behind):
                key = fault.id, fault.target
                faults[key].add(fault)
                results[key].append(result)
                member = Member(result.case, result.target.runner, position, main=rank == 0)
                members[key].append(member)

    def confirm_one(key: tuple[str, Target]) -> Finding | None:
        return confirm(evaluate, engine.evaluate_fresh, smallest(faults[key]), members[key])

    by_target = sorted(faults, key=lambda key: key[::-1])
    confirmed = dict(track("confirming", engine.map(confirm_one, by_target), len(faults)))
    doubtful = (result for key in sorted(faults) if not confirmed[key] for result in results[key])
    findings = [finding for key in sorted(faults) if (finding := confirmed[key])]
    return findings, list(dict.fromkeys(doubtful))


def _rerun(engine: Engine, journal: Journal, results: Iterable[Result]) -> list[Result]:
    def again(result: Result) -> Result:
        outcome = engine.evaluate_fresh(journal.run.cases[result.case], result.target)
        return Result(result.case, result.target, repeated(result.outcome, outcome))

    rerun = [result for _, result in engine.map(again, results)]
    for result in rerun:
        journal.add(result)
    return rerun
