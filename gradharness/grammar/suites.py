"""The built-in suites: which programs each holds, and which of them a runner gets."""

from collections.abc import Iterable
from dataclasses import dataclass

from gradharness.core import runner_names
from gradharness.core.case import Case, Origin
from gradharness.grammar import enumeration, pairwise
from gradharness.grammar.constructs import CONTEXTS, STATEMENTS
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import BREAK, MUL, PROBE, SIN, UPDATE, VIEW, Program, decode, steps

# The slow runners get the smoke suite and one in this many of the standard suite's other programs.
_SLOW_SAMPLE = 8
_TELLING_CONTEXTS = ("no_grad", "enable_grad", "inference_mode")


@dataclass(frozen=True)
class Suite:
    cases: tuple[Case, ...]
    # The ids that the slow runners leave out, and those that only TorchScript needs.
    unsampled: frozenset[str] = frozenset()
    script_only: frozenset[str] = frozenset()
    # The ids for the variants that a suite runs without being asked.
    for_variants: frozenset[str] = frozenset()

    def leaves_out(self, case: Case, runner: str, device: str = "cpu", named: bool = True) -> str:
        """Why the runner does not get the case, or nothing if it does."""
        spec = runner_names.spec(runner)
        generated = case.origin is Origin.GENERATED
        if generated and device == "cpu" and "triton" in case.imports:
            used = (STATEMENTS[step.op] for step in steps(decode(case.program).body))
            if any(runner not in s.interpreted_by for s in used if s.interpreted_by):
                return "Triton's interpreter cannot be traced, so this runner needs --device cuda"
        if runner != spec.name and not named:
            wanted = generated and case.id in self.for_variants
            return (
                "" if wanted else "a variant that --runner does not name gets only a few programs"
            )
        if case.id in self.script_only and not spec.scriptable:
            return "written for TorchScript's subset and warm-up"
        if case.id in self.unsampled and spec.slow:
            return (
                f"a slow runner gets the smoke suite, the module programs, 1 in {_SLOW_SAMPLE} more"
            )
        return ""


def build(name: str) -> Suite:
    if name in ("models", "reported", "operators"):  # their cases are files, or the tested torch's
        return Suite(())
    if name == "gpu":
        cases = tuple(_cases(enumeration.for_a_gpu()).values())
        return Suite(cases, for_variants=frozenset(case.id for case in cases))
    smoke = _cases(enumeration.placed((MUL, PROBE)), enumeration.each_statement())
    general, for_variants = dict(smoke), {}
    if name != "smoke":
        deep = name == "deep"
        inners = [VIEW, UPDATE, BREAK, SIN] if deep else [VIEW, BREAK]
        contexts = [context for context in CONTEXTS if deep or context.name in _TELLING_CONTEXTS]
        general |= _cases(
            enumeration.CORE.programs(4 if deep else 3),
            enumeration.bare_calls(3 if deep else 2),
            enumeration.untracked_inputs(),
            *(enumeration.placed((step,)) for step in inners),
            pairwise.programs(contexts),
        )
        for_variants = _cases(enumeration.each_statement(), pairwise.models(contexts))
    scriptable = _cases(enumeration.scriptable({"smoke": 2, "standard": 3, "deep": 4}[name]))
    # By hash, so that adding a family does not change which of the other programs are picked.
    unsampled = [
        case.id
        for digest, case in general.items()
        if name == "standard" and digest not in smoke and digest not in for_variants
        if int(digest, 16) % _SLOW_SAMPLE
    ]
    return Suite(
        tuple((general | scriptable).values()),
        frozenset(unsampled),
        frozenset(case.id for case in scriptable.values()),
        frozenset(case.id for case in for_variants.values()),
    )


def _cases(*families: Iterable[Program]) -> dict[str, Case]:
    cases: dict[str, Case] = {}
    for family in families:
        for case in map(to_case, family):
            cases.setdefault(case.digest, case)
    return cases
