"""The eager runs that one compiled object is judged against. Each is made when first needed."""

import functools
import re
from collections.abc import Callable
from dataclasses import replace

from gradharness.core.case import GeneratedCase, WatchedCase
from gradharness.core.errors import InvalidCase
from gradharness.worker.compare.rounding_runs import Calls, RoundingRuns
from gradharness.worker.observe import randomness
from gradharness.worker.observe.side import (
    Nudge,
    Observation,
    Side,
    SideLost,
    Transcript,
    Unfit,
    in_step,
)

Observer = Callable[[Side], Transcript]

_ROUGH = re.compile('"(operator|x)":[{"]')
_FREED = "backward through the graph a second time"
_OWN_PARTS = "parts that it compiles itself were not compared"


class References(RoundingRuns):
    def __init__(self, side: Side, observer: Observer) -> None:
        self._observer = observer
        self.notes: list[str] = []
        self.uncompared: list[str] = []
        self.side, self.eager = self._first(side)
        self.calls = self.eager.observations
        self.is_generated = isinstance(side.case, GeneratedCase)
        # In float32 the grammar's own statements have no step near which rounding could matter.
        is_smooth = isinstance(side.case, GeneratedCase) and not _ROUGH.search(side.case.program)
        is_smooth &= "bfloat16" not in side.case.source
        super().__init__(self.eager.replay.elements, is_smooth)
        self.for_inference = side.for_inference

    @functools.cached_property
    def again(self) -> list[Observation]:
        return self._observer(self.side).observations

    @functools.cached_property
    def operations(self) -> dict[int, int]:
        """How many each call runs, less those of DDP or FSDP."""
        return self._counted(bare=True)

    @functools.cached_property
    def wrappers_operations(self) -> dict[int, int]:
        """For each call, how many more DDP or FSDP runs, which no compiler is given."""
        wrapped = self._counted(bare=False) if self.eager.is_distributed else {}
        return {call: max(0, n - self.operations.get(call, n)) for call, n in wrapped.items()}

    def _counted(self, bare: bool) -> dict[int, int]:
        counted = self._observer(replace(self.side, counted=True, bare=bare)).observations
        return {seen.call: seen.operations for seen in counted if seen.operations is not None}

    def lacks_float64(self, call: int) -> bool:
        """Whether its float64 run has had other random numbers by then, and is no reference."""
        drew = any(seen.drew for seen in self.calls if seen.call <= call)
        return drew and not randomness.is_alike_in_float64(self.side.device)

    def _run(self, nudge: Nudge | None = None, wide: bool = False) -> Calls:
        # Under a float64 default, `torch.randn` would draw other numbers.
        default = wide and not any(seen.drew for seen in self.calls)
        side = replace(self.side, nudge=nudge, wide=wide, wide_default=default)
        try:
            made = self._observer(side).observations
        except (InvalidCase, SideLost, Unfit):  # it need not expect its model in float64
            return {}
        return {
            want.call: got
            for want, got in in_step(self.calls, made)
            if got.drew == want.drew and bool(got.failure) == bool(want.failure)
            if not (wide and self.lacks_float64(want.call))
        }

    def _first(self, side: Side) -> tuple[Side, Transcript]:
        """With what gradharness asks of a file relaxed, where eager itself cannot give it."""
        if isinstance(side.case, GeneratedCase):
            return side, self._observer(side)
        side = replace(side, uncompiled=True)
        if "thunder" in side.case.imports:
            self.uncompared.append(f"{_OWN_PARTS} if Thunder compiles them: it has no off switch")
        try:
            first = self._observer(side)
        except InvalidCase:  # it uses what only a compiled object has, or else is broken anyway
            first = self._observer(side := self._as_written(side))
        if side.uncompiled and first.failures and first.has_compiled_parts:
            other = self._observer(replace(side, uncompiled=False))
            if len(other.failures) < len(first.failures):  # as torch.cond needs dynamo
                side, first = self._as_written(side), other
        if isinstance(side.case, WatchedCase) and any(
            _FREED in f.message for f in first.failures if f.stage == "backward"
        ):
            first = self._observer(side := replace(side, backward=False))
        if not first.replay.history and any(f.stage == "backward" for f in first.failures):
            other = self._observer(plain := replace(side, strided=False))
            if len(other.failures) < len(first.failures):
                self.notes.append("its backward takes only contiguous cotangents")
                side, first = plain, other
        return side, first

    def _as_written(self, side: Side) -> Side:
        self.uncompared.append(f"{_OWN_PARTS}: eager needs them compiled")
        return replace(side, uncompiled=False)
