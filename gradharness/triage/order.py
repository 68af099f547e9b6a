"""The one sort key that says which of two programs is simpler."""

import functools
from collections.abc import Iterable

from gradharness.core.case import AMBIENT_MODES
from gradharness.grammar.constructs import CONSTRUCTS, CONTEXTS, ENCLOSURES
from gradharness.grammar.tree import BareCall, Block, Program, Scope, Step, contexts, nodes

Key = tuple[int | tuple[int, ...], ...]


@functools.lru_cache(maxsize=1 << 16)
def sort_key(program: Program) -> Key:
    """Smaller is simpler. Each part outranks the later ones, so a pass may trade one for those."""
    every = list(nodes(program.body))
    steps = [node for node in every if isinstance(node, Step)]
    blocks = [node for node in every if isinstance(node, Block)]
    scopes = [node for node in every if isinstance(node, Scope)]
    # A block around at most one node is as small as a program gets. If it counted, its context
    # would move to the caller, and a compiler can ignore an inner no_grad and the caller's for two
    # reasons that nothing else would tell apart.
    is_one_block = len(every) <= 2 and len(program.body) == 1 and isinstance(every[0], Block)
    return (
        sum(ENCLOSURES[scope.kind].repeats for scope in scopes),
        sum(isinstance(node, BareCall) for node in every),
        sum(CONTEXTS[context].turns_on for context in contexts(program.body)),
        _rank(program.options),
        len(every) - is_one_block,
        _rank(step.op for step in steps),
        _rank(step.operand for step in steps),
        len(program.calls),
        sum(map(AMBIENT_MODES.index, program.calls)),
        len(every),
        program.module,
        _rank([*contexts(program.body), *(b.form for b in blocks), *(s.kind for s in scopes)]),
        tuple(not isinstance(node, BareCall) for node in every),
        sum(not step.returned for step in steps),
    )


def _rank(names: Iterable[str]) -> int:
    return sum(map(_RANKS.__getitem__, names))


# Counted from the plainest of each kind.
_RANKS = {
    each.name: [other for other in CONSTRUCTS if type(other) is type(each)].index(each)
    for each in CONSTRUCTS
}
