"""Lays a mismatch at the first rung that shows it."""

from __future__ import annotations

from collections.abc import Callable

from gradharness.core import runner_names
from gradharness.core.case import Case
from gradharness.core.result import IN_EAGER, Mismatch, Outcome, Target

Evaluate = Callable[[Case, Target], Outcome]


def rungs(target: Target) -> list[Target]:
    """The targets that this one stands on, and then itself."""
    names = (*runner_names.below(target.runner), target.runner)
    return [target._replace(runner=name) for name in names]


def first_rung(evaluate: Evaluate, case: Case, target: Target, mismatch: Mismatch) -> Target:
    if mismatch.kind == IN_EAGER:
        return target._replace(runner="eager")
    for rung in rungs(target)[:-1]:
        if any(other.site == mismatch.site for other in evaluate(case, rung).mismatches):
            return rung
    return target
