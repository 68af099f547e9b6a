"""A program in short, as in `gen/no_grad(mul+probe)+add`. Safe as a file name."""

import functools
import hashlib
import itertools
import re
from collections.abc import Iterator
from typing import Any

from gradharness.core.case import DEFAULT_CALLS
from gradharness.core.registry import Registry
from gradharness.grammar.constructs import (
    CHANGES,
    CONSTRUCTS,
    CONTEXTS,
    DTYPES,
    HISTORIES,
    OPERANDS,
    SETTINGS,
    STATEMENTS,
)
from gradharness.grammar.tree import (
    BareCall,
    Block,
    Body,
    Node,
    Program,
    Scope,
    Step,
    encode,
    operators,
)

_LONGEST_ID = 120
_KINDS: dict[str, Registry[Any]] = {
    "dtype": DTYPES,
    "change": CHANGES,
    "setting": SETTINGS,
    "history": HISTORIES,
}


def case_id(program: Program) -> str:
    name = _spell(program.body)
    if called := operators(program.body):
        name = f"{'+'.join(operator.name for operator in called)}/{name}"
    if program.module:
        name = f"module({name})"
    if program.calls != DEFAULT_CALLS and not program.has_history:
        runs = [(mode, len(list(run))) for mode, run in itertools.groupby(program.calls)]
        name += "@" + "-".join(mode + (str(count) if count > 1 else "") for mode, count in runs)
    for option in (program.dtype, program.change, program.setting, program.history):
        if not CONSTRUCTS[option].basic:
            name += f"@{option}"
    # The name says nothing of a drawn input, nor of the arguments that were drawn for it.
    if len(name) > _LONGEST_ID or program.x:
        whole = encode(program) if program.x else name
        name = f"{name[:_LONGEST_ID]}~{hashlib.sha256(whole.encode()).hexdigest()[:10]}"
    return f"gen/{name}"


def program_of(case: str) -> Program:
    """The reverse of `case_id`, unless the id was cut short or names an OpInfo operator."""
    name, *options = case.removeprefix("gen/").split("@")
    is_module = name.startswith("module(")
    body = _read(iter(re.findall(r"[^+()]+\(?|\)", name.removeprefix("module("))))
    named: dict[str, Any] = {k: each for each in options for k in _KINDS if each in _KINDS[k]}
    if options and options[0] not in named.values():
        runs = re.findall(r"([a-z_]+)(\d*)", options[0])
        named["calls"] = tuple(mode for mode, count in runs for _ in range(int(count or 1)))
    return Program(body, is_module, **named)


def _read(tokens: Iterator[str]) -> Body:
    """Up to the bracket that closes it."""
    body: list[Node] = []
    for token in itertools.takewhile(lambda token: token != ")", tokens):
        form, _, name = token.removesuffix("(").rpartition(".")
        if not token.endswith("("):
            body.append(BareCall(name) if form else _steps()[name])
        elif name in CONTEXTS:
            body.append(Block(name, _read(tokens), form or Block.form))
        else:
            body.append(Scope(name, _read(tokens)))
    return tuple(body)


@functools.cache
def _steps() -> dict[str, Step]:
    every = itertools.product(STATEMENTS.names, OPERANDS.names, (True, False))
    return {_spell_node(step): step for step in itertools.starmap(Step, every)}


def _spell(body: Body) -> str:
    return "+".join(map(_spell_node, body))


def _spell_node(node: Node) -> str:
    match node:
        case Step(op, operand, returned):
            name = op if operand == "last" else f"{op}_{operand}"
            return name if returned else f"_{name}"
        case BareCall(context):
            return f"call.{context}"
        case Block(context, body, form):
            return f"{'' if form == 'with' else f'{form}.'}{context}({_spell(body)})"
        case Scope(kind, body):
            return f"{kind}({_spell(body)})"
