"""A program in short, as in `gen/no_grad(mul+probe)+add`. Safe as a file name."""

import hashlib
import itertools

from gradharness.core.case import DEFAULT_CALLS
from gradharness.grammar.constructs import CONSTRUCTS
from gradharness.grammar.tree import BareCall, Block, Body, Node, Program, Scope, Step

_LONGEST_ID = 120


def case_id(program: Program) -> str:
    name = _spell(program.body)
    if program.operator:
        name = f"{program.operator.name}/{name}"
    if program.module:
        name = f"module({name})"
    if program.calls != DEFAULT_CALLS and not program.has_history:
        runs = [(mode, len(list(run))) for mode, run in itertools.groupby(program.calls)]
        name += "@" + "-".join(mode + (str(count) if count > 1 else "") for mode, count in runs)
    for option in (program.dtype, program.change, program.setting, program.history):
        if not CONSTRUCTS[option].basic:
            name += f"@{option}"
    if len(name) > _LONGEST_ID:
        name = f"{name[:_LONGEST_ID]}~{hashlib.sha256(name.encode()).hexdigest()[:10]}"
    return f"gen/{name}"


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
