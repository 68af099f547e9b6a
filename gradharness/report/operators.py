"""The operators on which a finding shows."""

from gradharness.core.case import GeneratedCase
from gradharness.grammar import tree
from gradharness.report.grouped import Group
from gradharness.store.run import Run


def operators(run: Run, group: Group) -> list[str]:
    """Those of its cases, since its witness may have been reduced to a program with none."""
    cases = (run.cases[case] for case in group.cases if case in run.cases)
    programs = (tree.decode(case.program) for case in cases if isinstance(case, GeneratedCase))
    return sorted({each.name for program in programs for each in tree.operators(program.body)})
