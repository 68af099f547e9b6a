"""Grows a program a statement at a time, and keeps only the steps that eager defines."""

import contextlib
import random
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace

import torch

from gradharness.core.case import DEFAULT_CALLS
from gradharness.core.result import Outcome, Status
from gradharness.core.task import Grow
from gradharness.grammar.constructs import (
    CHANGES,
    CONTEXTS,
    ENCLOSURES,
    FORMS,
    HISTORIES,
    OPERANDS,
    SETTINGS,
    STATEMENTS,
    computes,
)
from gradharness.grammar.constructs import DTYPES as GRAMMARS_DTYPES
from gradharness.grammar.constructs.operands import BY_AGE, GROWTH
from gradharness.grammar.tree import (
    MUL,
    BareCall,
    Block,
    Body,
    Operator,
    Program,
    Scope,
    Step,
    contexts,
    encode,
    operators,
)
from gradharness.worker.grow import defined, tables
from gradharness.worker.grow.inputs import DTYPES, Inputs
from gradharness.worker.grow.operators import drawer
from gradharness.worker.grow.spelling import Unprintable
from gradharness.worker.grow.suspects import suspect

_LENGTHS = (3, 4, 5, 6, 7)
# Draws for one statement; and for one operator, so that those which fit few operands get in too.
_DRAWS, _TRIES = 10, 6
# `cond` and its like compile even in eager, anew for each draw, so a program stops growing there.
_MOST_COMPILES = 4
# The share of sizes, values and arguments that no sample would have.
_UNUSUAL = 0.04
_EARLIER = ("last", "last", "last", "last", "x", "x", *BY_AGE)
_CALLS = (
    *[("grad",)] * 12,
    *[("no_grad",)] * 3,
    ("inference",),
    ("no_grad", "grad"),
    DEFAULT_CALLS,
)
# Triton is left out, since it is an extra.
_OWN = [each for each in STATEMENTS if each.drawn and not each.interpreted_by]


def grow(task: Grow) -> Outcome:
    """The same program for the same task and torch. `detail` says why the tables were not used."""
    torch.compiler.reset()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        grown = encode(_suspect(task) or _Grower(task).program())
    return Outcome(Status.AGREE, tables.problem(), grown=grown)


def _suspect(task: Grow) -> Program | None:
    return None if tables.problem() else suspect(random.Random(f"suspect {task.seed}"))


class _Grower:
    def __init__(self, task: Grow) -> None:
        self._rng = rng = random.Random(task.seed)
        self._compiled_before = _compiles()
        # Some are of the grammar's own constructs and inputs, with a few operators among them.
        is_own = rng.random() < 0.2
        self._own_share = 1.0 if tables.problem() else 0.75 if is_own else 0.08
        changing = rng.random()
        self._varies, self._grows = changing < 0.12, changing > 0.92
        self._inputs = Inputs(rng, _UNUSUAL, rng.choice((2, 3, 5)) if self._grows else 0)

    def program(self) -> Program:
        rng, program = self._rng, Program((), calls=("grad",))
        for _ in range(rng.choice(_LENGTHS)):
            program = self._first_fit(program, self._longer(program))
        if not computes(program.body):
            program = replace(program, body=(*program.body, MUL))
        for share, draws in (
            (0.85 * (not contexts(program.body)), self._in_a_context),
            (0.3, self._enclosed),
            (1.0, self._called),
        ):
            if rng.random() < share:
                program = self._first_fit(program, draws(program), is_operator=False)
        return self._failing(program) if not program.x and rng.random() < 0.05 else program

    def _first_fit(
        self, program: Program, draws: Iterable[Program], is_operator: bool = True
    ) -> Program:
        for drawn in map(_with_enough_calls, draws):
            if _compiles() - self._compiled_before > _MOST_COMPILES:
                break
            is_strict = is_operator and operators(drawn.body) != operators(program.body)
            if not operators(drawn.body):  # the grammar's own statements are smooth
                if defined.runs(drawn):
                    return drawn
            elif defined.is_defined(drawn, if_unknown=not is_strict):
                return drawn
        return program

    def _longer(self, program: Program) -> Iterator[Program]:
        rng = self._rng
        for _ in range(_DRAWS):
            is_own = rng.random() < self._own_share
            with contextlib.suppress(Unprintable):
                for base, step in (self._own_steps if is_own else self._operator_steps)(program):
                    # An operator that works in place gives its operand, which may be returned.
                    if defined.repeats_an_output(replace(base, body=(*base.body, step))):
                        step = replace(step, returned=False)
                    yield replace(base, body=self._placed(base.body, step))

    def _own_steps(self, program: Program) -> Iterator[tuple[Program, Step]]:
        rng = self._rng
        favoured = [each for each in _OWN if each.basic] * 8 + [STATEMENTS["break"]] * 16
        statement = rng.choice([each for each in _OWN if not each.fails] + favoured)
        others = [] if program.x else [each.name for each in OPERANDS if each.drawn]
        for _ in range(3):
            operand = rng.choice(others if others and rng.random() < 0.3 else _EARLIER)
            operand = operand if "{a}" in statement.code else "last"
            yield program, Step(statement.name, operand, rng.random() < 0.8)

    def _operator_steps(self, program: Program) -> Iterator[tuple[Program, Step]]:
        rng, inputs, operand = self._rng, self._inputs, self._rng.choice(_EARLIER)
        varies = self._varies and rng.random() < 0.6
        if not program.body and self._own_share < 0.5:
            draw = drawer(rng, inputs, rng.choice(DTYPES), varies)
            for _ in range(_TRIES):
                x, call = draw.on_a_new_input(must_resize=self._grows)
                yield replace(program, x=x), Step("operator", operator=call)
        elif (value := self._value_of(operand, program)) is not None:
            # If the dtype is a rare one, the rest of the program need not be.
            dtype = value.dtype if rng.random() < 0.85 else rng.choice(DTYPES)
            draw, is_returned = drawer(rng, inputs, dtype, varies), rng.random() < 0.85
            for attempt in range(_TRIES):
                if attempt < _TRIES // 2 and dtype is value.dtype:
                    yield program, Step("operator", operand, is_returned, draw.on(value))
                else:
                    yield program, Step("operator", operator=draw.call(*draw.sample(), None))

    def _value_of(self, operand: str, program: Program) -> torch.Tensor | None:
        itself = Step("operator", operand, operator=Operator("itself", "{a}", (), ()))
        return defined.last_operand(replace(program, body=(*program.body, itself)))

    def _placed(self, body: Body, step: Step) -> Body:
        """At the end: outside any context, in a new one, in the last one, or after a bare call."""
        rng = self._rng
        place = rng.choice((*["outside"] * 18, *["new"] * 4, *["last"] * 7, "bare"))
        if place == "last" and body and isinstance(last := body[-1], Block):
            return (*body[:-1], replace(last, body=self._placed(last.body, step)))
        if place == "bare":
            return (*body, BareCall(rng.choice(CONTEXTS.names)), step)
        return (*body, self._block((step,)) if place == "new" else step)

    def _block(self, body: Body) -> Block:
        context = self._rng.choice([*CONTEXTS, CONTEXTS["no_grad"]])
        forms = [form.name for form in FORMS if form.fits(context)]
        form = self._rng.choice(forms) if self._rng.random() < 0.3 else Block.form
        return Block(context.name, body, form)

    def _spans(self, body: Body) -> Iterator[tuple[Body, Body, Body]]:
        """What comes before a run of one or two nodes, that run, and what comes after."""
        for _ in range(_TRIES):
            end = (start := self._rng.randrange(len(body))) + self._rng.choice((1, 1, 2))
            yield body[:start], body[start:end], body[end:]

    def _in_a_context(self, program: Program) -> Iterator[Program]:
        for before, inner, after in self._spans(program.body):
            yield replace(program, body=(*before, self._block(inner), *after))

    def _enclosed(self, program: Program) -> Iterator[Program]:
        kind = self._rng.choice(ENCLOSURES.names)
        for before, inner, after in self._spans(program.body):
            yield replace(program, body=(*before, Scope(kind, inner), *after))

    def _called(self, program: Program) -> Iterator[Program]:
        """With what the caller does, and the options of the whole program."""
        rng, share = self._rng, 0.1 if program.x else 0.25
        for _ in range(3):
            drawn = replace(program, calls=rng.choice(_CALLS), module=rng.random() < 0.1)
            for option, kind in (
                ("setting", SETTINGS),
                ("change", CHANGES),
                ("history", HISTORIES),
            ):
                if rng.random() < share:
                    drawn = replace(drawn, **{option: rng.choice(kind.names)})  # type: ignore[arg-type]
            if not operators(program.body) and rng.random() < share:
                drawn = replace(drawn, dtype=rng.choice(GRAMMARS_DTYPES.names))
            yield drawn

    def _failing(self, program: Program) -> Program:
        """With a statement that raises in eager, and so must raise when compiled."""
        step = Step(self._rng.choice([each.name for each in _OWN if each.fails]))
        failing = self._placed((), step)
        caught = (Scope("try", failing), MUL)
        return replace(program, body=program.body + self._rng.choice((failing, caught)))


def _compiles() -> int:
    return int(torch._dynamo.utils.counters["frames"]["total"])


def _with_enough_calls(program: Program) -> Program:
    """For each value and size that changes between calls, and for an optimizer's second step."""
    called = operators(program.body)
    needed = max(
        (max(len(each.values), 2 * (".step()" in each.code)) for each in called), default=1
    )
    if GROWTH in program.x:
        needed = max(needed, 3)
    if program.change != Program.change:
        needed = max(needed, 2)
    return replace(
        program, calls=program.calls + program.calls[-1:] * (needed - len(program.calls))
    )
