"""Decides whether two tensors differ by more than rounding."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

# (rtol, atol), as documented for torch.testing.assert_close.
_TOLERANCES = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
    torch.complex32: (1e-3, 1e-5),
    torch.complex64: (1.3e-6, 1e-5),
    torch.complex128: (1e-7, 1e-7),
}
# How many times eager's own error the compiled error must be, to be more than rounding.
_CLEARLY_LARGER = 4.0
# For a tensor so small that atol would hide anything, as shares of its largest element: the
# difference that is worth a look, and the error below which eager's result is more than noise.
_SMALL_DIFFERENCE = 0.05
_SIGNAL = 0.01


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float
    # Whether atol is the dtype's, and so may be lowered for a tensor that is small throughout.
    scales: bool = False

    @classmethod
    def of(cls, dtype: torch.dtype, rtol: float | None, atol: float | None) -> Tolerance:
        if dtype not in _TOLERANCES:
            return cls(0.0, 0.0)
        default_rtol, default_atol = _TOLERANCES[dtype]
        rtol = default_rtol if rtol is None else rtol
        return cls(rtol, default_atol, scales=True) if atol is None else cls(rtol, atol)


def differing(
    expected: torch.Tensor,
    actual: torch.Tensor,
    tolerance: Tolerance,
    exact: Callable[[], torch.Tensor | None],
) -> torch.Tensor:
    """A mask of the elements that differ. `exact` gives the float64 result, and is costly."""
    plain = outliers(expected, actual, tolerance)
    # The gradients of a mean over a large tensor all lie below atol.
    size = _largest(expected)
    small = tolerance.scales and 0 < _SMALL_DIFFERENCE * size < tolerance.atol
    tight = replace(tolerance, atol=_SMALL_DIFFERENCE * size) if small else tolerance
    suspect = outliers(expected, actual, tight) if small else plain
    if not suspect.any() or (reference := exact()) is None or reference.shape != expected.shape:
        return plain
    if small and _largest(_wide(expected) - reference) < _SIGNAL * size:
        return suspect & beyond_rounding(expected, actual, reference, tight)
    return plain & beyond_rounding(expected, actual, reference, tolerance)


def gap(expected: torch.Tensor, actual: torch.Tensor, mask: torch.Tensor) -> float:
    """The largest finite difference among the masked elements."""
    return _largest(_wide(expected[mask]) - _wide(actual[mask]))


def outliers(expected: torch.Tensor, actual: torch.Tensor, tolerance: Tolerance) -> torch.Tensor:
    """A mask of the elements that are out of tolerance. NaN equals NaN."""
    if not (expected.is_floating_point() or expected.is_complex()):
        return expected != actual
    return ~torch.isclose(
        _wide(actual), _wide(expected), tolerance.rtol, tolerance.atol, equal_nan=True
    )


def beyond_rounding(
    expected: torch.Tensor, actual: torch.Tensor, exact: torch.Tensor, tolerance: Tolerance
) -> torch.Tensor:
    """A mask of the elements where `actual` is clearly further from `exact` than eager is."""
    if not (expected.is_floating_point() or expected.is_complex()):
        return actual != exact
    expected, actual, exact = _wide(expected), _wide(actual), _wide(exact)
    finite = expected.isfinite() & exact.isfinite()
    sizes = exact.abs()[finite & (exact != 0)]
    # Rounding error grows with an element's own size and, where terms cancel, with the tensor's
    # typical size. Measuring it so keeps one huge element from excusing errors in the small ones.
    scale = exact.abs() + (sizes.median() if sizes.numel() else 1.0)
    eager_error = ((expected - exact).abs() / scale)[finite]
    noise = eager_error.max() if eager_error.numel() else 0.0
    allowed = _CLEARLY_LARGER * noise * scale + tolerance.atol + tolerance.rtol * exact.abs()
    close = exact.isfinite() & ((actual - exact).abs() <= allowed)
    return outliers(exact, actual, tolerance) & ~close


def show(tensor: torch.Tensor, mask: torch.Tensor | None = None) -> str:
    """A small tensor in full; of a large one, the elements from the first that differs."""
    flat, start = tensor.flatten(), 0
    if mask is not None and len(flat) > 6:
        start = int(mask.flatten().to(torch.uint8).argmax())
    numbers = ", ".join(
        f"{number:.7g}" if isinstance(number, float | complex) else str(number)
        for number in flat[start : start + 6].tolist()
    )
    if len(flat) <= 6:
        return f"[{numbers}]"
    return f"[{numbers}] from element {start} of {len(flat)}"


def _largest(tensor: torch.Tensor) -> float:
    if not tensor.numel():
        return 0.0
    return float(_wide(tensor).abs().nan_to_num(0.0, 0.0).max())


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)
