"""Variations of a case file."""

from gradharness.core.case import Case


def of(case: Case, count: int, seed: int) -> list[Case]:
    raise NotImplementedError
