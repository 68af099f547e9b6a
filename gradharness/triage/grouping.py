"""Finds the fault behind each mismatch. Mismatches with the same fault make one finding."""

import functools
import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gradharness.collect import case_source, histories
from gradharness.core.case import Case, Origin
from gradharness.core.result import Mismatch, Outcome, Result, Symptom, Target
from gradharness.grammar import trigger
from gradharness.grammar.constructs import computes, used
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import decode, nodes
from gradharness.triage import causes, passes, symptoms
from gradharness.triage.ladder import Evaluate, blame
from gradharness.triage.reduce import Reduced, reduce, separate
from gradharness.triage.variations import Variations
from gradharness.triage.witness import Witness
from gradharness.worker.compare.aspects import ASPECTS

# Raise it with any change that gives an old fault another id. Baselines then rerun their witnesses.
ID_SCHEME = 4


def finding_id(runner: str, symptom: Symptom, *cause: object) -> str:
    identity = json.dumps([runner, str(symptom), *cause])
    return "gh-" + hashlib.sha256(identity.encode()).hexdigest()[:10]


@dataclass(frozen=True)
class Fault:
    """A cause: the case that shows it, in which call, with what symptom, and on which runner."""

    case: Case
    call: int
    symptom: Symptom
    target: Target
    # For a generated case that was shrunk, what it takes to show the fault.
    trigger: tuple[str, ...] | None = None
    minimal: bool = True

    @functools.cached_property
    def id(self) -> str:
        cause = self.case.id if self.trigger is None else self.trigger
        return finding_id(self.target.runner, self.symptom, cause)

    @property
    def size(self) -> tuple[object, ...]:
        """Among the witnesses of one fault, the least is the one to show."""
        body = decode(self.case.program).body if self.case.program else ()
        source = self.case.source
        return not computes(body), len(list(nodes(body))), self.call, len(source), source

    @property
    def witness(self) -> Witness:
        return Witness(decode(self.case.program), self.call, self.symptom, self.target)

    def shown_by(self, outcome: Outcome) -> Mismatch | None:
        alike = (m for m in outcome.mismatches if m.symptom == self.symptom)
        return next((m for m in alike if outcome.replay.history or m.call == self.call), None)


class Grouping:
    def __init__(self, evaluate: Evaluate) -> None:
        self._evaluate = evaluate
        # Thousands of cases come down to a few witnesses.
        self._fault = functools.cache(self._fault_of)
        self._deepest = functools.cache(self._deepest_nearby)

    def faults_of(self, case: Case, result: Result) -> list[list[Fault]]:
        """For each of the result's mismatches, the faults behind it."""
        mismatches = result.outcome.mismatches
        seen = [
            Fault(case, m.call, m.symptom, blame(self._evaluate, case, result.target, m))
            for m in mismatches
        ]
        if case.origin is not Origin.GENERATED:
            has_history = bool(result.outcome.replay.history)
            causes = [cause_in_file(fault, seen, has_history) for fault in seen]
            if case.variation:
                varied = Variations(self._evaluate, self.faults_of, self.shrunk)
                return varied.faults(causes, result.target)
            # Once each, since a model's hundreds of wrong gradients are one symptom.
            behind = {
                f: self._of_file(f, mismatches[seen.index(f)].ambient)
                for f in dict.fromkeys(causes)
            }
            return [[behind[fault]] for fault in causes]
        roots = {f: list(dict.fromkeys(self.shrunk(f.witness))) for f in dict.fromkeys(seen)}
        # Several roots are separate parts of the program, in order, and so are its outputs.
        turns: Counter[Fault] = Counter()
        ordered = []
        for fault in seen:
            start = min(turns[fault], len(roots[fault]) - 1)
            turns[fault] += 1
            ordered.append(roots[fault][start:] + roots[fault][:start])
        return ordered

    def shrunk(self, witness: Witness) -> Iterator[Fault]:
        witness = reduce(self._evaluate, witness, [passes.plain_operator]).witness  # by look-ups
        for part in separate(self._evaluate, witness):
            yield self._fault(self._up_to_its_call(part))

    def _up_to_its_call(self, witness: Witness) -> Witness:
        witness = reduce(self._evaluate, witness, passes.BODY_PASSES).witness
        calls = witness.program.calls[: witness.call + 1]
        return witness.with_program(replace(witness.program, calls=calls))

    def _fault_of(self, witness: Witness) -> Fault:
        root, minimal = self._deepest(witness)
        for failure in causes.failed_checks(self._evaluate, root):
            deeper = self._deepest(self._up_to_its_call(failure))
            # Unless the fault there is in the plain statements around the construct.
            if _is_basic(failure) or not _is_basic(deeper.witness):
                root, minimal = deeper
                break
        # A fault that needs no statement at all has countless minimal spellings. Any of them makes
        # a better witness than the empty block by which they are all known.
        barest = reduce(self._evaluate, root, [passes.empty_block]).witness
        words = trigger.of_program(barest.program)
        return Fault(to_case(root.program), root.call, root.symptom, root.target, words, minimal)

    def _deepest_nearby(self, witness: Witness) -> Reduced:
        """Reduces, and moves to a cause, in turns."""
        path = [reduce(self._evaluate, witness, passes.ALL_PASSES)]
        while path[-1].minimal and (cause := causes.nearby_cause(self._evaluate, path[-1].witness)):
            if (step := reduce(self._evaluate, cause, passes.ALL_PASSES)) in path:
                # Each accounts for the next, so any will do that is picked wherever one enters.
                return min(path[path.index(step) :], key=repr)
            path.append(step)
        return path[-1]

    def _of_file(self, fault: Fault, ambient: str) -> Fault:
        """A fault that needs no history, or only a plainer one, is not blamed on this one."""
        for plainer in histories.plainer(fault.case):
            outcome = self._evaluate(plainer, fault.target)
            shown = [mismatch.symptom for mismatch in outcome.mismatches]
            for symptom in (fault.symptom, *symptoms.causes(fault.symptom, shown, upstream=True)):
                if symptom in shown:
                    behind = self.faults_of(plainer, Result(plainer.id, fault.target, outcome))
                    return behind[shown.index(symptom)][0]
        return self._as_generated(fault, ambient)

    def _as_generated(self, fault: Fault, ambient: str) -> Fault:
        """A curated case shows one fault, so a tiny program of the same parts can stand for it.

        Otherwise each suite would report that fault twice. A user's case keeps its own finding.
        """
        if fault.case.origin is Origin.CURATED:
            for program in trigger.programs_from(case_source.words(fault.case), ambient):
                witness = Witness(program, 0, fault.symptom, fault.target)
                shown = [mismatch.symptom for mismatch in witness.mismatches(self._evaluate)]
                for symptom in (
                    fault.symptom,
                    *symptoms.causes(fault.symptom, shown, upstream=True),
                ):
                    if symptom in shown:
                        return next(self.shrunk(replace(witness, symptom=symptom)))
        return fault


def _is_basic(witness: Witness) -> bool:
    return all(construct.basic for construct in used(witness.program))


def cause_in_file(fault: Fault, seen: list[Fault], has_history: bool) -> Fault:
    """In a file, which cannot be shrunk, a symptom folds into a cause seen in the same call.

    In a history, all that went before is still there.
    """
    while True:
        present = [
            other
            for other in seen
            if other.call == fault.call
            or (other.call < fault.call and (ASPECTS[other.symptom.aspect].persists or has_history))
        ]
        if not (found := symptoms.causes(fault.symptom, (other.symptom for other in present))):
            return fault
        fault = next(other for other in present if other.symptom == found[0])
