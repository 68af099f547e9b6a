"""The eager runs that one compiled object is judged against. Each is made when first needed."""

import functools
from collections.abc import Callable
from dataclasses import replace

from gradharness.core import limits
from gradharness.core.case import Origin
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
from gradharness.worker.state.load import InvalidCase

Observer = Callable[[Side], Transcript]
Calls = dict[int, Observation]

# At each level of effort, how many runs on moved inputs are made beside a float64 run of their own,
# and how many with float32 numbers moved in their last place.
_EFFORT = ((0, 0), (2, 0), (8, 8))
_EFFORT_IF_LARGE = ((0, 0), (1, 2))
_FREED = "backward through the graph a second time"
_OWN_PARTS = "parts that it compiles itself were not compared"


class References:
    def __init__(self, side: Side, observer: Observer) -> None:
        self._observer = observer
        self.notes: list[str] = []
        self.uncompared: list[str] = []
        self.side, self.eager = self._first(side)
        self.calls = self.eager.observations
        self.is_large = self.eager.replay.elements > limits.SAMPLED_ELEMENTS
        self._effort = list(_EFFORT_IF_LARGE if self.is_large else _EFFORT)
        if side.case.origin is Origin.GENERATED and "bfloat16" not in side.case.source:
            del self._effort[1:]  # in float32 they have no step near which rounding could matter
        self.level = 0
        # Pairs of a run and its float64 twin, and the runs with float32 numbers moved.
        self.pairs: list[tuple[Calls, Calls]] = []
        self.nudged: list[Calls] = []

    @functools.cached_property
    def again(self) -> list[Observation]:
        return self._observer(self.side).observations

    @functools.cached_property
    def exact(self) -> Calls:
        """The calls that ran in float64 with the same random numbers as in eager."""
        return self._run(wide=True)

    @functools.cached_property
    def operations(self) -> dict[int, int]:
        """How many each call runs."""
        counted = self._observer(replace(self.side, counted=True)).observations
        return {seen.call: seen.operations for seen in counted if seen.operations is not None}

    def sample_more(self) -> bool:
        """Goes to the next level of effort, if there is one."""
        if self.level + 1 == len(self._effort):
            return False
        self.level += 1
        pairs, nudged = self._effort[self.level]
        # Without a float64 twin, a moved run would pass the move off as an error.
        for seed in range(len(self.pairs), pairs if self.exact else 0):
            nudge = Nudge(seed, coarse=True)
            self.pairs.append((self._run(nudge), self._run(nudge, wide=True)))
        self.nudged += [self._run(Nudge(seed)) for seed in range(len(self.nudged), nudged)]
        return True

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
        if side.case.origin is Origin.GENERATED:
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
        if side.case.watched and any(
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
