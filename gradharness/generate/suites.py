"""The built-in suites: which programs each holds, and which of them a runner gets."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from gradharness import runner_names
from gradharness.case import Case
from gradharness.generate import enumeration
from gradharness.generate.printer import to_case
from gradharness.generate.tree import Op, Program, Step

# The slow runners get the smoke suite and one in this many of the standard suite's other programs.
_SLOW_SAMPLE = 8


@dataclass(frozen=True)
class Suite:
    cases: tuple[Case, ...]
    # The ids that the slow runners leave out, and those that only TorchScript needs.
    unsampled: frozenset[str] = frozenset()
    script_only: frozenset[str] = frozenset()

    def leaves_out(self, case: Case, runner: str) -> str:
        """Why the runner does not get the case, or nothing if it does."""
        if case.id in self.script_only and runner not in ("script", "eager"):
            return "written for TorchScript's subset and warm-up"
        if case.id in self.unsampled and runner in runner_names.SLOW:
            return f"a slow runner gets the smoke suite and 1 in {_SLOW_SAMPLE} of the rest"
        return ""


def build(name: str) -> Suite:
    smoke = _cases(enumeration.placed((Step(Op.MUL), Step(Op.PROBE))), enumeration.each_statement())
    general = dict(smoke)
    if name != "smoke":
        deep = name == "deep"
        inners = [Op.VIEW, Op.UPDATE, Op.BREAK, Op.SIN] if deep else [Op.VIEW, Op.BREAK]
        general |= _cases(
            enumeration.CORE.programs(4 if deep else 3),
            enumeration.bare_calls(3 if deep else 2),
            enumeration.untracked_inputs(),
            *(enumeration.placed((Step(op),)) for op in inners),
        )
    scriptable = _cases(enumeration.scriptable({"smoke": 2, "standard": 3, "deep": 4}[name]))
    # By hash, so that adding a family does not change which of the other programs are picked.
    unsampled = [
        case.id
        for digest, case in general.items()
        if name == "standard" and digest not in smoke and int(digest, 16) % _SLOW_SAMPLE
    ]
    return Suite(
        tuple((general | scriptable).values()),
        frozenset(unsampled),
        frozenset(case.id for case in scriptable.values()),
    )


def _cases(*families: Iterable[Program]) -> dict[str, Case]:
    cases: dict[str, Case] = {}
    for family in families:
        for case in map(to_case, family):
            cases.setdefault(case.digest, case)
    return cases
