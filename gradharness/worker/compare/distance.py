"""How far one whole tensor is from another."""

import math
import sys

import torch

_CHUNK = 1 << 18


def distance(expected: torch.Tensor, actual: torch.Tensor) -> tuple[float, int]:
    """The relative error where both are finite, and the number of other elements that differ.

    If all that is expected is zero, the error is the norm of what came instead.
    """
    size, gap, others = 0.0, 0.0, 0
    chunks = (tensor.reshape(-1).split(_CHUNK) for tensor in (expected, actual))
    for want, got in zip(*chunks, strict=True):
        wide = torch.complex128 if want.is_complex() else torch.float64
        want, got = want.to(wide), got.to(wide)
        is_finite = want.isfinite() & got.isfinite()
        others += int((~is_finite & (want != got) & ~(want.isnan() & got.isnan())).sum())
        size = math.hypot(size, float(want.where(is_finite, 0).norm()))
        gap = math.hypot(gap, float((got - want).where(is_finite, 0).norm()))
    # A norm can overflow, and JSON has no infinity.
    return min(sys.float_info.max, gap / size if size else gap), others
