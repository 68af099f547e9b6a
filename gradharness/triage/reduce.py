"""Shrinks a witness to the simplest program that shows the same symptom on the same compiler.

Every step depends only on the program and on what the compilers do with it, never on which other
cases were run. That is what makes an id the same across seeds, suites and job counts.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence, Set
from typing import NamedTuple

from gradharness.core import limits
from gradharness.grammar.tree import Block, Program, Scope, nodes
from gradharness.triage import edits
from gradharness.triage.ladder import Evaluate
from gradharness.triage.order import sort_key
from gradharness.triage.passes import Pass
from gradharness.triage.short_cuts import short_cut
from gradharness.triage.witness import Witness


class Reduced(NamedTuple):
    witness: Witness
    # False if the steps ran out first.
    minimal: bool = True


def reduce(evaluate: Evaluate, witness: Witness, passes: Sequence[Pass]) -> Reduced:
    # The base compilers are asked only about where it ends, unless that turns out to be theirs.
    reduced = _reduce(lambda step: step.shows(evaluate), witness, passes)
    if reduced.witness == witness or reduced.witness.holds(evaluate):
        return reduced
    return _reduce(lambda step: step.holds(evaluate), witness, passes)


def _reduce(fails: Callable[[Witness], bool], witness: Witness, passes: Sequence[Pass]) -> Reduced:
    # Look-ups count too, so that where it stops does not depend on what happens to be memoised.
    steps = limits.SHRINK_STEPS
    while True:
        for candidate in map(witness.with_program, simpler(witness.program, passes)):
            if not steps:
                return Reduced(witness, minimal=False)
            steps -= 1
            if fails(candidate):
                witness = candidate
                break
        else:
            return Reduced(witness)


def simpler(program: Program, passes: Sequence[Pass]) -> Iterator[Program]:
    key = sort_key(program)
    proposals = (proposal for propose in passes for proposal in propose(program))
    return (proposal for proposal in proposals if proposal.body and sort_key(proposal) < key)


def separate(evaluate: Evaluate, witness: Witness) -> Iterator[Witness]:
    """Each part of the program that shows the symptom by itself, so that none can hide another.

    It ends once the symptom is gone from whatever lacks a statement of each part. To take out a
    whole part at a time would lose a fault that shares one of its statements.
    """
    program = witness.program
    every = list(nodes(program.body))
    blocks = {number for number, node in enumerate(every) if isinstance(node, Block | Scope)}

    def holds(kept: Set[int]) -> bool:
        part = edits.restrict(program, kept)
        return bool(part.body) and witness.with_program(part).holds(evaluate)

    def step_by_step(left: Set[int]) -> tuple[set[int], Witness]:
        # One statement and its contexts is usually enough, and usually a look-up.
        kept = next((set(s) for s in edits.slices(program) if s <= left and holds(s)), None)
        if kept is None:
            kept = set(left)
            for number in sorted(left - blocks, reverse=True):
                if holds(kept - {number}):
                    kept.remove(number)
        return kept, witness.with_program(edits.restrict(program, kept))

    whole = frozenset(range(len(every)))
    parts: list[set[int]] = []
    queue, seen = deque([whole]), {whole}
    while queue:
        left = queue.popleft()
        if (statements := next((part for part in parts if part <= left), None)) is None:
            if left != whole and not holds(left):
                continue
            kept, part = short_cut(evaluate, witness, left) or step_by_step(left)
            parts.append(statements := kept - blocks)
            yield part
        fewer = [left - {number} for number in sorted(statements) if left - {number} not in seen]
        seen.update(fewer)
        queue.extend(fewer if len(seen) <= limits.SHRINK_STEPS else ())
