"""Follows a symptom in a generated program down to the smallest program that shows its cause.

Every step depends only on the program and on what the compilers do with it, never on which other
cases were run. That is what makes an id the same across seeds, suites and job counts.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from gradharness.core import runner_names
from gradharness.core.result import AUTOGRAD_CHECK, Aspect, Mismatch, Symptom, Target
from gradharness.grammar import constructs, pairwise
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import (
    Block,
    Context,
    Op,
    Program,
    Scope,
    computes,
    has_context,
    nodes,
    steps,
)
from gradharness.triage import edits, neighbours, passes, symptoms
from gradharness.triage.ladder import Evaluate, blame, ladder

# Candidates tried for one symptom of one case, look-ups included, so that where shrinking stops
# does not depend on what happens to be memoised.
STEP_BUDGET = 600


@dataclass(frozen=True)
class Lead:
    """A program that shows a symptom, in one of its calls, on a target and on none below it."""

    program: Program
    call: int
    symptom: Symptom
    target: Target

    def on_last_call(self, program: Program) -> Lead:
        return replace(self, program=program, call=len(program.calls) - 1)


# Thousands of cases come down to a few leads. For each, its root and the steps that it took.
Roots = dict[Lead, tuple[Lead, int]]


class Shrinker:
    """Serves one symptom of one case."""

    def __init__(
        self, evaluate: Evaluate, budget: int = STEP_BUDGET, known: Roots | None = None
    ) -> None:
        """Shrinkers may share `known` if they share `evaluate`."""
        self._evaluate = evaluate
        self._known = {} if known is None else known
        self._steps_left = budget

    def roots(self, lead: Lead) -> list[Lead]:
        """One minimal lead for each separate part of the program that shows the symptom."""
        found = (self._root(part) for part in self._parts(lead))
        return list(dict.fromkeys(next(self._wholesale(root), root) for root in found))

    def without_spare_outputs(self, lead: Lead) -> Lead:
        return self._descend(lead, [passes.drop_output])

    def barest(self, lead: Lead) -> Lead:
        """What the lead is known by. A fault that needs no statement at all has countless minimal
        spellings, any of which makes a better witness than the empty block that stands for them.
        """
        return self._descend(lead, [passes.empty_block])

    def _parts(self, lead: Lead) -> Iterator[Lead]:
        """Takes out each part that is found and looks again, so one fault cannot hide another."""
        program = lead.program
        every = list(nodes(program.body))
        blocks = {number for number, node in enumerate(every) if isinstance(node, Block | Scope)}
        left = set(range(len(every)))

        def shows(kept: set[int] | frozenset[int]) -> bool:
            part = edits.restrict(program, kept)
            return bool(part.body) and self._shows(replace(lead, program=part))

        while True:
            # One statement and its contexts is usually enough, and usually a look-up.
            kept = next((set(s) for s in edits.slices(program) if s <= left and shows(s)), None)
            if kept is None:
                kept = set(left)
                for number in sorted(left - blocks, reverse=True):
                    if shows(kept - {number}):
                        kept.remove(number)
            yield replace(lead, program=edits.restrict(program, kept))
            left -= kept - blocks
            if not shows(left):
                return

    def _root(self, lead: Lead) -> Lead:
        lead = self._descend(lead, passes.BODY_PASSES)
        calls = lead.program.calls[: lead.call + 1]
        lead = lead.on_last_call(replace(lead.program, calls=calls))
        before = self._steps_left
        # Charged for as if it were done again, so that the budget ends at the same step.
        if (known := self._known.get(lead)) and known[1] <= before:
            self._steps_left -= known[1]
            return known[0]
        smallest = self._descend(lead, passes.ALL_PASSES)
        deeper = next(filter(self._shows, self._deeper(smallest)), None)
        root = smallest if deeper is None else self._root(deeper)
        if self._steps_left > 0:
            self._known[lead] = root, before - self._steps_left
        return root

    def _wholesale(self, root: Lead) -> Iterator[Lead]:
        """The root of a context or construct that the program needs, and that fails by itself.

        A compiler that drops a context, or cannot do a construct at all, goes wrong in as many
        ways as there are programs that combine it with something.
        """
        used = constructs.used(root.program)
        about_results = symptoms.is_about_results(root.symptom)
        # An op that is lost leaves its block empty, so a malformed graph can follow too.
        if not used or not (about_results or root.symptom.aspect is Aspect.GRAPH):
            return
        if about_results and not symptoms.is_compiler_error(root.symptom):
            checked = root.symptom.kind.endswith(AUTOGRAD_CHECK)
            alone = neighbours.each_context_alone(root.program, implicit=checked)
            for program, target in itertools.product(alone, ladder(root.target)):
                for lead in self._leads(program, target):
                    if lead.symptom.aspect is Aspect.REQUIRES_GRAD:
                        yield self._root(lead)
            for program in neighbours.update_alone(root.program):
                for lead in self._leads(program, root.target):
                    if lead.symptom == Symptom(Aspect.MUTATION, "wrong"):
                        yield self._root(lead)
        bases = [constructs.BUILT_ON[part] for part in used if part in constructs.BUILT_ON]
        for program in itertools.chain.from_iterable(map(pairwise.plainest, [*bases, *used])):
            for lead in self._leads(program, root.target):
                # Unless the fault there is in the plain statements around the construct.
                if constructs.used((deeper := self._root(lead)).program):
                    yield deeper

    def _leads(self, program: Program, target: Target) -> Iterator[Lead]:
        """What is wrong with the results of the program's first call, the worst first."""
        blank = Lead(program, 0, Symptom(Aspect.VALUE, ""), target)
        shown = {mismatch.symptom for mismatch in self._mismatches(blank)}
        for symptom in sorted(shown, key=lambda s: (symptoms.severity([s]).rank, s)):
            if symptoms.is_about_results(symptom) and self._shows(
                lead := replace(blank, symptom=symptom)
            ):
                yield lead

    def _descend(self, lead: Lead, reductions: Iterable[passes.Pass]) -> Lead:
        while True:
            candidates = (
                replace(lead, program=simpler)
                if simpler.calls == lead.program.calls
                else lead.on_last_call(simpler)
                for reduce in reductions
                for simpler in reduce(lead.program)
            )
            smaller = next(filter(self._shows, candidates), None)
            if smaller is None:
                return lead
            lead = smaller

    def _deeper(self, lead: Lead) -> Iterator[Lead]:
        """What a minimal lead may be only another face of.

        Since it is minimal, whatever else goes wrong in it, or in a part of it, is something that
        its symptom cannot do without. A fault that merely stood beside it has been shrunk away.
        """
        program = lead.program
        smaller = list(neighbours.smaller_neighbours(program))
        for near, target in itertools.product((program, *smaller), ladder(lead.target)):
            if (near, target) != (program, lead.target):
                yield replace(lead.on_last_call(near), target=target)
        if (sibling := runner_names.SAME_EXECUTOR.get(lead.target.runner)) and not has_context(
            program.body
        ):
            yield replace(lead, target=lead.target._replace(runner=sibling))
        similar = list(neighbours.similar_neighbours(program))
        if lead.symptom.kind.endswith(AUTOGRAD_CHECK):
            # Such an error is never the fault itself, so it is worth looking further for one.
            similar += [*neighbours.turn_grad_on(program), *passes.plain_ambient(program)]
        for near, target in itertools.product((program, *smaller, *similar), ladder(lead.target)):
            here = replace(lead.on_last_call(near), target=target)
            present = (mismatch.symptom for mismatch in self._mismatches(here))
            for cause in symptoms.causes(lead.symptom, present, upstream=near in smaller):
                yield replace(here, symptom=cause)
        if any(step.op is Op.READ for step in steps(program.body)):
            # The read only reports a tensor that is wrongly on or off the tape.
            for flag, near in itertools.product(symptoms.behind_read(lead.symptom), smaller):
                yield replace(lead.on_last_call(near), symptom=flag)
        opposite = symptoms.mirrored(lead.symptom)
        # A symptom with no direction, such as an error, may have one cause in `enable_grad` and
        # another in `no_grad`. The other contexts flip by their argument, and stay the same class.
        first = program.body[0]
        is_other_class = isinstance(first, Block) and first.context is Context.ENABLE_GRAD
        ambiguous = is_other_class and passes.is_atomic(program) and computes(program.body)
        ambiguous = ambiguous and not constructs.used(program)
        if opposite != lead.symptom or not ambiguous:
            for flipped in neighbours.flip_context(program):
                yield replace(lead, program=flipped, symptom=opposite)

    def _mismatches(self, lead: Lead) -> list[Mismatch]:
        if self._steps_left <= 0:
            return []
        self._steps_left -= 1
        outcome = self._evaluate(to_case(lead.program), lead.target)
        return [mismatch for mismatch in outcome.mismatches if mismatch.call == lead.call]

    def _shows(self, lead: Lead) -> bool:
        case = to_case(lead.program)
        return any(
            mismatch.symptom == lead.symptom
            and blame(self._evaluate, case, lead.target, mismatch) == lead.target
            for mismatch in self._mismatches(lead)
        )
