"""A generated program that shows a symptom, and the test of whether it does."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gradharness.core.result import Mismatch, Symptom, Target
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import Program
from gradharness.triage import symptoms
from gradharness.triage.ladder import Evaluate, blame


@dataclass(frozen=True)
class Witness:
    program: Program
    call: int
    symptom: Symptom
    target: Target

    def __post_init__(self) -> None:
        if self.program.has_history:
            vars(self).update(call=0)

    def with_program(self, program: Program) -> Witness:
        """With other calls, the symptom is sought in the last."""
        same = program.calls == self.program.calls
        return replace(self, program=program, call=self.call if same else len(program.calls) - 1)

    def mismatches(self, evaluate: Evaluate) -> list[Mismatch]:
        """All that its call shows, or its history, in which a plainer one may have fewer calls."""
        outcome = evaluate(to_case(self.program), self.target)
        return [m for m in outcome.mismatches if self.program.has_history or m.call == self.call]

    def gists(self, evaluate: Evaluate) -> set[tuple[Symptom, str]]:
        """Of the errors that have its symptom."""
        return {symptoms.gist(m) for m in self.mismatches(evaluate) if m.symptom == self.symptom}

    def shows(self, evaluate: Evaluate) -> bool:
        return any(mismatch.symptom == self.symptom for mismatch in self.mismatches(evaluate))

    def holds(self, evaluate: Evaluate) -> bool:
        """Whether the symptom shows on the target, and on none of its base compilers."""
        return any(
            mismatch.symptom == self.symptom
            and blame(evaluate, to_case(self.program), self.target, mismatch) == self.target
            for mismatch in self.mismatches(evaluate)
        )
