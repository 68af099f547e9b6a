"""Takes the findings of a result that the baseline already has from there, with no shrinking."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gradharness import gate
from gradharness.core.case import Case, Origin
from gradharness.core.finding import Finding, Member
from gradharness.core.result import Result, Target
from gradharness.execute.engine import Engine
from gradharness.store.baseline import Baseline, differences
from gradharness.store.run import Run
from gradharness.triage.confirm import witnessed
from gradharness.triage.grouping import ID_SCHEME, Fault

# For each of a result's mismatches, the findings behind it.
Behind = list[list[Finding]]


class Recall:
    def __init__(self, engine: Engine, baseline: Baseline | None) -> None:
        self._engine = engine
        self._baseline = baseline if baseline and baseline.id_scheme == ID_SCHEME else None
        self._accepted = {(f.id, f.target): f for f in baseline.findings} if baseline else {}
        # Thousands of mismatches come down to a few findings.
        self._finding = functools.cache(lambda key: self._as_it_is_now(self._accepted[key]))

    def behind(self, case: Case, result: Result) -> Behind | None:
        """None if it has to be triaged, as a user's file is: that may have been edited since."""
        if self._baseline is None or case.origin is Origin.USER:
            return None
        judged = gate.judge(self._baseline, case, result, "", spread=False)
        if judged is None or any(judged.worse):
            return None
        stored = self._baseline.results[case.lasting_id, result.target]
        named = {each.site: each.findings for each in stored}
        behind = []
        for now in differences(result.outcome):
            keys = ((name, result.target._replace(runner=at)) for name, at in named[now.site])
            findings = list(map(self._finding, keys))
            if not findings or None in findings:
                return None
            behind.append(list(filter(None, findings)))
        return behind

    def of_run(self, run: Run) -> dict[Result, Behind]:
        failing = (result for result in run.results.values() if result.outcome.mismatches)
        by_target = sorted(failing, key=lambda result: result.target)
        found = self._engine.map(lambda r: self.behind(run.cases[r.case], r), by_target)
        return {result: behind for result, behind in found if behind}

    def _as_it_is_now(self, old: Finding) -> Finding | None:
        """A baseline has no messages, numbers or graphs, so the report's come from one run."""
        if old.witness.origin is Origin.USER:
            return None
        trigger = old.trigger if old.witness.program else None
        fault = Fault(old.witness, old.mismatch.call, old.symptom, old.target, trigger)
        outcome = witnessed(self._engine.evaluate, self._engine.evaluate_fresh, fault)
        if (mismatch := fault.shown_by(outcome)) is None:
            return None
        return replace(old, outcome=outcome, mismatch=mismatch, size=fault.size)


def joined(triaged: Sequence[Finding], recalled: dict[Result, Behind]) -> list[Finding]:
    """One finding for each fault, with the members of both."""
    findings = {(finding.id, finding.target): finding for finding in triaged}
    members: dict[tuple[str, Target], list[Member]] = defaultdict(list)
    for result, behind in recalled.items():
        for finding, member in _members(result, behind):
            findings.setdefault((finding.id, finding.target), finding)
            members[finding.id, finding.target].append(member)
    return [
        replace(finding, members=tuple(sorted([*finding.members, *members[key]])))
        for key, finding in sorted(findings.items())
    ]


def _members(result: Result, behind: Behind) -> Iterable[tuple[Finding, Member]]:
    for position, findings in enumerate(behind):
        for rank, finding in enumerate(findings):
            yield finding, Member(result.case, result.target.runner, position, main=rank == 0)
