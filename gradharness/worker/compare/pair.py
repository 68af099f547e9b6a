"""An eager and a compiled observation of one call, and what the aspects' comparisons ask of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from gradharness.core.options import Options
from gradharness.core.result import Mismatch
from gradharness.worker.compare import numerics
from gradharness.worker.compare.aspects import ASPECTS
from gradharness.worker.compare.aspects.record import Difference, Reached
from gradharness.worker.observe.calls import Observation
from gradharness.worker.state.snapshot import Snapshot


@dataclass(frozen=True)
class Pair:
    """A `group` is a field of the observations: "outputs", "state" or "gradients"."""

    expected: Observation
    actual: Observation
    options: Options
    # The same call in float64. A function, since it is run only if some numbers differ.
    exact: Callable[[], Observation | None] = lambda: None
    # False where the numbers have a reason to differ: other random draws, or other state.
    numbers: bool = True
    # Whether the source reads a mode, so that a scalar 0 or 1 among the outputs is a probe.
    probes: bool = False

    def mismatches(self) -> list[Mismatch]:
        want, got, reached = self.expected, self.actual, Reached.CALL
        if want.returned and got.returned and got.outputs:
            reached = Reached.RETURN if want.failure or got.failure else Reached.BACKWARD
        return [
            _mismatch(want, aspect.name, found)
            for aspect in ASPECTS
            if aspect.compare and aspect.needs <= reached
            for found in aspect.compare(self)
            if not self.options.ignores(found.where)
        ]

    def paired(self, group: str) -> Iterator[tuple[str, Snapshot, Snapshot]]:
        actual = getattr(self.actual, group)
        for where, want in getattr(self.expected, group).items():
            if where in actual:
                yield where, want, actual[where]

    def flag(self, group: str, aspect: str) -> Iterator[Difference]:
        """The tensors that have gained or lost the flag that the aspect observes."""
        for where, want, got in self.paired(group):
            had, has = want.properties.get(aspect), got.properties.get(aspect)
            if want.kind == got.kind == "tensor" and had != has:
                yield Difference("gained" if has else "lost", where, had, has, want.access)

    def as_flag(self, seen: Snapshot) -> bool | None:
        if seen.kind == "bool":
            return seen.form == "True"
        if self.probes and self.numbers and seen.data is not None and seen.data.ndim == 0:
            return {0: False, 1: True}.get(seen.data.item())  # type: ignore[arg-type]
        return None

    def contents(self, group: str, where: str, attribute: str = "") -> Iterator[Difference]:
        """A difference in form or numbers. `attribute` leads from the access to what was copied."""
        want, got = getattr(self.expected, group)[where], getattr(self.actual, group)[where]
        plain = want.kind == got.kind == "plain"
        if want.kind == got.kind == "opaque" or (plain and not self.numbers):
            return
        if want.form != got.form:
            kind = "wrong" if plain else "form"
            yield Difference(kind, where, want.form[:200], got.form[:200], want.access)
        elif want.numbers is not None and got.numbers is None:
            yield Difference("form", where, self.show(want), self.show(got), want.access)
        elif want.numbers is not None and self.numbers and not want.is_identical(got):

            def exact() -> torch.Tensor | None:
                seen: Snapshot | None = getattr(self.exact(), group, {}).get(where)
                return seen.data if seen else None

            expected, actual = want.data, got.data
            # A Python float has usually come out of a float32 tensor.
            dtype = torch.float32 if want.form == "float" else expected.dtype
            tolerance = numerics.Tolerance.of(dtype, self.options.rtol, self.options.atol)
            mask = numerics.differing(expected, actual, tolerance, exact)
            if mask.any():
                shown = numerics.show(expected, mask), numerics.show(actual, mask)
                part = numerics.shown_part(expected, mask)
                gap = numerics.gap(*(data.flatten()[part] for data in (expected, actual, mask)))
                numbers = numerics.spelled(
                    want.dense.format(want.access + attribute), expected, part
                )
                yield Difference("wrong", where, *shown, want.access, gap, numbers)

    @staticmethod
    def show(seen: Snapshot) -> str:
        return "a tensor with no data" if seen.data is None else numerics.show(seen.data)


def _mismatch(call: Observation, aspect: str, found: Difference) -> Mismatch:
    shown = found._replace(expected=str(found.expected), actual=str(found.actual))
    return Mismatch(call.call, call.ambient, aspect, **shown._asdict())
