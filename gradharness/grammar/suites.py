"""The built-in suites: which programs each holds, and which of them a runner gets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from gradharness.core import runner_names
from gradharness.core.case import Case, GeneratedCase, curated_folder
from gradharness.core.runner_specs import AS_COMPILED
from gradharness.grammar import dataflow, enumeration, pairwise
from gradharness.grammar.constructs import CONTEXTS, PAIRED, STATEMENTS
from gradharness.grammar.constructs.contexts import Context
from gradharness.grammar.naming import program_of
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import BREAK, MUL, UPDATE, VIEW, Program, decode, steps

# Each line is a runner and a program of `standard`. The benchmark `smoke` writes it.
CHOSEN_FOR_SMOKE = curated_folder() / "smoke.txt"
# The slow runners get what all get of the smoke suite, and one in this many of the other programs.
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
    # For the ids that go only to some of the default runners, those runners.
    only_for: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # For each reason, how many cases could not be made.
    skipped: Mapping[str, int] = field(default_factory=dict)
    # As `only_for`, but it also holds for a default or a slow runner that is named.
    chosen_for: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def leaves_out(self, case: Case, runner: str, device: str = "cpu", named: bool = True) -> str:
        """Why the runner does not get the case, or nothing if it does."""
        spec = runner_names.spec(runner)
        if isinstance(case, GeneratedCase) and device == "cpu" and "triton" in case.imports:
            used = (STATEMENTS[step.op] for step in steps(decode(case.program).body))
            if any(runner not in s.interpreted_by for s in used if s.interpreted_by):
                return "Triton's interpreter cannot be traced, so this runner needs --device cuda"
        if runner == AS_COMPILED and not named:
            return "" if compiles_itself(case) else "it sets no TORCH_COMPILE"
        if runner != spec.name and not named:
            wanted = isinstance(case, GeneratedCase) and case.id in self.for_variants
            return (
                "" if wanted else "a variant that --runner does not name gets only a few programs"
            )
        if not named and runner not in self.only_for.get(case.id, (runner,)):
            return "a runner that --runner does not name gets only some programs of this family"
        is_for_others = {runner, spec.name}.isdisjoint(self.chosen_for.get(case.id, [runner]))
        if is_for_others and (spec.slow or spec.name in runner_names.defaults()):
            return "it was chosen for what it catches on another runner"
        if case.id in self.script_only and not spec.scriptable:
            return "written for TorchScript's subset and warm-up"
        if case.id in self.unsampled and spec.slow and not self.needs_a_new_graph(case, runner):
            return f"a slow runner gets the plainest programs, and at most 1 in {_SLOW_SAMPLE} more"
        return ""

    def needs_a_new_graph(self, case: Case, runner: str) -> bool:
        """Whether the runner is spared the case if earlier ones have brought it the same graphs."""
        spec = runner_names.spec(runner)
        return case.id in self.unsampled and spec.every_graph and runner == spec.name


def compiles_itself(case: Case) -> bool:
    return case.is_written and "TORCH_COMPILE" in case.source


def build(name: str) -> Suite:
    if name == "gpu":
        cases = tuple(_cases(enumeration.for_a_gpu()).values())
        return Suite(cases, for_variants=frozenset(case.id for case in cases))
    # The cases of the others are files.
    return {"smoke": _smoke, "standard": _standard}.get(name, lambda: Suite(()))()


def _smoke() -> Suite:
    chosen_for = defaultdict(list)
    for runner, case in map(str.split, CHOSEN_FOR_SMOKE.read_text(encoding="utf-8").splitlines()):
        chosen_for[case].append(runner)
    scriptable = _cases(enumeration.scriptable(2))
    cases = _cases(enumeration.for_smoke()) | scriptable | _cases(map(program_of, chosen_for))
    return Suite(
        tuple(cases.values()),
        script_only=frozenset(case.id for case in scriptable.values()),
        for_variants=frozenset(case for case in chosen_for if "+" in "".join(chosen_for[case])),
        chosen_for=dict(chosen_for),
    )


def _standard() -> Suite:
    smoke = _cases(enumeration.for_smoke())
    contexts = [context for context in CONTEXTS if context.name in _TELLING_CONTEXTS]
    general = smoke | _cases(
        enumeration.CORE.programs(3),
        enumeration.bare_calls(2),
        enumeration.untracked_inputs(),
        *(enumeration.placed((step,)) for step in (VIEW, BREAK)),
        pairwise.programs(contexts),
    )
    for_variants = _cases(
        enumeration.each_statement(),
        pairwise.models(contexts),
        enumeration.backward_passes(),
        dataflow.state_updated(),
    )
    unsampled = _unsampled(general, _SLOW_SAMPLE) - {c.id for c in (smoke | for_variants).values()}
    only_for: dict[str, tuple[str, ...]] = dict.fromkeys(
        _spellings(general) & unsampled, ("aot_eager", "inductor", "export")
    )
    for family in _families(contexts):
        new = {key: case for key, case in _cases(family.programs).items() if key not in general}
        general |= new
        unsampled |= _unsampled(new, family.slow_sample)
        only_for |= {case.id: family.runners for case in new.values()}
    scriptable = _cases(enumeration.scriptable(3))
    return Suite(
        tuple((general | scriptable).values()),
        frozenset(unsampled),
        frozenset(case.id for case in scriptable.values()),
        frozenset(case.id for case in for_variants.values()),
        only_for,
    )


class _Family(NamedTuple):
    programs: Iterable[Program]
    runners: tuple[str, ...]
    # The slow ones among those get one program in this many.
    slow_sample: int


def _families(contexts: list[Context]) -> Iterator[_Family]:
    """What would take too long on every runner. A fault of dynamo's shows through aot_eager."""
    some = [construct for construct in PAIRED if not construct.for_all]
    compiling = ("aot_eager", "inductor")
    plainest = filter(None, (construct.plainest() for construct in some))
    yield _Family(
        chain(plainest, enumeration.backward_passes(), dataflow.state_updated()),
        (*compiling, "export", "export_strict", "thunder"),
        1,
    )
    working = (program for construct in some for program in pairwise.at_work(construct))
    yield _Family(chain(working, pairwise.differentiated_inside()), (*compiling, "export"), 1)
    aliasing = dataflow.read_then_updated(), dataflow.written_back(), dataflow.aliases_returned()
    yield _Family(chain(*aliasing), compiling, 1)
    yield _Family(pairwise.as_traced(), compiling, _SLOW_SAMPLE)
    first = (program for construct in some for program in pairwise.arranged(construct, ()))
    yield _Family(first, compiling, 3 * _SLOW_SAMPLE)
    # Nearly every further arrangement with inference mode would only show its one known fault.
    contexts = [context for context in contexts if context.mode != "inference"]
    further = (program for construct in some for program in pairwise.arranged(construct, contexts))
    flows = chain(dataflow.enumerated(), dataflow.drawn())
    yield _Family(
        chain(further, pairwise.together(), dataflow.through_views(), flows),
        compiling,
        3 * _SLOW_SAMPLE,
    )


def _spellings(cases: dict[str, Case]) -> set[str]:
    """The largest core programs that, on most compilers, only show smaller ones' faults again."""
    core = enumeration.CORE
    guards = tuple(context.name for context in CONTEXTS if not context.switches_when_called)
    every = _cases(core.programs(3), enumeration.bare_calls(2))
    telling = _cases(
        core.programs(2),
        enumeration.bare_calls(1),
        enumeration.Grammar((MUL, VIEW, UPDATE), guards).programs(3),
    )
    return {cases[digest].id for digest in every.keys() - telling.keys()}


def _unsampled(cases: dict[str, Case], one_in: int) -> set[str]:
    """By hash, so that adding a family does not change which of the other programs are picked."""
    return {case.id for digest, case in cases.items() if int(digest, 16) % one_in}


def _cases(*families: Iterable[Program]) -> dict[str, Case]:
    cases: dict[str, Case] = {}
    for family in families:
        for case in map(to_case, family):
            cases.setdefault(case.digest, case)
    return cases
