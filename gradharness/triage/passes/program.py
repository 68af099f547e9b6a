"""Reduction passes over a program's tree. To add one, list it in `BODY_PASSES` or `ALL_PASSES`."""

from collections.abc import Iterator
from dataclasses import replace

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
from gradharness.grammar.constructs.operands import EXTREMES, GROWTH, LAYOUTS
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
    operators,
    steps,
)
from gradharness.triage.edits import (
    bypassed,
    each_node,
    with_input,
    with_op,
    with_operand,
    with_operator,
    without,
    without_in_inputs,
)
from gradharness.triage.passes.calls import drop_call, plain_mode


def plain_operator(program: Program) -> Iterator[Program]:
    """Replaces all calls of an OpInfo operator together, since the fault may need them to be equal.

    The proposals are the same for every operator, so their outcomes are usually cached.
    """
    for operator in operators(program.body):
        for op in (MUL.op, *operator.plainer):
            yield from plain_input(plainer := with_op(program, operator, op))
            yield plainer
        # The fault may lie in the layout of any of its inputs.
        for make in operator.makes:
            if any(layout in make for layout in LAYOUTS.values()):
                yield replace(program, body=(MUL,), x=make)


def plain_input(program: Program) -> Iterator[Program]:
    """One of the usual inputs in place of a drawn x."""
    if program.x:
        yield (usual := replace(program, x=""))
        yield with_input(usual, "nonleaf" if "requires_grad" in program.x else "data")


def plain_layout(program: Program) -> Iterator[Program]:
    """Takes from the drawn inputs their layouts, extreme values and growth, one at a time."""
    for text in (*LAYOUTS.values(), *EXTREMES.values(), GROWTH):
        yield without_in_inputs(program, text)


def steady_value(program: Program) -> Iterator[Program]:
    """Keeps one of the values that change between calls."""
    for operator in operators(program.body):
        for value in operator.values if operator.varies else ():
            yield with_operator(program, operator, replace(operator, values=(value,)))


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
    """The program with plain calls in place of its history."""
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


def lift_context(program: Program) -> Iterator[Program]:
    """Moves a context out to the caller."""
    for number, node in enumerate(nodes(program.body)):
        if isinstance(node, Block | BareCall) and not CONTEXTS[node.context].turns_on:
            calls = (*program.calls[:-1], CONTEXTS[node.context].mode)
            yield replace(without(program, number), calls=calls)


def repeat_call(program: Program) -> Iterator[Program]:
    """Drops a node and calls the program twice, which also gets a compiler past its first trace."""
    if len(program.calls) == 1:
        yield from drop_node(replace(program, calls=program.calls * 2))


def empty_block(program: Program) -> Iterator[Program]:
    """Only a context, with nothing in it, since it may be the switch alone that goes wrong."""
    for context in contexts(program.body):
        yield Program((Block(context, ()),), calls=program.calls)


@each_node
def opposite_context(node: Node, rest: Body) -> Iterator[Body]:
    """One that turns grad off, in place of one that turns it on."""
    if isinstance(node, Block | BareCall) and (context := CONTEXTS[node.context]).turns_on:
        same = (other for other in CONTEXTS if other.function == context.function)
        opposite = next((other for other in same if not other.turns_on), context.opposite)
        yield (replace(node, context=opposite.name), *rest)


# These leave `Program.calls` alone, so an enumerated suite has already run most of their proposals.
BODY_PASSES = (
    *(plain_operator, plain_input, plain_options, drop_node, bypass_statement, as_function),
    *(plain_form, plain_context, plain_statement, plain_layout, steady_value),
)
ALL_PASSES = (
    *(drop_call, *BODY_PASSES, plain_operand, plain_mode),
    *(lift_context, repeat_call, empty_block),
)
# In the search for a simpler fault: those that give a part of a program, and a program like it.
PART_PASSES = (drop_node, lift_context, repeat_call)
LIKENESS_PASSES = (plain_statement, plain_form)
