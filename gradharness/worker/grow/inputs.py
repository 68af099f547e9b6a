"""Draws a program's inputs: their dtype, size and layout, and whether they require grad."""

import math
import random
from collections.abc import Sequence

import torch

from gradharness.grammar.constructs.operands import EXTREMES, GROWTH, LAYOUTS
from gradharness.worker.grow.spelling import literal

# Half of the draws are float32, which most models use.
DTYPES = (
    *[torch.float32] * 18,
    *[torch.float64, torch.float16, torch.bfloat16, torch.int64] * 2,
    *(torch.complex64, torch.complex128, torch.float8_e4m3fn, torch.float8_e5m2),
    *(torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool),
)
# The last two leave a tail after whole vectors of 8, 16 or 32 elements.
_SIZES = (1, 2, 2, 3, 3, 4, 5, 6, 17, 35)
# The others set a flag on the tensor, which ordinary code seldom hands to a compiler.
_USUAL_LAYOUTS = ("transposed", "transposed", "gapped", "offset")
_READABLE = 32
_LEAF, _NOT_A_LEAF = ".requires_grad_()", ".requires_grad_().clone()"


class Inputs:
    """Gives the expressions that make one program's inputs, and names that it does not use yet."""

    def __init__(self, rng: random.Random, unusual: float, growing: int = 0) -> None:
        """`unusual` is the share of choices that are such as an empty size or a NaN.

        Each size that is `growing` is larger in every call.
        """
        self._rng, self._unusual, self._growing = rng, unusual, growing
        self._count = 1

    def is_unusual(self) -> bool:
        return self._rng.random() < self._unusual

    def name(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def like(self, tensor: torch.Tensor) -> str:
        """With its values, or if those would fill a screen, with others of the same range."""
        is_index = tensor.dtype is torch.int64
        make = literal(tensor) if is_index or tensor.numel() <= _READABLE else resembling(tensor)
        return make if is_index else self._dressed(make, list(map(str, tensor.shape)), tensor.dtype)

    def of(self, shape: Sequence[int], dtype: torch.dtype) -> str:
        """With values of both signs, or between 0 and 1, and no pattern."""
        sizes = [f"({size}{GROWTH})" if size == self._growing else str(size) for size in shape]
        ranges = ((-1, 1), (-3, 3), (0.1, 0.9)) if _is_inexact(dtype) else ((-50, 50), (-3, 4))
        low, high = self._rng.choice(ranges)
        make = _spread(sizes, dtype, low, high, self._rng.randint(1, 99))
        return self._dressed(make, sizes, dtype)

    def shape(self, ndim: int) -> list[int]:
        shape = [self._rng.choice(_SIZES) for _ in range(ndim)]
        if ndim and self.is_unusual():
            shape[self._rng.randrange(ndim)] = 0
        return shape

    def _dressed(self, make: str, sizes: Sequence[str], dtype: torch.dtype) -> str:
        rng = self._rng
        if dtype.is_floating_point and dtype.itemsize > 1 and self.is_unusual():
            make += rng.choice(list(EXTREMES.values()))
        if len(sizes) > 1 and rng.random() < 0.4:
            expanded = f"[:1].expand({', '.join(sizes)}).detach()"
            usual = [LAYOUTS[name] for name in _USUAL_LAYOUTS]
            make += rng.choice([*LAYOUTS.values()] if self.is_unusual() else [*usual, expanded])
        return make + (rng.choice(("", _LEAF, _NOT_A_LEAF)) if _is_inexact(dtype) else "")


def resembling(tensor: torch.Tensor) -> str:
    """A contiguous input with its shape, dtype and range, which requires grad if that does."""
    numbers = tensor.detach().to(torch.complex128).real.nan_to_num(0, 1, -1)
    low, high = float(numbers.min()), float(numbers.max())
    make = _spread(list(map(str, tensor.shape)), tensor.dtype, low, high, 1)
    return make + ((_NOT_A_LEAF if tensor.grad_fn else _LEAF) if tensor.requires_grad else "")


def _spread(sizes: Sequence[str], dtype: torch.dtype, low: float, high: float, start: int) -> str:
    fixed = math.prod(int(size) for size in sizes if size.isdigit())
    count = " * ".join([str(fixed), *(size for size in sizes if not size.isdigit())])
    make = f"torch.arange({start}, {start} + {count}).sin().view({', '.join(sizes) or '()'})"
    if dtype is torch.bool:
        return f"{make}.gt(0)"
    low = low if dtype.is_signed else max(low, 0)
    scale, middle = f"{(high - low) / 2:.3g}{'+1j' * dtype.is_complex}", f"{(high + low) / 2:.3g}"
    make += f".mul({scale})" if scale != "1" else ""
    make += f".add({middle})" if middle != "0" else ""
    return make if dtype in (torch.float32, torch.complex64) else f"{make}.to({dtype})"


def _is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex
