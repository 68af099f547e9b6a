"""A trigger: the things a program needs to show a fault, as a set of words.

Order and repetition are left out, since programs that differ only in those are nearly
always spellings of one fault.
"""

from collections.abc import Iterator, Sequence, Set

from gradharness.core.case import AMBIENT_MODES, grad_mode
from gradharness.grammar.constructs import CONSTRUCTS, CONTEXTS, STATEMENTS, used
from gradharness.grammar.tree import MUL, BareCall, Block, Program, Step, nodes

_WORD_OF = {each.name: each.name if each.word is None else each.word for each in CONSTRUCTS}
WORDS = frozenset(
    {*_WORD_OF.values(), *(f"under_{mode}" for mode in AMBIENT_MODES)}
    | {"bare_call", "module", "nested", "several_calls"}
) - {"", "under_grad"}


def of_program(program: Program) -> tuple[str, ...]:
    words = {*of_calls(program.calls), *(_WORD_OF[construct.name] for construct in used(program))}
    words |= {"module"} if program.module else set()
    for node in nodes(program.body):
        if isinstance(node, BareCall):
            words.add("bare_call")
        elif isinstance(node, Block) and any(isinstance(inner, Block) for inner in node.body):
            words.add("nested")
    return tuple(sorted(words & WORDS))


def of_calls(calls: Sequence[str]) -> list[str]:
    words = [f"under_{grad_mode(calls[-1])}", *["several_calls"] * (len(calls) > 1)]
    return [word for word in words if word in WORDS]


def programs_from(words: Set[str], ambient: str) -> Iterator[Program]:
    """The programs of one statement and at most one context that these words allow."""
    ambient = grad_mode(ambient)
    for step in (
        MUL,
        *(Step(op) for op in STATEMENTS.names if op in words and STATEMENTS[op].drawn),
    ):
        yield Program((step,), calls=(ambient,))
        for context in (context for context in CONTEXTS.names if context in words):
            yield Program((Block(context, (step,)),), calls=(ambient,))
