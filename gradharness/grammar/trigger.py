"""A trigger: the things a program needs to show a fault, as a set of words.

Order and repetition are left out, since programs that differ only in those are nearly
always spellings of one fault.
"""

import itertools
from collections.abc import Collection, Iterator, Sequence, Set
from dataclasses import replace
from typing import Any

from gradharness.core.case import AMBIENT_MODES, Case, GeneratedCase, SourceCase, grad_mode
from gradharness.core.registry import Registry
from gradharness.grammar.constructs import (
    CHANGES,
    CONSTRUCTS,
    CONTEXTS,
    DTYPES,
    ENCLOSURES,
    FORMS,
    HISTORIES,
    OPERANDS,
    SETTINGS,
    STATEMENTS,
    used,
)
from gradharness.grammar.constructs.operands import GROWTH
from gradharness.grammar.constructs.record import Construct
from gradharness.grammar.tree import (
    MUL,
    BareCall,
    Block,
    Program,
    Scope,
    Step,
    decode,
    nodes,
    operators,
)

_WORD_OF = {each.name: each.name if each.word is None else each.word for each in CONSTRUCTS}
_PLAINEST = {_WORD_OF[each.name]: each for each in reversed(list(CONSTRUCTS))}
WORDS = frozenset(
    {*_WORD_OF.values(), *(f"under_{mode}" for mode in AMBIENT_MODES)}
    | {"bare_call", "changing_value", "drawn_input", "module", "nested", "several_calls"}
) - {"", "under_grad"}


def of_program(program: Program) -> tuple[str, ...]:
    words = {*of_calls(program.calls), *(_WORD_OF[construct.name] for construct in used(program))}
    words |= {"module"} if program.module else set()
    called = operators(program.body)
    # An operator's own inputs are always drawn.
    words |= {"drawn_input"} if program.x and not called else set()
    words |= {"changing_value"} if any(operator.varies for operator in called) else set()
    makes = (program.x, *(make for operator in called for make in operator.makes))
    words |= {"shape_changes"} if any(GROWTH in make for make in makes) else set()
    for node in nodes(program.body):
        if isinstance(node, BareCall):
            words.add("bare_call")
        elif isinstance(node, Block) and any(isinstance(inner, Block) for inner in node.body):
            words.add("nested")
    return tuple(sorted(words & WORDS))


def changes_python_state(case: Case) -> bool:
    """Whether gradharness has made it change a Python value between its calls."""
    if isinstance(case, SourceCase):
        return case.history in HISTORIES and HISTORIES[case.history].changes_python
    if not (isinstance(case, GeneratedCase) and case.program):
        return False
    program = decode(case.program)
    return HISTORIES[program.history].changes_python or "changing_value" in of_program(program)


def constructs(words: Collection[str]) -> list[Construct]:
    """The plainest construct for each word that names one, in the order of `CONSTRUCTS`."""
    named = (_PLAINEST[word] for word in words if word in _PLAINEST)
    return sorted(named, key=lambda construct: CONSTRUCTS.rank(construct.name))


def last_mode(words: Collection[str]) -> str:
    return next((mode for mode in AMBIENT_MODES if f"under_{mode}" in words), "grad")


def spellings(words: Collection[str]) -> list[Program]:
    """The programs of one statement, inside at most two others, that have just this trigger."""
    named = constructs(words)

    def among(kind: Registry[Any], default: str) -> str:
        return next((each.name for each in named if each.name in kind), default)

    step = Step(among(STATEMENTS, MUL.op), among(OPERANDS, MUL.operand))
    around = [each.name for each in named if each.name in CONTEXTS or each.name in ENCLOSURES]
    if len(around) > 2 or not STATEMENTS[step.op].drawn or OPERANDS[step.operand].age:
        return []
    bare = Program(
        (step,),
        "module" in words,
        (last_mode(words),),
        among(DTYPES, Program.dtype),
        among(CHANGES, Program.change),
        among(HISTORIES, Program.history),
        among(SETTINGS, Program.setting),
    )
    form, found = among(FORMS, Block.form), []
    if not all(FORMS[form].fits(CONTEXTS[name]) for name in around if name in CONTEXTS):
        return []
    for order in itertools.permutations(around):
        body = bare.body
        for name in order:
            body = (Block(name, body, form) if name in CONTEXTS else Scope(name, body),)
        found.append(replace(bare, body=body))
    return [program for program in found if set(of_program(program)) == set(words)]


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
