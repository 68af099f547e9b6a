"""Tells a parameter that was updated wrongly from one whose update is all rounding noise.

Adam divides a gradient by its own size. Where the true gradient is 0, noise of 6e-8 moves a weight
by nearly the whole learning rate. The float64 run excuses that only if eager's own noise happens
not to be exactly 0, so eager is run again with its numbers moved by one unit in the last place.
"""

import torch

from gradharness.worker.compare import numerics
from gradharness.worker.state.snapshot import Snapshot

RUNS = 8


class Spread:
    """Of one tensor, the elements that differ by more than any nudged run has moved them."""

    def __init__(self, expected: Snapshot, actual: Snapshot) -> None:
        want, got = expected.data, actual.data
        assert want is not None
        assert got is not None
        self._mask = numerics.outliers(want, got, numerics.Tolerance.of(want.dtype, None, None))
        self._want = want[self._mask]
        self._error = (got[self._mask] - self._want).abs()
        self._explained = torch.zeros_like(self._error, dtype=torch.bool)

    def covered_by(self, nudged: Snapshot | None) -> bool:
        """Takes in one more run, and says whether no such element is left."""
        data = nudged.data if nudged else None
        if data is not None and data.shape == self._mask.shape:
            moved = (data[self._mask] - self._want).abs()
            self._explained |= moved * numerics.CLEARLY_LARGER >= self._error
        return bool(self._explained.numel() and self._explained.all())
