"""The findings of a watched program. They rest on what its own calls did, and on no replay."""

from collections import defaultdict
from dataclasses import replace

from gradharness.core.finding import Finding, Member
from gradharness.core.result import Mismatch, Result
from gradharness.store.run import Run
from gradharness.triage import harm, symptoms, titles
from gradharness.triage.causes import cause_among
from gradharness.triage.identity import finding_id
from gradharness.triage.witness import Witness


def findings(run: Run) -> list[Finding]:
    """One stands for a fault in every block and on every rank."""
    groups: dict[tuple[str, str], list[tuple[Result, int, Mismatch]]] = defaultdict(list)
    for result in run.ordered_results:
        name, states = run.cases[result.case].lasting_id, result.outcome.call_states
        runner = result.target.runner.partition("+")[0]
        for position, cause in enumerate(_causes(run, result)):
            identity = finding_id(runner, cause.symptom, name, states[cause.call])
            groups[identity, result.target.device].append((result, position, cause))
    found = (_finding(run, name, members) for (name, _), members in groups.items())
    return [harm.rated(finding, run) for finding in found]


def _causes(run: Run, result: Result) -> list[Mismatch]:
    """For each mismatch, the one that accounts for it in the same call, or else itself.

    Each call is checked from the state that it really had, so none inherits from an earlier one.
    """
    case = run.cases[result.case]
    by_call: dict[int, dict[Witness, Mismatch]] = defaultdict(dict)
    faults = [Witness.of(case, result.outcome, m, result.target) for m in result.outcome.mismatches]
    for fault, mismatch in zip(faults, result.outcome.mismatches, strict=True):
        by_call[fault.call].setdefault(fault, mismatch)
    return [by_call[f.call][cause_among(f, list(by_call[f.call]), False)] for f in faults]


def _finding(run: Run, name: str, members: list[tuple[Result, int, Mismatch]]) -> Finding:
    result, _, mismatch = members[0]
    case, outcome = run.cases[result.case], result.outcome
    in_its_call = tuple(other for other in outcome.mismatches if other.call == mismatch.call)
    return Finding(
        id=name,
        title=titles.title(case, mismatch, ()),
        target=result.target,
        symptom=mismatch.symptom,
        trigger=(),
        severity=symptoms.severity(mismatch.symptom),
        grad_related=True,
        witness=case,
        outcome=replace(outcome, calls=(), mismatches=in_its_call, in_program=None),
        mismatch=mismatch,
        members=tuple(Member(each.case, each.target.runner, at) for each, at, _ in members),
    )
