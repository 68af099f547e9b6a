"""Blames a mismatch on the lowest compiler that shows it."""

from __future__ import annotations

from collections.abc import Callable

from gradharness.core import runner_names
from gradharness.core.case import Case
from gradharness.core.result import IN_EAGER, Mismatch, Outcome, Target

Evaluate = Callable[[Case, Target], Outcome]


def ladder(target: Target) -> list[Target]:
    """The targets that this one stands on, and then itself."""
    names = (*runner_names.below(target.runner), target.runner)
    return [target._replace(runner=name) for name in names]


def blame(evaluate: Evaluate, case: Case, target: Target, mismatch: Mismatch) -> Target:
    if mismatch.kind == IN_EAGER:
        return target._replace(runner="eager")
    for base in ladder(target)[:-1]:
        if any(other.site == mismatch.site for other in evaluate(case, base).mismatches):
            return base
    return target
