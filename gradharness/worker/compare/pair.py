"""An eager and a compiled observation of one call, and what the aspects' comparisons ask of it."""

import contextlib
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch

from gradharness.core.options import Options
from gradharness.worker.compare import excerpt
from gradharness.worker.compare.difference import Difference, Reached
from gradharness.worker.compare.distance import distance
from gradharness.worker.compare.numerics import Judge, Rounding, Tolerance
from gradharness.worker.compare.rounding_runs import RoundingRuns
from gradharness.worker.observe.side import Observation
from gradharness.worker.state.snapshot import Snapshot, aligned

_DECIMAL = re.compile(r"-?\d+\.(\d+)(?:e([-+]?\d+))?")
# Fewer outputs than this can be eager's bit for bit by chance.
_TELLING_ELEMENTS = 64


@dataclass(frozen=True)
class Pair:
    """A `group` is a field of the observations: "outputs", "state", "values" or "gradients"."""

    expected: Observation
    actual: Observation
    options: Options
    # What tells rounding from a fault. Without them, only the tolerance does.
    references: RoundingRuns | None = None
    # False where the numbers have a reason to differ: other random draws, or other state.
    numbers: bool = True
    # Whether the source reads a mode, so that a scalar 0 or 1 among the outputs is a probe.
    probes: bool = False
    # The places whose numbers differ by no more than rounding, as they are found.
    excused: list[str] = field(default_factory=list)

    @property
    def reached(self) -> Reached:
        want, got = self.expected, self.actual
        if not (want.returned and got.returned and want.outputs and got.outputs):
            return Reached.CALL
        return Reached.RETURN if want.failure or got.failure else Reached.BACKWARD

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
        plain = want.kind == got.kind and want.kind in ("plain", "bool")
        if want.kind == got.kind == "opaque" or self.options.ignores(where):
            return
        if plain and (not self.numbers or self._rounded_text(group, where)):
            return
        if want.form != got.form:
            kind = "wrong" if plain else "form"
            yield Difference(kind, where, want.form[:200], got.form[:200], want.access)
        elif want.numbers is not None and got.numbers is None:
            yield Difference("form", where, self.show(want), self.show(got), want.access)
        elif want.numbers is not None and self.numbers and not want.is_identical(got):
            expected, actual = aligned([want, got])
            if expected.shape != actual.shape:  # as inside two subclasses of one shape
                yield Difference("form", where, self.show(want), self.show(got), want.access)
            elif (worst := self._fault(group, where, expected, actual)) is not None:
                shown = excerpt.show(expected, worst), excerpt.show(actual, worst)
                numbers = excerpt.spelled(
                    want.dense.format(want.access + attribute), expected, worst
                )
                gap = excerpt.gap(expected, actual, worst)
                size = distance(expected, actual)
                found = Difference("wrong", where, *shown, want.access, gap, numbers, *size)
                yield found._replace(fails_same=self._fails_same(group, where, expected, actual))

    def judge(
        self, group: str, where: str, against_actual: bool = False
    ) -> tuple[Judge, torch.Tensor]:
        """With the references made so far. And the tensor to ask it about, as it lines them up."""
        want = getattr(self.expected, group)[where]
        got = getattr(self.actual, group)[where] if against_actual else want

        def find(calls: dict[int, Observation]) -> Snapshot | None:
            seen: Snapshot | None = getattr(calls.get(self.expected.call), group, {}).get(where)
            return seen if seen and seen.fits(want) else None

        exact, pairs, nudged = None, [], []
        if runs := self.references:
            exact = find(runs.exact)
            found = ((find(rounded), find(wide)) for rounded, wide in runs.pairs)
            pairs = [seen for pair in found if all(pair) for seen in pair if seen]
            nudged = list(filter(None, map(find, runs.nudged)))
        expected, actual, true, *rest = aligned([want, got, exact or want, *pairs, *nudged])
        moved, twins = rest[: len(pairs) : 2], rest[1 : len(pairs) : 2]
        samples = [*zip(moved, twins, strict=True), *((run, true) for run in rest[len(pairs) :])]
        alike = against_actual and self.outputs_alike
        rounding = Rounding(true if exact else None, samples, moved, alike)
        return Judge(
            expected, self.tolerance(want), rounding, actual if against_actual else None
        ), actual

    def tolerance(self, seen: Snapshot) -> Tolerance:
        return Tolerance.of(seen.dtype, self.options.rtol, self.options.atol)

    @staticmethod
    def show(seen: Snapshot) -> str:
        return "a tensor with no data" if seen.data is None else excerpt.show(aligned([seen])[0])

    def _fault(
        self, group: str, where: str, expected: torch.Tensor, actual: torch.Tensor
    ) -> int | None:
        if not (expected.is_floating_point() or expected.is_complex()):
            # Whole numbers may be too large for the float64 in which the others are judged.
            wrong = (expected != actual).reshape(-1)
            exact = self.in_float64(group, where)
            if exact and exact.fits(getattr(self.expected, group)[where]) and not self._is_strict:
                true = aligned([exact])[0].reshape(-1)
                wrong &= true != actual.reshape(-1) if true.shape == wrong.shape else True
            return int(wrong.to(torch.uint8).argmax()) if wrong.any() else None
        while True:
            judge, suspect = self.judge(group, where, against_actual=True)
            if (worst := judge.fault(suspect)) is None:
                self.excused.extend([where] * judge.is_outside_tolerance(suspect))
                return None
            # An optimizer can turn mere noise into a whole step, so no error in state is too large.
            settled = self._is_strict or (group != "state" and judge.is_gross(suspect))
            if settled or not (self.references and self.references.sample_more()):
                return min(worst, expected.numel() - 1)

    def _fails_same(
        self, group: str, where: str, expected: torch.Tensor, actual: torch.Tensor
    ) -> bool | None:
        if not (self.references and self.references.is_generated):
            return None
        exact = self.in_float64(group, where)
        if not exact or (true := aligned([exact])[0]).shape != expected.shape:
            return None
        # Private, in 2.6 and later. It has no kernels for some dtypes, such as the 8-bit floats.
        with contextlib.suppress(RuntimeError):
            return not torch._dynamo.utils.same(expected, actual, true, log_error=lambda *_: None)
        return None

    @property
    def _is_strict(self) -> bool:
        return self.options.rtol == self.options.atol == 0

    def in_float64(self, group: str, where: str) -> Snapshot | None:
        call = self.references.exact.get(self.expected.call) if self.references else None
        seen: Snapshot | None = getattr(call, group, {}).get(where)
        return seen

    def _rounded_text(self, group: str, where: str) -> bool:
        """Whether two strings differ only in how the numbers that were printed into them round."""
        want, got = (getattr(side, group)[where].form for side in (self.expected, self.actual))
        if want == got or self._is_strict or _DECIMAL.sub("", want) != _DECIMAL.sub("", got):
            return False
        exact = self.in_float64(group, where)
        numbers = (
            list(_DECIMAL.finditer(text)) for text in (want, got, exact.form if exact else want)
        )
        for one, other, true in zip(*numbers, strict=False):
            last_digit, noise = (
                10.0 ** (int(one[2] or 0) - len(one[1])),
                abs(float(one[0]) - float(true[0])),
            )
            if abs(float(one[0]) - float(other[0])) > 1.5 * last_digit + 16 * noise + 1e-5 * abs(
                float(one[0])
            ):
                return False
        return True

    @functools.cached_property
    def outputs_alike(self) -> bool:
        total = differing = 0
        for _, want, got in self.paired("outputs"):
            if want.dtype.is_floating_point and got.fits(want):
                expected, actual = aligned([want, got])
                total += expected.numel()
                differing += 0 if want.is_identical(got) else int((expected != actual).sum())
        # The few that differ may be the fault itself.
        return total >= _TELLING_ELEMENTS and differing <= total // 100
