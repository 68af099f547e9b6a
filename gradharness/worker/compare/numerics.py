"""Decides whether two tensors differ by more than rounding."""

from __future__ import annotations

from collections.abc import Callable, Iterator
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
CLEARLY_LARGER = 4.0
# For a tensor so small that atol would hide anything, as shares of its largest element: the
# difference that is worth a look, and the error below which eager's result is more than noise.
_SMALL_DIFFERENCE = 0.05
_SIGNAL = 0.01
# Elements at a time. The float64 temporaries of a whole embedding table would take gigabytes.
_CHUNK = 1 << 15
# The typical size of a larger tensor's elements is taken from about this many of them.
_SAMPLE = 1 << 18
_SHOWN = 6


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
    if small and _distance(expected, reference) < _SIGNAL * size:
        return suspect & exceeds_rounding(expected, actual, reference, tight)
    return plain & exceeds_rounding(expected, actual, reference, tolerance)


def gap(expected: torch.Tensor, actual: torch.Tensor, mask: torch.Tensor) -> float:
    """The largest finite difference among the masked elements."""
    return _distance(expected[mask], actual[mask])


def outliers(expected: torch.Tensor, actual: torch.Tensor, tolerance: Tolerance) -> torch.Tensor:
    """A mask of the elements that are out of tolerance. NaN equals NaN."""
    if not (expected.is_floating_point() or expected.is_complex()):
        return expected != actual
    masks = [_outside(want, got, tolerance) for want, got in _chunks(expected, actual)]
    return torch.cat(masks).view(expected.shape)


def exceeds_rounding(
    expected: torch.Tensor, actual: torch.Tensor, exact: torch.Tensor, tolerance: Tolerance
) -> torch.Tensor:
    """A mask of the elements where `actual` is clearly further from `exact` than eager is."""
    if not (expected.is_floating_point() or expected.is_complex()):
        return actual != exact
    # Rounding error grows with an element's own size and, where terms cancel, with the tensor's
    # typical size. Measuring it so keeps one huge element from excusing errors in the small ones.
    typical = _typical_size(expected, exact)
    noise = max(
        _largest((want - true) / (true.abs() + typical)) for want, true in _chunks(expected, exact)
    )
    # The sum of the rounding that is allowed for and the tolerance, in the form of a tolerance.
    rounding = CLEARLY_LARGER * noise
    allowed = Tolerance(tolerance.rtol + rounding, tolerance.atol + rounding * typical)
    return outliers(exact, actual, allowed)


def shown_part(tensor: torch.Tensor, mask: torch.Tensor | None) -> slice:
    """All of a small tensor; of a large one, the elements from the first that differs."""
    large = tensor.numel() > _SHOWN
    start = int(mask.flatten().to(torch.uint8).argmax()) if mask is not None and large else 0
    return slice(start, start + _SHOWN)


def show(tensor: torch.Tensor, mask: torch.Tensor | None = None) -> str:
    flat, part = tensor.flatten(), shown_part(tensor, mask)
    numbers = ", ".join(
        f"{number:.7g}" if isinstance(number, float | complex) else str(number)
        for number in flat[part].tolist()
    )
    return f"[{numbers}]" + f" from element {part.start} of {len(flat)}" * (len(flat) > _SHOWN)


def spelled(expression: str, tensor: torch.Tensor, part: slice) -> str:
    """The Python that gives that part of the tensor as a list of real numbers."""
    flat = f"{expression}.flatten()" + f"[{part.start}:{part.stop}]" * (tensor.numel() > _SHOWN)
    return (
        f"torch.view_as_real({flat}.resolve_conj()).tolist()"
        if tensor.is_complex()
        else f"{flat}.tolist()"
    )


def _outside(want: torch.Tensor, got: torch.Tensor, tolerance: Tolerance) -> torch.Tensor:
    error = (got - want).abs()
    # For finite numbers this is `isclose`, at a third of its cost.
    if error.sum().isfinite():
        return error > want.abs().mul_(tolerance.rtol).add_(tolerance.atol)
    return ~torch.isclose(got, want, tolerance.rtol, tolerance.atol, equal_nan=True)


def _typical_size(expected: torch.Tensor, exact: torch.Tensor) -> float:
    """The median size of the elements that are finite and not zero."""
    step = exact.numel() // _SAMPLE | 1
    want, true = _wide(expected.reshape(-1)[::step]), _wide(exact.reshape(-1)[::step])
    sizes = true.abs()[want.isfinite() & true.isfinite() & (true != 0)]
    return float(sizes.median()) if sizes.numel() else _largest(exact) or 1.0


def _chunks(*tensors: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    parts = (tensor.reshape(-1).split(_CHUNK) for tensor in tensors)
    return (tuple(map(_wide, chunk)) for chunk in zip(*parts, strict=True))


def _distance(one: torch.Tensor, other: torch.Tensor) -> float:
    return max(_largest(a - b) for a, b in _chunks(one, other))


def _largest(tensor: torch.Tensor) -> float:
    """Of the finite elements."""
    if not tensor.numel():
        return 0.0
    return max(float(part.abs().nan_to_num_(0.0, 0.0).max()) for (part,) in _chunks(tensor))


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)
