"""The one loop that makes a witness simpler, and the search for each fault in a program."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace
from typing import Any

from gradharness.core import limits
from gradharness.grammar.tree import Block, Scope, nodes
from gradharness.triage import edits
from gradharness.triage.ladder import Evaluate
from gradharness.triage.order import sort_key
from gradharness.triage.witness import Witness

# From a program to programs, or from a file to files.
Pass = Callable[[Any], Iterator[Any]]


def reduce(
    evaluate: Evaluate, witness: Witness, passes: Sequence[Pass], steps: int | None = None
) -> Witness:
    """Takes each proposal that sorts first and still holds, until no pass has one left."""
    # Look-ups count too, so that where it stops does not depend on what happens to be memoised.
    left = limits.SHRINK_STEPS if steps is None else steps
    start = None
    while witness != start:
        start = witness
        for propose in passes:
            # After a success the pass goes on from the same place, and the next round looks back.
            failed = 0
            proposals = simpler(witness, [propose])
            while candidate := next(proposals, None):
                if not left:
                    return replace(witness, minimal=False)
                left -= 1
                if candidate.holds(evaluate):
                    witness = candidate
                    proposals = itertools.islice(simpler(witness, [propose]), failed, None)
                else:
                    failed += 1
    return witness


def simpler(witness: Witness, passes: Sequence[Pass]) -> Iterator[Witness]:
    key = sort_key(witness.code)
    proposals = (proposal for propose in passes for proposal in propose(witness.code))
    return (witness.with_code(proposal) for proposal in proposals if sort_key(proposal) < key)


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
        return bool(part.body) and witness.with_code(part).holds(evaluate)

    def needed(left: Set[int]) -> set[int]:
        # One statement and its contexts is usually enough, and usually a look-up.
        kept = next((set(s) for s in edits.slices(program) if s <= left and holds(s)), None)
        if kept is None:
            kept = set(left)
            for number in sorted(left - blocks, reverse=True):
                if holds(kept - {number}):
                    kept.remove(number)
        return kept

    whole = frozenset(range(len(every)))
    parts: list[set[int]] = []
    queue, seen = deque([whole]), {whole}
    while queue:
        left = queue.popleft()
        if (statements := next((part for part in parts if part <= left), None)) is None:
            if left != whole and not holds(left):
                continue
            kept = needed(left)
            parts.append(statements := kept - blocks)
            yield witness.with_code(edits.restrict(program, kept) if statements else program)
        fewer = [left - {number} for number in sorted(statements) if left - {number} not in seen]
        seen.update(fewer)
        queue.extend(fewer if len(seen) <= limits.SHRINK_STEPS else ())
