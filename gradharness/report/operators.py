"""The operators on which a finding shows."""

from gradharness.core.case import GeneratedCase
from gradharness.grammar.tree import decode
from gradharness.report.grouped import Group
from gradharness.store.run import Run


def operators(run: Run, group: Group) -> list[str]:
    """Those of its cases, since its witness may have been reduced to a program with none."""
    cases = (run.cases[case] for case in group.cases if case in run.cases)
    programs = (decode(case.program) for case in cases if isinstance(case, GeneratedCase))
    return sorted({program.operator.name for program in programs if program.operator})
