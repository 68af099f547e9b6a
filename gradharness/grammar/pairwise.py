"""Programs that put each construct together with each context, in a few telling arrangements.

Every context gets the first arrangement of a family. The others, which cost too much for all six
in the standard suite, get the contexts that the caller names.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from gradharness.grammar.constructs import (
    CONTEXTS,
    ENCLOSURES,
    HISTORIES,
    PAIRED,
    STATEMENTS,
    has_state,
    used,
)
from gradharness.grammar.constructs.contexts import Context
from gradharness.grammar.constructs.enclosures import Enclosure
from gradharness.grammar.constructs.forms import Form
from gradharness.grammar.constructs.histories import History
from gradharness.grammar.constructs.operands import Operand
from gradharness.grammar.constructs.options import Change, Dtype
from gradharness.grammar.constructs.record import Construct
from gradharness.grammar.constructs.settings import Setting
from gradharness.grammar.constructs.statement import Statement
from gradharness.grammar.tree import (
    ADD,
    BREAK,
    MUL,
    SIN,
    UPDATE,
    VIEW,
    Block,
    Body,
    Node,
    Program,
    Scope,
    Step,
)

Contexts = Sequence[Context]

_JOIN, _LAYER = Step("join"), Step("layer")
# An intermediate that is not returned is one that a compiler may fuse, drop or merge.
_HIDDEN = Step("mul", returned=False)
_ENCLOSED: tuple[Body, ...] = (
    *((Step(op),) for op in ("view", "random", "norm", "function", "fail_running")),
    (Step("update", "buffer"), SIN),
    (MUL, UPDATE, SIN),
    (Step("detach"), Step("product", "earlier")),
    (MUL, Step("hook"), SIN),
    (Step("product", "y"),),
)
_TELLING: tuple[Body, ...] = (
    (_LAYER,),
    (Step("sin", returned=False), BREAK, SIN),
    (SIN, VIEW),
    (_HIDDEN, UPDATE, SIN),
    (Step("saving_function"),),
    (Scope("checkpoint", (SIN,)),),
)


def programs(contexts: Contexts) -> Iterator[Program]:
    """Of the constructs that every compiler gets."""
    for construct in PAIRED:
        if construct.for_all:
            yield from filter(None, [construct.plainest()])
            yield from arranged(construct, contexts)
    yield from _hidden_intermediates(contexts)
    yield from models(contexts)


def at_work(construct: Construct) -> Iterator[Program]:
    """With no context, on the statements or in the enclosures with which it has an effect."""
    once = ("grad",)
    match construct:
        case History():
            for body in (construct.work, *construct.also):
                yield Program(body, history=construct.name)
        case Setting():
            yield from (Program(b, calls=once, setting=construct.name) for b in construct.works)
        case Operand(base=base) if base:
            for op in ("mul", "slice"):
                yield Program(
                    (Step("update", base), Step(op, construct.name)), calls=("no_grad",) * 2
                )
        case Operand(is_tracked_leaf=False, updatable=True, age=None):
            # With grad on, so that the update goes on the tape.
            update, mul = (Step(op, construct.name) for op in ("accumulate", "mul"))
            yield Program((update, mul), calls=once)
        case Statement():
            step = Step(construct.name)
            yield from (Program((Scope(kind, (step,)),), calls=once) for kind in construct.inside)
            yield from (Program((*before, step), calls=once) for before in construct.after)
            if construct.writes:
                yield Program((Step(construct.name, "data"), Step("mul", "data")), calls=once)
            else:
                yield Program((step,), calls=("grad", "no_grad"))


def together() -> Iterator[Program]:
    """Two constructs at once, for the kinds that are known to meet."""
    once = ("grad",)
    for enclosure, inner in itertools.product(ENCLOSURES, _ENCLOSED):
        yield Program((_HIDDEN, Scope(enclosure.name, inner)), calls=once)
    for statement in (each for each in STATEMENTS if each.plainest() and not each.cuts_tape):
        step, histories = Step(statement.name), []
        if statement.writes or statement.aliases:
            histories += ["edit_output"]
        if ".apply(" in statement.code:
            histories += ["accumulation", "retain_graph", "double_backward", "backward_in_autocast"]
        before = (MUL,) if statement.writes else (_HIDDEN,)
        yield from filter(_fits, (Program((*before, step), history=name) for name in histories))
    for op in ("sin", "exp", "product", "norm"):
        yield Program((MUL, Step(op), Step("update", "earlier")), history="first_output")


def as_traced() -> Iterator[Program]:
    """Those that go wrong if the compiler's own idea of a mode or a tensor is wrong."""
    for enclosure in ENCLOSURES:
        scope = Scope(enclosure.name, (enclosure.work,))
        yield Program((scope, Step("read_requires_grad")), calls=("grad", "no_grad"))
        # The trace then starts in a custom Function's forward, where forward-mode AD is off too.
        yield Program((Scope("in_forward", (BREAK, scope)),), calls=("grad",))


def differentiated_inside() -> Iterator[Program]:
    for op, how in itertools.product(
        ("sin", "exp", "layer", "function"), ("autograd_grad", "create_graph")
    ):
        yield Program((Step(op, returned=False), Step(how)), calls=("grad",))


def arranged(construct: Construct, contexts: Contexts) -> Iterator[Program]:
    match construct:
        case History():
            yield from _history(construct, contexts)
        case Setting():
            for context in CONTEXTS:
                block = Block(context.name, construct.works[0])
                yield context.against(MUL, block, ADD, setting=construct.name)
        case Form():
            yield from _form(construct, contexts)
        case Enclosure():
            yield from _enclosure(construct, contexts)
        case Statement(fails=True):
            yield from _failure(Step(construct.name), contexts)
        case Statement() if construct.interpreted_by:
            yield from _between((Step(construct.name),))
        case Statement():
            yield from _statement(construct, contexts)
        case Operand():
            yield from _operand(construct, contexts)
        case Dtype():
            yield from _between((SIN, _LAYER), dtype=construct.name)
        case Change():
            yield from _change(construct)


def models(contexts: Contexts) -> Iterator[Program]:
    """A model run wholly in a block, and a teacher in a block beside its student."""
    for context, form in itertools.product(contexts, ("with", "decorator")):
        yield Program((Block(context.name, (_LAYER, SIN), form),))
        teacher = Block(context.name, (Step("mul", "weight", returned=False),), form)
        for calls in (("grad", "no_grad"), ("no_grad", "grad")):
            yield Program((teacher, Step("layer", "data", returned=False), _JOIN), calls=calls)


def _between(inner: Body, **options: Any) -> Iterator[Program]:
    for context in CONTEXTS:
        yield context.against(MUL, Block(context.name, (MUL, *inner)), ADD, **options)


def _statement(statement: Statement, contexts: Contexts) -> Iterator[Program]:
    step, hidden = Step(statement.name), Step(statement.name, returned=False)
    yield from _between((step,))
    yield Program((_HIDDEN, hidden, SIN), calls=("grad",))
    yield Program((_HIDDEN, SIN, BREAK, replace(step, operand="earlier")), calls=("grad",))
    for context in contexts:
        # On a tensor from before the block, on an input, and on the block's result.
        if not (statement.writes and context.mode == "inference"):
            yield context.against(Block(context.name, (MUL,)), step, ADD)
        if not (statement.writes and context.turns_on):
            yield context.against(Block(context.name, (step,)), ADD)
        if not context.turns_on:
            yield context.against(_HIDDEN, Block(context.name, (hidden,)), ADD)


def _failure(step: Step, contexts: Contexts) -> Iterator[Program]:
    """Not caught, caught inside the block, and caught outside it."""
    for context in CONTEXTS:
        yield context.against(Block(context.name, (MUL, step)))
    for context in contexts:
        yield context.against(Block(context.name, (Scope("try", (MUL, step)), MUL)), ADD)
        yield context.against(Scope("try", (Block(context.name, (MUL, step)),)), ADD)
        yield context.against(Block(context.name, (MUL, BREAK, MUL, step)))


def _form(form: Form, contexts: Contexts) -> Iterator[Program]:
    yield from map(form.entering, CONTEXTS)
    for context in contexts:
        block, opposite = Block(context.name, (MUL,), form.name), context.opposite.name
        yield context.against(MUL, BREAK, block, ADD)
        yield context.against(replace(block, body=(MUL, BREAK, MUL)), ADD)
        yield context.against(replace(block, body=(Block(opposite, (MUL,)),)), ADD)
        yield context.against(Scope("try", (replace(block, body=(MUL, Step("raise"))),)), ADD)


def _enclosure(enclosure: Enclosure, contexts: Contexts) -> Iterator[Program]:
    kind, work = enclosure.name, enclosure.work
    for context in CONTEXTS:
        yield context.against(MUL, Block(context.name, (Scope(kind, (work,)),)), ADD)
    for context in contexts:
        # With a second use outside the block, so that a transform has something to differentiate.
        again = replace(work, operand="earlier")
        yield context.against(Scope(kind, (Block(context.name, (work,)), again, _JOIN)), ADD)
        if enclosure.spans_breaks:
            yield context.against(Block(context.name, (Scope(kind, (MUL, BREAK, MUL)),)), ADD)


def _operand(operand: Operand, contexts: Contexts) -> Iterator[Program]:
    mul, view, update = (Step(op, operand.name) for op in ("mul", operand.view, "update"))
    for context in CONTEXTS:
        yield context.against(MUL, Block(context.name, (mul,)), MUL)
    for context in contexts:
        yield context.against(Block(context.name, (view,)), MUL)
        # Eager rejects an update of a leaf with grad on.
        if context.mode == "inference" or (operand.updatable and not context.turns_on):
            yield context.against(Block(context.name, (update,)), mul)


def _history(history: History, contexts: Contexts) -> Iterator[Program]:
    """Beside a teacher in each context, and on what most often goes wrong."""
    for context in CONTEXTS:
        teacher: Node = Block(
            context.name, (Step("sin", "x" if "y" in history.unfit_for else "y", returned=False),)
        )
        if context.turns_on:
            teacher = Block(context.opposite.name, (teacher,))
        yield Program((teacher, Step("add", returned=False), *history.work), history=history.name)
    if contexts and history.is_general:
        yield from filter(_fits, (Program(body, history=history.name) for body in _TELLING))


def _fits(program: Program) -> bool:
    history = HISTORIES[program.history]
    has_its_state = has_state(program.body) or not has_state(history.work)
    return has_its_state and not any(each.name in history.unfit_for for each in used(program))


def _change(change: Change) -> Iterator[Program]:
    plain = Program((change.work,), calls=("grad",) * 3, change=change.name)
    yield plain
    for context in CONTEXTS.names:
        yield replace(plain, body=(Block(context, plain.body), change.work, ADD))


def _hidden_intermediates(contexts: Contexts) -> Iterator[Program]:
    """The same expression inside and outside a block, and views of what is not returned."""
    same, base = Step("mul", "x", returned=False), Step("sin", "earlier")
    for context in contexts:
        first, viewing, updating = (Block(context.name, (step,)) for step in (same, VIEW, UPDATE))
        for body in ((first, same), (same, first)):
            program = context.against(*body, _JOIN)
            yield replace(program, calls=program.calls * 2)
        yield context.against(_HIDDEN, viewing, base)
        yield context.against(_HIDDEN, VIEW, viewing, base)
        if not context.turns_on:
            yield context.against(_HIDDEN, VIEW, updating, base)
            yield context.against(_HIDDEN, updating, SIN)
