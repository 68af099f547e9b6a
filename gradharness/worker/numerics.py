"""Decides whether two tensors differ by more than rounding."""

from __future__ import annotations

from dataclasses import dataclass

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


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float

    @classmethod
    def of(cls, dtype: torch.dtype, rtol: float | None, atol: float | None) -> Tolerance:
        if dtype not in _TOLERANCES:
            return cls(0.0, 0.0)
        default_rtol, default_atol = _TOLERANCES[dtype]
        return cls(default_rtol if rtol is None else rtol, default_atol if atol is None else atol)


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


def show(tensor: torch.Tensor, differing: torch.Tensor | None = None) -> str:
    """A small tensor in full; of a large one, the elements from the first that differs."""
    flat, start = tensor.flatten(), 0
    if differing is not None and len(flat) > 6:
        start = int(differing.flatten().to(torch.uint8).argmax())
    numbers = ", ".join(
        f"{number:.7g}" if isinstance(number, float | complex) else str(number)
        for number in flat[start : start + 6].tolist()
    )
    if len(flat) <= 6:
        return f"[{numbers}]"
    return f"[{numbers}] from element {start} of {len(flat)}"


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)
