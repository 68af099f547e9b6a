"""Hypothesis strategies for a compiler's own tests."""

from hypothesis import strategies as st

from gradharness.core.case import Case
from gradharness.core.errors import InputError
from gradharness.grammar import strategies
from gradharness.grammar.printer import to_case

__all__ = ["Case", "cases"]

_LARGEST = 50


def cases(min_size: int = 3, max_size: int = 9) -> st.SearchStrategy[Case]:
    """Programs with contexts in any position, from the grammar's own constructs.

    The sizes count statements and contexts. A case has an `id` and a `source`, which is a whole
    case file. `check` and `assert_agrees` take it in place of a callable, and `load()` imports it.
    """
    if not 1 <= min_size <= max_size <= _LARGEST:
        raise InputError(
            f"sizes must lie from 1 to {_LARGEST}, in order, and are {min_size} and {max_size}"
        )
    return strategies.programs(min_size, max_size).map(to_case)
