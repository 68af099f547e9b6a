"""A witness is a case that shows a fault: in which call, with what symptom, on which runner."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gradharness.core.case import Case, GeneratedCase, SourceCase
from gradharness.core.result import Mismatch, Outcome, Symptom, Target
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import Program, decode
from gradharness.triage.ladder import Evaluate, blame


@dataclass(frozen=True)
class File:
    """A case that has no tree, with what a run of it showed."""

    case: SourceCase
    # The mode of each call. Empty if a history makes the calls.
    calls: tuple[str, ...] = ()
    eager_error: str = ""


# What the reducer works on.
Reducible = Program | File


@dataclass(frozen=True)
class Witness:
    code: Reducible
    call: int
    symptom: Symptom
    target: Target
    # For an error that the compiler raised, as its mismatch has it.
    origin: str = ""
    # False if the reducer ran out of steps.
    minimal: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.code, Program) and self.code.has_history:
            vars(self).update(call=0)  # a plainer history may make fewer calls, so any call counts

    @classmethod
    def of(cls, case: Case, outcome: Outcome, found: Mismatch, target: Target) -> Witness:
        code: Reducible
        if isinstance(case, GeneratedCase):
            code = decode(case.program)
        else:
            assert isinstance(case, SourceCase)
            calls = () if outcome.replay.history else outcome.replay.calls
            code = File(case, calls, _first_words(outcome.eager_error))
        return cls(code, found.call, found.symptom, target, found.origin)

    @property
    def case(self) -> Case:
        return to_case(self.code) if isinstance(self.code, Program) else self.code.case

    @property
    def program(self) -> Program:
        assert isinstance(self.code, Program)
        return self.code

    def with_code(self, code: Reducible) -> Witness:
        """If the new code makes other calls, the symptom is sought in the last."""
        call = self.call if code.calls == self.code.calls else len(code.calls) - 1
        return replace(self, code=code, call=call)

    def in_its_call(self, outcome: Outcome) -> list[Mismatch]:
        is_history = self.code.has_history if isinstance(self.code, Program) else False
        if is_history or outcome.replay.history:
            return list(outcome.mismatches)
        return [found for found in outcome.mismatches if found.call == self.call]

    def shown_in(self, outcome: Outcome) -> Mismatch | None:
        return next(filter(self._is_alike, self.in_its_call(outcome)), None)

    def holds(self, evaluate: Evaluate) -> bool:
        """Whether the symptom shows on the target, and on none of its base compilers."""
        outcome = evaluate(self.case, self.target)
        # Code that a step has broken is another program, even if a compiler accepts it.
        error = _first_words(outcome.eager_error)
        if isinstance(self.code, File) and error not in ("", self.code.eager_error):
            return False
        alike = filter(self._is_alike, self.in_its_call(outcome))
        return any(blame(evaluate, self.case, self.target, m) == self.target for m in alike)

    def _is_alike(self, found: Mismatch) -> bool:
        return found.symptom == self.symptom and self.origin in ("", found.origin)


def blamed(
    evaluate: Evaluate, case: Case, target: Target, outcome: Outcome, found: Mismatch
) -> Witness:
    """The mismatch as a witness on the lowest compiler that shows it."""
    if (base := blame(evaluate, case, target, found)) != target:
        outcome = evaluate(case, base)
        found = next(other for other in outcome.mismatches if other.site == found.site)
    return Witness.of(case, outcome, found, base)


def faults_in(evaluate: Evaluate, witness: Witness) -> list[Witness]:
    """A witness for each thing that goes wrong in this one's call, whatever its symptom."""
    outcome = evaluate(case := witness.case, witness.target)
    found = witness.in_its_call(outcome)
    return list(dict.fromkeys(blamed(evaluate, case, witness.target, outcome, m) for m in found))


def _first_words(error: str) -> str:
    """Its type and how it begins, without the names and sizes that a step may change."""
    return " ".join(error.split()[:4])
