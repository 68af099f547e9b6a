"""Finds the fault behind each mismatch of a result, as a reduced witness."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gradharness.collect import case_source, histories, imports, variations
from gradharness.core import limits
from gradharness.core.case import Case, GeneratedCase, VariedCase
from gradharness.core.result import Result
from gradharness.grammar.constructs import used
from gradharness.grammar.tree import SIN, steps
from gradharness.triage import simpler_faults, symptoms
from gradharness.triage.ladder import Evaluate
from gradharness.triage.passes import calls, program, source
from gradharness.triage.reduce import Pass, reduce, separate
from gradharness.triage.witness import File, Reducible, Witness, blamed
from gradharness.worker.compare.aspects import ASPECTS

# For each of a result's mismatches, the faults behind it. The main one comes first.
Behind = list[list[Witness]]


class Causes:
    def __init__(self, evaluate: Evaluate) -> None:
        self._evaluate = evaluate
        # Thousands of cases come down to a few witnesses.
        self._root = functools.cache(self._root_of)
        self._deepest = functools.cache(self._deepest_from)

    def of(self, case: Case, result: Result) -> Behind:
        outcome = result.outcome
        seen = [blamed(self._evaluate, case, result.target, outcome, m) for m in outcome.mismatches]
        # Each once, since a model's hundreds of wrong gradients are one symptom.
        if not isinstance(case, GeneratedCase):
            seen = [cause_among(each, seen, bool(outcome.replay.history)) for each in seen]
            behind = {witness: self._of_file(witness) for witness in dict.fromkeys(seen)}
            return [[behind[witness]] for witness in seen]
        roots = {witness: self.of_program(witness) for witness in dict.fromkeys(seen)}
        # Several roots are separate parts of the program, in order, and so are its outputs.
        turns: Counter[Witness] = Counter()
        ordered = []
        for witness in seen:
            start = min(turns[witness], len(roots[witness]) - 1)
            turns[witness] += 1
            ordered.append(roots[witness][start:] + roots[witness][:start])
        return ordered

    def of_program(self, witness: Witness) -> list[Witness]:
        if witness.origin:
            return self._of_error(witness)
        # In the operators suite this takes only look-ups. Beside other statements it could take
        # out one fault while another keeps the symptom.
        if len({step.operator or step.op for step in steps(witness.program.body)} - {SIN.op}) == 1:
            witness = reduce(self._evaluate, witness, [program.plain_operator])
        parts = separate(self._evaluate, witness)
        return list(dict.fromkeys(self._root(up_to_its_call(self._evaluate, p)) for p in parts))

    def _of_error(self, witness: Witness) -> list[Witness]:
        """Its id is known without reducing it, so only the smallest such case is reduced, later."""
        if lower := next(simpler_faults.nearby(self._evaluate, witness), None):
            return self.of_program(lower)
        # The first error ends the compile, so another part of the program may have its own.
        by_origin = {witness.origin: [witness]}
        for part in separate(self._evaluate, replace(witness, origin="")):
            found = part.shown_in(self._evaluate(part.case, part.target))
            if found and found.origin not in by_origin:
                by_origin[found.origin] = self.of_program(replace(part, origin=found.origin))
        return [each for faults in by_origin.values() for each in faults]

    def _root_of(self, witness: Witness) -> Witness:
        found = self._deepest(witness)
        for failure in simpler_faults.of_its_constructs(self._evaluate, found):
            deeper = self._deepest(up_to_its_call(self._evaluate, failure))
            # Unless the fault there is in the plain statements around the construct.
            if _is_basic(failure) or not _is_basic(deeper):
                return deeper
        return found

    def _deepest_from(self, witness: Witness) -> Witness:
        """Reduces the witness and moves to a fault that explains it, in turns."""
        path = [reduce(self._evaluate, witness, program.ALL_PASSES)]
        while cause := next(simpler_faults.nearby(self._evaluate, path[-1]), None):
            if (step := reduce(self._evaluate, cause, program.ALL_PASSES)) in path:
                # Each explains the next, so any will do that is picked wherever one enters.
                return min(path[path.index(step) :], key=repr)
            path.append(step)
        return path[-1]

    def _of_file(self, witness: Witness) -> Witness:
        assert isinstance(witness.code, File)
        case, target = witness.code.case, witness.target
        is_varied = isinstance(case, VariedCase)
        # A fault that needs neither the edit nor this history is not blamed on them.
        for plainer in (*variations.unvaried(case), *histories.plainer(case)):
            outcome = self._evaluate(plainer, target)
            if witness.origin and all(witness.origin != m.origin for m in outcome.mismatches):
                continue
            shown = [found.symptom for found in outcome.mismatches]
            causes = () if is_varied else symptoms.causes(witness.symptom, shown, upstream=True)
            if same := next((each for each in (witness.symptom, *causes) if each in shown), None):
                return self.of(plainer, Result(plainer.id, target, outcome))[shown.index(same)][0]
        if isinstance(case, VariedCase):
            budget = self._steps_for(witness)
            witness = witness.with_code(replace(witness.code, case=variations.reduced(case)))
            witness = reduce_file(self._evaluate, witness, source.PASSES, budget)
        # Or each suite would report the fault once more. A user's own code keeps its finding.
        if not case.is_users:
            words = case_source.words(witness.case)
            if twin := simpler_faults.twin(self._evaluate, witness, words):
                return self.of_program(twin)[0]
        return witness

    def _steps_for(self, witness: Witness) -> int:
        if witness.symptom.aspect == "timeout":
            return 0  # each step that kept the hang would wait out the limit, twice
        case = witness.case
        named = imports.packages(imports.parse(case.source))
        installed = imports.neighbours(Path(case.path).parent, named)[1]
        elements = self._evaluate(case, witness.target).replay.elements
        is_model = installed or elements > limits.MODEL_ELEMENTS
        return limits.MODEL_SHRINK_STEPS if is_model else limits.FILE_SHRINK_STEPS


def up_to_its_call(evaluate: Evaluate, witness: Witness) -> Witness:
    """The body is reduced first, since with the suite's own calls most proposals are look-ups."""
    witness = reduce(evaluate, witness, program.BODY_PASSES)
    kept = witness.program.calls[: witness.call + 1]
    return witness.with_code(calls.with_calls(witness.program, kept))


def reduce_file(
    evaluate: Evaluate, witness: Witness, passes: Sequence[Pass], budget: int
) -> Witness:
    """A file's later calls may matter, as when `make_inputs` counts them, so they go by a test."""

    def drop_later_calls(file: File) -> Iterator[Reducible]:
        if file == witness.code:
            for start in (witness.call, 0):
                yield calls.with_calls(file, file.calls[start : witness.call + 1])

    return reduce(evaluate, witness, [drop_later_calls, calls.drop_call, *passes], budget)


def cause_among(witness: Witness, seen: Sequence[Witness], has_history: bool) -> Witness:
    """Of the mismatches of one file, the one that explains this one, or else itself.

    It must be in the same call, or be of a kind that lasts. In a history, every kind lasts.
    """
    while True:
        present = [
            other
            for other in seen
            if other.call == witness.call
            or (
                other.call < witness.call
                and (ASPECTS[other.symptom.aspect].persists or has_history)
            )
        ]
        if not (found := symptoms.causes(witness.symptom, (other.symptom for other in present))):
            return witness
        witness = next(other for other in present if other.symptom == found[0])


def _is_basic(witness: Witness) -> bool:
    return all(construct.basic for construct in used(witness.program))
