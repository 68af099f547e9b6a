"""The operators suite."""

from collections.abc import Sequence

from gradharness.grammar.suites import Suite


def suite(pythons: Sequence[str]) -> Suite:
    raise NotImplementedError
