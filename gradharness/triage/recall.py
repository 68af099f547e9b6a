"""Takes the findings of a result that the baseline already has from there, with no shrinking."""

import functools
from dataclasses import replace

from gradharness import gate
from gradharness.core.case import Case
from gradharness.core.finding import Finding
from gradharness.core.result import Result, Target
from gradharness.execute.engine import Engine
from gradharness.store.baseline import Baseline, differences
from gradharness.triage import titles
from gradharness.triage.confirm import witnessed
from gradharness.triage.identity import ID_SCHEME
from gradharness.triage.order import size_of
from gradharness.triage.witness import Witness


class Recall:
    def __init__(self, engine: Engine, baseline: Baseline | None, spread: bool) -> None:
        self._engine, self._spread = engine, spread
        self._baseline = baseline if baseline and baseline.id_scheme == ID_SCHEME else None
        self._accepted = {(f.id, f.target): f for f in baseline.findings} if baseline else {}
        # Thousands of mismatches come down to a few findings.
        self._finding = functools.cache(self._as_it_is_now)

    def behind(self, case: Case, result: Result) -> list[list[Finding]] | None:
        """For each mismatch, its findings. None if the result has to be triaged.

        A user's file always is, since it may have been edited.
        """
        if self._baseline is None or case.comes_from_user:
            return None
        torch = self._engine.environments[result.target.env].versions["torch"]
        judged = gate.judge(self._baseline, case, result, torch, self._spread)
        if judged is None or any(judged.worse):
            return None
        then, here = judged.held_to, result.target
        stored = {each.site: each for each in self._baseline.results[case.lasting_id, then]}
        behind = []
        for now in differences(result.outcome):
            findings = [
                self._finding(name, then._replace(runner=at), here._replace(runner=at))
                for name, at in stored[now.site].findings
            ]
            # An error's id comes from its origin, which the gate lets differ on another version.
            if not findings or None in findings or stored[now.site].origin not in ("", now.origin):
                return None
            behind.append(list(filter(None, findings)))
        return behind

    def _as_it_is_now(self, name: str, then: Target, here: Target) -> Finding | None:
        """A baseline has no messages, numbers or graphs, so the report's come from one run."""
        old = self._accepted[name, then]
        if old.witness.comes_from_user:
            return None
        witness = Witness.of(old.witness, old.outcome, old.mismatch, here)
        outcome = witnessed(self._engine.evaluate, self._engine.evaluate_fresh, witness)
        if (mismatch := witness.shown_in(outcome)) is None:
            return None
        # On another version, a base compiler may have come to show it.
        if here != then and not witness.holds(self._engine.evaluate):
            return None
        title, size = titles.title(old.witness, mismatch, old.trigger), size_of(witness)
        return replace(old, target=here, title=title, outcome=outcome, mismatch=mismatch, size=size)
