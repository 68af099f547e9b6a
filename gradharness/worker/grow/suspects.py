"""Screens many calls of a few operators, for one that is worth a program of its own."""

import contextlib
import random
from collections.abc import Callable
from dataclasses import replace

from gradharness.grammar.tree import Program, Step
from gradharness.worker.grow import defined, screen
from gradharness.worker.grow.inputs import Inputs
from gradharness.worker.grow.operators import Drawer, drawers_of_one, function_drawer
from gradharness.worker.grow.spelling import Unprintable

# For each operator. With these, screening takes about a fifth of a run on Inductor.
_DTYPES, _CALLS = 4, 40
# The share of sizes, values and arguments that no sample would have.
_UNUSUAL = 0.15


def suspect(rng: random.Random) -> Program | None:
    # A missing check of an argument is the commonest difference and harms no sound code, so it is
    # sought in only one of the operators.
    for form, program_of, with_refused in (
        ("function", _on_an_input, False),
        ("in_place", _on_a_view, False),
        ("function", _on_an_input, True),
    ):
        with contextlib.suppress(Unprintable):
            drawers = drawers_of_one(rng, Inputs(rng, _UNUSUAL), form, _DTYPES)
            if found := _screened(rng.choices(drawers, k=_CALLS), program_of, with_refused):
                return rng.choice(found)
    return None


def _screened(
    drawers: list[Drawer], program_of: Callable[[Drawer], Program], with_refused: bool
) -> list[Program]:
    """One for each kind of difference, so that a common kind does not crowd out a rare one."""
    found: dict[str, Program] = {}
    for draw in drawers:
        with contextlib.suppress(Unprintable):
            for name in screen.differences(program := program_of(draw), with_refused):
                is_refused = name.startswith(screen.ACCEPTS)
                if name not in found and (is_refused or defined.is_defined(program)):
                    found[name] = program
    return list(found.values())


def _on_an_input(draw: Drawer) -> Program:
    x, call = draw.on_a_new_input()
    return Program((Step("operator", operator=call),), calls=("grad",), x=x)


def _on_a_view(draw: Drawer) -> Program:
    viewing = _on_an_input(function_drawer(draw.rng, draw.inputs, draw.dtype, "view"))
    if (view := defined.last_operand(viewing)) is None:
        raise Unprintable
    write = Step("operator", returned=False, operator=draw.on(view))
    return replace(viewing, body=(*viewing.body, write))
