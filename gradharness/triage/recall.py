"""Takes the findings of a result that the baseline already has from there, with no shrinking."""

import functools
from dataclasses import replace

from gradharness import gate
from gradharness.core.case import Case
from gradharness.core.finding import Finding
from gradharness.core.result import Result
from gradharness.execute.engine import Engine
from gradharness.store.baseline import Baseline, differences
from gradharness.triage import titles
from gradharness.triage.confirm import witnessed
from gradharness.triage.identity import ID_SCHEME
from gradharness.triage.order import size_of
from gradharness.triage.witness import Witness


class Recall:
    def __init__(self, engine: Engine, baseline: Baseline | None) -> None:
        self._engine = engine
        self._baseline = baseline if baseline and baseline.id_scheme == ID_SCHEME else None
        self._accepted = {(f.id, f.target): f for f in baseline.findings} if baseline else {}
        # Thousands of mismatches come down to a few findings.
        self._finding = functools.cache(lambda key: self._as_it_is_now(self._accepted[key]))

    def behind(self, case: Case, result: Result) -> list[list[Finding]] | None:
        """For each mismatch, its findings. None if the result has to be triaged.

        A user's file always is, since it may have been edited.
        """
        if self._baseline is None or case.comes_from_user:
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

    def _as_it_is_now(self, old: Finding) -> Finding | None:
        """A baseline has no messages, numbers or graphs, so the report's come from one run."""
        if old.witness.comes_from_user:
            return None
        witness = Witness.of(old.witness, old.outcome, old.mismatch, old.target)
        outcome = witnessed(self._engine.evaluate, self._engine.evaluate_fresh, witness)
        if (mismatch := witness.shown_in(outcome)) is None:
            return None
        title = titles.title(old.witness, mismatch, old.trigger)
        return replace(old, title=title, outcome=outcome, mismatch=mismatch, size=size_of(witness))
