"""Reduction passes. They only propose: the reducer takes what is simpler and still fails."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

from gradharness.core.case import AMBIENT_MODES
from gradharness.grammar.constructs import (
    CHANGES,
    CONTEXTS,
    ENCLOSURES,
    FORMS,
    HISTORIES,
    OPERANDS,
    SETTINGS,
    STATEMENTS,
)
from gradharness.grammar.tree import (
    MUL,
    BareCall,
    Block,
    Body,
    Node,
    Program,
    Scope,
    Step,
    contexts,
    nodes,
    steps,
)
from gradharness.triage.edits import bypassed, each_node, with_op, with_operand, with_steps, without

Pass = Callable[[Program], Iterator[Program]]


def plain_operator(program: Program) -> Iterator[Program]:
    """A plain statement for every call of an OpInfo operator, since they may need to be alike.

    These proposals are the same for all operators, so after the first they are look-ups.
    """
    if program.operator:
        yield from (with_op(program, "operator", op) for op in (MUL.op, *program.operator.plainer))


def plain_options(program: Program) -> Iterator[Program]:
    yield replace(program, dtype=Program.dtype)
    for setting in (Program.setting, *SETTINGS[program.setting].plainer):
        yield replace(program, setting=setting)
    if program.has_history:
        yield from without_history(program)
        yield from (replace(program, history=name) for name in HISTORIES[program.history].plainer)
    if not CHANGES[program.change].basic:
        yield (steady := replace(program, change=Program.change))
        # What mattered may be only that the input was untracked in that call.
        yield with_operand(steady, "last", "data")
        yield from (replace(program, change=change) for change in CHANGES[program.change].plainer)


def without_history(program: Program) -> Iterator[Program]:
    """With the plain calls that a history may come down to."""
    for calls in (("grad",), ("grad", "grad"), ("no_grad",), ("inference",)):
        yield replace(program, history=Program.history, calls=calls)


def drop_node(program: Program) -> Iterator[Program]:
    """Drops a statement, or unwraps a context."""
    return (without(program, n) for n in reversed(range(len(list(nodes(program.body))))))


def bypass_statement(program: Program) -> Iterator[Program]:
    """Drops a statement, while each of the others keeps the tensor that it works on."""
    if any(OPERANDS[step.operand].age for step in steps(program.body)):
        numbers = [n for n, node in enumerate(nodes(program.body)) if isinstance(node, Step)]
        yield from (bypassed(program, number) for number in reversed(numbers))


def as_function(program: Program) -> Iterator[Program]:
    yield replace(program, module=False)


@each_node
def plain_form(node: Node, rest: Body) -> Iterator[Body]:
    match node:
        case Block(context, body, form):
            for plainer in (Block.form, *FORMS[form].plainer):
                yield (replace(node, form=plainer), *rest)
            if FORMS[form].write_with_rest:
                yield (Block(context, body + rest),)
        case Scope(kind, body):
            yield from ((Scope(plainer, body), *rest) for plainer in ENCLOSURES[kind].plainer)
            if unfold := ENCLOSURES[kind].unfold:
                yield unfold(body) + rest
        case BareCall(context):
            yield (Block(context, rest or (MUL,)),)


@each_node
def plain_context(node: Node, rest: Body) -> Iterator[Body]:
    if isinstance(node, Block | BareCall):
        yield from ((replace(node, context=c), *rest) for c in CONTEXTS[node.context].plainer)


@each_node
def plain_statement(node: Node, rest: Body) -> Iterator[Body]:
    """Also drops an input, by pointing its reader at the latest tensor."""
    if isinstance(node, Step):
        statement = STATEMENTS[node.op]
        for plainer in (
            # That shows the first thing that goes wrong, and is how the suites spell a program.
            replace(node, returned=True),
            *(replace(node, operand=operand) for operand in OPERANDS[node.operand].plainer),
            *(replace(node, op=op) for op in (MUL.op, *statement.plainer)),
            *statement.resembles,
        ):
            yield (plainer, *rest)


def plain_operand(program: Program) -> Iterator[Program]:
    """Every use of a parameter or a special input at once, since they may need to be one tensor."""
    for operand in dict.fromkeys(OPERANDS[step.operand] for step in steps(program.body)):
        if not operand.basic:
            yield with_operand(program, operand.name, operand.plainer[-1])


def untracked_aliases(program: Program) -> Iterator[Program]:
    """The same on two inputs that share memory and need no gradient."""
    for alias in dict.fromkeys(OPERANDS[step.operand] for step in steps(program.body)):
        if alias.base not in ("", "data"):
            swapped = with_operand(
                with_operand(program, alias.name, "data_view"), alias.base, "data"
            )
            yield replace(swapped, calls=("grad",))


def plain_filler(program: Program) -> Iterator[Program]:
    """An op for a statement that only keeps a block from being empty, and feeds nothing."""

    @each_node
    def fill(node: Node, rest: Body) -> Iterator[Body]:
        if isinstance(node, BareCall) or (
            isinstance(node, Step) and not STATEMENTS[node.op].computes
        ):
            yield (MUL, *rest)

    return (with_steps(filled, operand="x") for filled in fill(program))


def switch_first(program: Program) -> Iterator[Program]:
    """A bare call and then an op, in place of whatever else gives a graph with nothing tracked."""
    return (replace(program, body=(n, MUL)) for n in program.body if isinstance(n, BareCall))


def update_tracked(program: Program) -> Iterator[Program]:
    """Eager allows an update of an untracked input with grad on, and of the tracked one without."""
    if program.calls == ("grad",) and any(step.op == "update" for step in steps(program.body)):
        yield with_operand(replace(program, calls=("no_grad",)), "data", "last")


def drop_call(program: Program) -> Iterator[Program]:
    """Never the last call, which is the one that shows the symptom."""
    calls = program.calls
    yield replace(program, calls=calls[-1:])
    for index in range(len(calls) - 1):
        yield replace(program, calls=calls[:index] + calls[index + 1 :])


def plain_ambient(program: Program) -> Iterator[Program]:
    for index, mode in enumerate(program.calls):
        for plainer in AMBIENT_MODES[: AMBIENT_MODES.index(mode)]:
            calls = (*program.calls[:index], plainer, *program.calls[index + 1 :])
            yield replace(program, calls=calls)


def sink_ambient(program: Program) -> Iterator[Program]:
    """Says the same with grad on: `no_grad` around what was outside the `enable_grad` blocks."""
    if program.calls == ("no_grad",) and "enable_grad" in contexts(program.body):
        parts = (
            n.body
            if isinstance(n, Block) and n.context == "enable_grad"
            else [Block("no_grad", (n,))]
            for n in program.body
        )
        yield replace(program, body=tuple(itertools.chain(*parts)), calls=("grad",))


@each_node
def untrack_operand(node: Node, rest: Body) -> Iterator[Body]:
    """Where all that matters of a block is its untracked result, gets one from an input."""
    if node == Block("no_grad", (MUL,)):
        yield (Step("mul", "data"), *rest)


def lift_context(program: Program) -> Iterator[Program]:
    """Moves a context out to the caller."""
    for number, node in enumerate(nodes(program.body)):
        if isinstance(node, Block | BareCall) and not CONTEXTS[node.context].turns_on:
            calls = (*program.calls[:-1], CONTEXTS[node.context].mode)
            yield replace(without(program, number), calls=calls)


def repeat_call(program: Program) -> Iterator[Program]:
    """Trades a node for a second call, which also gets a compiler past its first trace."""
    if len(program.calls) == 1:
        yield from drop_node(replace(program, calls=program.calls * 2))


def empty_block(program: Program) -> Iterator[Program]:
    if contexts(program.body):
        yield Program((Block("no_grad", ()),), calls=("grad",))


# These leave the calls as they are, so in an enumerated suite their proposals have been run.
BODY_PASSES: tuple[Pass, ...] = (
    *(plain_operator, plain_options, drop_node, bypass_statement, as_function),
    *(plain_form, plain_context, plain_statement),
)
ALL_PASSES: tuple[Pass, ...] = (
    *(drop_call, *BODY_PASSES, plain_operand, plain_filler, switch_first, update_tracked),
    *(plain_ambient, sink_ambient, untrack_operand, lift_context, repeat_call),
)
