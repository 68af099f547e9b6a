"""Draws a program's inputs: their dtype, size, layout, and place on the tape."""

import math
import random
from collections.abc import Sequence

import torch

from gradharness.grammar.constructs.operands import LAYOUTS
from gradharness.worker.process.spelling import literal

# Half of the draws are float32, which most models use.
DTYPES = (
    *[torch.float32] * 9,
    *(torch.float64, torch.float16, torch.bfloat16, torch.complex64),
    *(torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool),
)
# The last two leave a tail after whole vectors of 8, 16 or 32 elements.
_SIZES = (1, 2, 2, 3, 3, 4, 5, 17, 35)


class Inputs:
    """The inputs of one program, as each name with the expression that makes it."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self.makes: dict[str, str] = {}

    def like(self, tensor: torch.Tensor) -> str:
        """Adds an input with those values, and gives its name."""
        return self._add(literal(tensor), tensor.shape, tensor.dtype)

    def of(self, shape: Sequence[int], dtype: torch.dtype) -> str:
        """Adds an input whose values have both signs and no pattern, and gives its name."""
        start = self._rng.randint(1, 99)
        scale = self._rng.choice((1, 3)) if dtype.is_floating_point or dtype.is_complex else 50
        count = f"torch.arange({start}, {start + math.prod(shape)})"
        make = f"{count}.sin().mul({scale}{'+1j' * dtype.is_complex}).view({tuple(shape)})"
        if dtype is torch.bool:
            make += ".gt(0)"
        elif dtype not in (torch.float32, torch.complex64):
            make += f"{'' if dtype.is_signed else '.abs()'}.to({dtype})"
        return self._add(make, shape, dtype)

    def shape(self, ndim: int) -> list[int]:
        return [self._rng.choice(_SIZES) for _ in range(ndim)]

    def _add(self, make: str, shape: Sequence[int], dtype: torch.dtype) -> str:
        rng = self._rng
        if len(shape) > 1 and rng.random() < 0.3:
            layout = rng.choice([*LAYOUTS.values(), f"[:1].expand({tuple(shape)}).detach()"])
            make += layout
        if dtype.is_floating_point or dtype.is_complex:
            make += rng.choice(("", ".requires_grad_()", ".requires_grad_().clone()"))
        name = f"x{len(self.makes) + 1}" if self.makes else "x"
        self.makes[name] = make
        return name
