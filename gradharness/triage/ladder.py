"""Blames a mismatch on the lowest compiler that shows it."""

from collections.abc import Callable

from gradharness.core import runner_names
from gradharness.core.case import Case
from gradharness.core.result import IN_EAGER, Mismatch, Outcome, Target
from gradharness.core.runner_specs import AS_COMPILED

Evaluate = Callable[[Case, Target], Outcome]


def ladder(target: Target, backend: str = "") -> list[Target]:
    """The target's base compilers, and then itself. `backend` is that of the outcome's replay."""
    names = (*runner_names.bases(target.runner, backend), target.runner)
    return [target._replace(runner=name) for name in names]


def blame(evaluate: Evaluate, case: Case, target: Target, mismatch: Mismatch) -> Target:
    # Importing a compiler can be enough to kill an eager run, so even that is put to the test.
    eager = [target._replace(runner="eager")] * (mismatch.kind == IN_EAGER)
    is_own = runner_names.spec(target.runner).name == AS_COMPILED
    backend = evaluate(case, target).replay.backend if is_own else ""
    for base in (*eager, *ladder(target, backend)[:-1]):
        if any(other.site == mismatch.site for other in evaluate(case, base).mismatches):
            return base
    return target
