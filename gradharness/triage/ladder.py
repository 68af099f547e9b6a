"""Blames a mismatch on the lowest compiler that shows it."""

from collections.abc import Callable

from gradharness.core import runner_names
from gradharness.core.case import Case
from gradharness.core.result import IN_EAGER, Mismatch, Outcome, Target

Evaluate = Callable[[Case, Target], Outcome]


def ladder(target: Target) -> list[Target]:
    """The target's base compilers, and then itself."""
    names = (*runner_names.bases(target.runner), target.runner)
    return [target._replace(runner=name) for name in names]


def blame(evaluate: Evaluate, case: Case, target: Target, mismatch: Mismatch) -> Target:
    # Importing a compiler can be enough to kill an eager run, so even that is put to the test.
    eager = [target._replace(runner="eager")] * (mismatch.kind == IN_EAGER)
    for base in (*eager, *ladder(target)[:-1]):
        if any(other.site == mismatch.site for other in evaluate(case, base).mismatches):
            return base
    return target
