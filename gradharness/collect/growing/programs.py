"""Grows each program a statement at a time, and keeps only the steps that eager defines."""

import contextlib
import os
import random
import signal
import warnings
from collections.abc import Callable
from dataclasses import replace

import torch

from gradharness.collect.growing import calls, defined
from gradharness.collect.growing.inputs import Inputs
from gradharness.core import limits
from gradharness.grammar.constructs import CONTEXTS, ENCLOSURES, FORMS, STATEMENTS
from gradharness.grammar.constructs.operands import BY_AGE
from gradharness.grammar.tree import Block, Body, Operator, Program, Scope, Step, encode
from gradharness.worker.process import opinfo
from gradharness.worker.process.settings import configure
from gradharness.worker.process.spelling import Unprintable

_STATEMENTS, _TRIES = (2, 6), 30
_OPERANDS = ("last", "last", "last", "x", *BY_AGE)
_CALLS = (("grad",), ("grad",), ("grad",), ("no_grad",), ("grad", "no_grad", "inference"))
# The statements that no table has, and that need nothing but their operand.
_OWN = [s.name for s in STATEMENTS if s.drawn and not (s.state or s.fails or s.interpreted_by)]


def main(answer: str, seed: str, *numbers: str) -> None:
    """Appends each program to the file `answer` as one line."""
    configure()
    opinfo.op_database()
    warnings.simplefilter("ignore")
    with open(answer, "a", buffering=1, encoding="utf-8") as file:
        for number in range(*map(int, numbers)):
            signal.alarm(limits.GROWING_SECONDS)
            try:
                file.write(encode(grow(random.Random(f"{seed} {number}"))) + "\n")
            except Exception:
                # A fault of this code, which must not pass for a kernel's crash.
                os.remove(answer)
                raise


def grow(rng: random.Random) -> Program:
    inputs, program = Inputs(rng), Program((), calls=("grad",))
    while not program.body:
        program = _tried(program, inputs, lambda _: _first(rng, inputs))
    for _ in range(rng.randint(*_STATEMENTS) - 1):
        program = _tried(program, inputs, lambda shorter: _longer(rng, inputs, shorter))
    if rng.random() < 0.3:
        program = _enclosed(rng, program)
    return replace(program, calls=rng.choice(_CALLS))


def _tried(program: Program, inputs: Inputs, draw: Callable[[Program], Body]) -> Program:
    """With the first drawn body that eager defines, or as it is."""
    kept = dict(inputs.makes)
    for _ in range(_TRIES):
        with contextlib.suppress(Unprintable):
            longer = replace(program, body=draw(program), x=inputs.makes["x"])
            if defined.is_defined(longer):
                return longer
        inputs.makes = dict(kept)
    return program


def _first(rng: random.Random, inputs: Inputs) -> Body:
    return _placed(rng, (), Step("operator", operator=calls.first(rng, inputs)))


def _longer(rng: random.Random, inputs: Inputs, program: Program) -> Body:
    body, operand = program.body, rng.choice(_OPERANDS)
    if rng.random() < 0.15:
        return _placed(rng, body, Step(rng.choice([*_OWN, *["break"] * 20]), operand))
    operator = calls.on(rng, inputs, _value_of(operand, program))
    return _placed(rng, body, Step("operator", operand, rng.random() < 0.8, operator))


def _value_of(operand: str, program: Program) -> torch.Tensor:
    itself = Step("operator", operand, operator=Operator("", "{a}", (), ()))
    try:
        *_, value = defined.outputs_of(replace(program, body=(*program.body, itself)))
    except Exception as error:
        raise Unprintable from error
    if not isinstance(value, torch.Tensor):
        raise Unprintable
    return value


def _placed(rng: random.Random, body: Body, step: Step) -> Body:
    """At the end: outside any context, in a new one, or in the last one."""
    place = rng.choice(("outside", "outside", "new", "last"))
    if place == "last" and body and isinstance(last := body[-1], Block):
        return (*body[:-1], replace(last, body=_placed(rng, last.body, step)))
    if place != "new":
        return (*body, step)
    context = rng.choice([*CONTEXTS, CONTEXTS["no_grad"]])
    forms = [form.name for form in FORMS if form.fits(context)]
    form = rng.choice(forms) if rng.random() < 0.2 else Block.form
    return (*body, Block(context.name, (step,), form))


def _enclosed(rng: random.Random, program: Program) -> Program:
    """With a run of its nodes in an enclosure. Most of those take no dispatch mode, so no noise."""
    for kind in rng.sample(ENCLOSURES.names, 3):
        start, end = sorted(rng.sample(range(len(body := program.body) + 1), 2))
        scope = Scope(kind, body[start:end])
        if defined.runs(enclosed := replace(program, body=(*body[:start], scope, *body[end:]))):
            return enclosed
    return program
