"""The fault behind a variation's mismatch: its file's, a generated program's, or one of its own."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from gradharness.collect import case_source, imports, variations
from gradharness.collect.rewriting import Source
from gradharness.core.case import AMBIENT_MODES, AUTOCAST, Case, grad_mode
from gradharness.core.result import Mismatch, Result, Symptom, Target
from gradharness.grammar import trigger
from gradharness.triage import source_passes, symptoms, translate
from gradharness.triage.ladder import Evaluate, blame
from gradharness.triage.witness import Witness

if TYPE_CHECKING:
    from gradharness.triage.grouping import Fault

# Files tried in one reduction. Each takes a process and a compile, which for a model is minutes.
STEPS = 40
MODEL_STEPS = 6
# Inputs and state, above which a case is such a model.
_MODEL_ELEMENTS = 10_000


@dataclass(frozen=True)
class Variations:
    evaluate: Evaluate
    # How a file's mismatches are explained, and how a generated program's are.
    of_file: Callable[[Case, Result], list[list[Fault]]]
    of_program: Callable[[Witness], Iterator[Fault]]

    def faults(self, seen: list[Fault], ran_on: Target) -> list[list[Fault]]:
        # A model's hundreds of wrong gradients are one symptom.
        behind = {fault: self._behind(fault, ran_on) for fault in dict.fromkeys(seen)}
        return [behind[fault] for fault in seen]

    def _behind(self, seen: Fault, ran_on: Target) -> list[Fault]:
        if inherited := self._in_file(seen, ran_on):
            return inherited
        fault = _Reduction(self.evaluate, seen).reduced()
        calls = self.evaluate(fault.case, fault.target).replay.calls[: fault.call + 1]
        modes = tuple(map(grad_mode, calls)) or ("grad",)
        said = list(translate.programs(Source(fault.case.source), modes))
        tiny = trigger.programs_from(case_source.words(fault.case), modes[-1])
        near = [Witness(p, len(p.calls) - 1, fault.symptom, fault.target) for p in (*said, *tiny)]
        if joined := next((w for w in self._alike(near) if w.holds(self.evaluate)), None):
            return [next(self.of_program(joined))]
        # For the labels, since a translation has words for more than the text is searched for.
        words = {*fault.case.words, *(trigger.of_program(said[0]) if said else ())}
        return [replace(fault, case=replace(fault.case, words=tuple(sorted(words))))]

    def _in_file(self, seen: Fault, ran_on: Target) -> list[Fault]:
        """The file's own faults, if it has the symptom on the same compiler without the edit."""
        if (file := variations.unvaried(seen.case)) is None:
            return []
        outcome = self.evaluate(file, ran_on)
        found = sorted(enumerate(outcome.mismatches), key=lambda item: item[1].call != seen.call)
        for position, mismatch in found:
            is_alike = mismatch.symptom == seen.symptom
            if is_alike and blame(self.evaluate, file, ran_on, mismatch) == seen.target:
                return self.of_file(file, Result(file.id, ran_on, outcome))[position]
        return []

    def _alike(self, near: list[Witness]) -> Iterator[Witness]:
        """With the symptom itself; and failing that, with one that accounts for it."""
        yield from near
        for witness in near:
            shown = [mismatch.symptom for mismatch in witness.mismatches(self.evaluate)]
            causes = symptoms.causes(witness.symptom, shown, upstream=True)
            yield from (replace(witness, symptom=cause) for cause in causes)


class _Reduction:
    """Every step depends on the variation alone, so neither the seed nor N has a part in an id."""

    def __init__(self, evaluate: Evaluate, fault: Fault) -> None:
        self._evaluate = evaluate
        self._outcome = evaluate(fault.case, fault.target)
        self._source = fault.case.source
        # None for the file's own.
        self._calls: tuple[str, ...] | None = None
        self._fault = replace(fault, case=variations.reduced(fault.case, self._source))
        self._steps = _budget(fault.case, fault.symptom, self._outcome.replay.elements)

    def reduced(self) -> Fault:
        if not self._steps:
            return replace(self._fault, minimal=False)
        # Calls first, since every later step is the cheaper for it.
        any(self._takes(self._source, calls) for calls in self._fewer_calls())
        tried: set[str] = set()
        while self._improves(tried):
            pass
        minimal, self._steps = self._steps > 0, 1
        self._takes(source_passes.tidied(Source(self._source)), self._calls)
        return replace(self._fault, minimal=minimal)

    def _improves(self, tried: set[str]) -> bool:
        key = source_passes.sort_key(source := Source(self._source))
        for change, print_ in source_passes.proposals(source):
            if not self._steps:
                break
            if change not in tried and variations.compiles(text := print_()):
                if source_passes.sort_key(Source(text)) < key and self._takes(text, self._calls):
                    return True
                tried.add(change)
        return False

    def _fewer_calls(self) -> Iterator[tuple[str, ...]]:
        """The simplest first. A history makes its own calls."""
        replay = self._outcome.replay
        if replay.history or not (calls := replay.calls[: self._fault.call + 1]):
            return iter(())
        *earlier, last = calls
        plainer = AMBIENT_MODES[: AMBIENT_MODES.index(grad_mode(last)) + (AUTOCAST in last)]
        single = ((mode,) for mode in (*plainer, last))
        options = itertools.chain(single, ((mode, last) for mode in earlier), [calls])
        return (option for option in dict.fromkeys(options) if option != replay.calls)

    def _takes(self, source: str, calls: tuple[str, ...] | None) -> bool:
        if not self._steps:
            return False
        self._steps -= 1
        case = replace(self._fault.case, source=source)
        case = case_source.with_calls(case, calls) if calls else case
        if (shown := self._shown(case)) is None:
            return False
        self._source, self._calls = source, calls
        self._fault = replace(self._fault, case=case, call=shown.call)
        return True

    def _shown(self, case: Case) -> Mismatch | None:
        symptom, target = self._fault.symptom, self._fault.target
        outcome = self._evaluate(case, target)
        # Code that a step has broken is another program, even if a compiler accepts it.
        if _error(outcome.eager_error) not in ("", _error(self._outcome.eager_error)):
            return None
        alike = (mismatch for mismatch in outcome.mismatches if mismatch.symptom == symptom)
        return next((m for m in alike if blame(self._evaluate, case, target, m) == target), None)


def _error(message: str) -> str:
    """Its type and first words, without the names and sizes that a step may change."""
    return " ".join(message.split()[:4])


def _budget(case: Case, symptom: Symptom, elements: int) -> int:
    if symptom.aspect == "timeout":
        return 0  # each step that kept the hang would wait out the limit, twice
    named = imports.packages(imports.parse(case.source))
    installed = imports.neighbours(Path(case.path).parent, named)[1]
    return MODEL_STEPS if installed or elements > _MODEL_ELEMENTS else STEPS
