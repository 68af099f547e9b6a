"""The one sort key that says which of two programs or files is simpler. Smaller is simpler."""

import functools
import sys
from collections.abc import Iterable

from gradharness.collect.rewriting import Source
from gradharness.core.case import AMBIENT_MODES, AUTOCAST, VariedCase, grad_mode
from gradharness.grammar.constructs import CONSTRUCTS, CONTEXTS, ENCLOSURES, computes
from gradharness.grammar.tree import (
    BareCall,
    Block,
    Program,
    Scope,
    Step,
    contexts,
    nodes,
    operators,
)
from gradharness.triage.passes import source
from gradharness.triage.witness import File, Reducible, Witness

Key = tuple[int | tuple[int, ...], ...]


@functools.lru_cache(maxsize=1 << 16)
def sort_key(code: Reducible) -> Key:
    return _of_file(code) if isinstance(code, File) else _of_program(code)


def size_of(witness: Witness) -> tuple[object, ...]:
    """Among the reduced witnesses of one fault, the least is the one to show."""
    body = witness.code.body if isinstance(witness.code, Program) else ()
    text = witness.case.source
    return not computes(body), len(list(nodes(body))), witness.call, len(text), text


def _of_file(file: File) -> Key:
    modes = sum(AMBIENT_MODES.index(grad_mode(mode)) + (AUTOCAST in mode) for mode in file.calls)
    # Only a variation's text is reduced. Any other file's may not even parse.
    text = source.size(Source(file.case.source)) if isinstance(file.case, VariedCase) else ()
    return len(file.calls), modes, text


def _of_program(program: Program) -> Key:
    """Compared in order, so a pass that improves one field may make the later ones worse."""
    if not (every := list(nodes(program.body))):
        return (sys.maxsize,)  # it is no program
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
        bool(program.x),
        _rank(step.operand for step in steps),
        len(program.calls),
        sum(map(AMBIENT_MODES.index, program.calls)),
        len(every),
        program.module,
        _rank([*contexts(program.body), *(b.form for b in blocks), *(s.kind for s in scopes)]),
        tuple(not isinstance(node, BareCall) for node in every),
        sum(not step.returned for step in steps),
        sum(len(operator.values) for operator in operators(program.body)),
        len(program.x) + sum(len(make) for each in operators(program.body) for make in each.makes),
    )


def _rank(names: Iterable[str]) -> int:
    return sum(map(_RANKS.__getitem__, names))


# Counted from the plainest of each kind.
_RANKS = {
    each.name: [other for other in CONSTRUCTS if type(other) is type(each)].index(each)
    for each in CONSTRUCTS
}
