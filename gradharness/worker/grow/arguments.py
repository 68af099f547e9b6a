"""Writes a sample's arguments for another operand than the sample's, and varies them."""

import random
from collections.abc import Sequence
from dataclasses import replace

import torch

from gradharness.grammar.tree import VALUE, Operator
from gradharness.worker.grow.inputs import DTYPES, Inputs
from gradharness.worker.grow.spelling import OPERAND, Arguments

OTHER_TENSORS = ("{last}", "{earlier}", "x")
_HOLDERS = ("{}", "self.{}", 'OPTIONS["{}"]')


class Fitted(Arguments):
    def __init__(
        self,
        rng: random.Random,
        inputs: Inputs,
        sampled: torch.Tensor,
        shape: Sequence[int] | None,
        varies: bool,
    ) -> None:
        """`sampled` is the sample's first tensor, and `shape` that of the operand in its place.

        With no shape, the sample's own tensors become inputs. If it `varies`, one of its numbers
        or flags takes other values in later calls.
        """
        super().__init__(tracked=False)
        self._rng, self._inputs, self._sampled, self._varies = rng, inputs, sampled, varies
        self._shape = None if shape is None else tuple(shape)
        self._values: tuple[str, ...] = ()

    def operator(self, name: str, code: str, plainer: tuple[str, ...], state: str = "") -> Operator:
        makes = tuple(self.makes), tuple(self.makes.values())
        operator = Operator(name, code, *makes, plainer, state)
        if not self._values:
            return operator
        holder = self._rng.choice(_HOLDERS).format(self._inputs.name("k"))
        return replace(operator, holder=holder, values=self._values)

    def text(self, value: object) -> str:
        rng, shape = self._rng, self._shape
        is_sizes = isinstance(value, tuple | list) and all(type(each) is int for each in value)
        is_resized = shape not in (None, self._sampled.shape) and (is_sizes or type(value) is int)
        if shape and is_resized and rng.random() < 0.6:
            order = tuple(rng.sample(range(len(shape)), len(shape)))
            wider = tuple(3 if size == 1 else size for size in shape)
            if is_sizes:
                return str(rng.choice((shape[::-1], (-1,), (2, *shape), (*shape, 1), order, wider)))
            value = rng.choice((-1, 0, 1, 2, *shape))
        if type(value) in (bool, int, float) and self._inputs.is_unusual():
            value = not value if isinstance(value, bool) else rng.choice((0, 1, -value, value + 1))  # type: ignore[operator]
        if self._varies and not self._values and type(value) in (bool, int, float):
            self._values = tuple(map(super().text, _in_turn(value)))  # type: ignore[arg-type]
            return VALUE
        return super().text(value)

    def input(self, tensor: torch.Tensor) -> str:
        rng, shape = self._rng, self._shape
        if tensor is self._sampled and shape is not None:
            return OPERAND
        # An index keeps its values, since a kernel may follow another out of bounds.
        if tensor is self._sampled or tensor.dtype is torch.int64:
            return self._named(self._inputs.like(tensor))
        if rng.random() < (0.6 if self._varies else 0.1):
            return self.text(
                rng.choice((0.9, -1.5, 2, 0, 1) if tensor.is_floating_point() else (2,))
            )
        if tensor.shape != self._sampled.shape or shape is None:
            shape = tuple(tensor.shape)
        elif tensor.dtype is self._sampled.dtype and rng.random() < 0.4:
            return rng.choice(OTHER_TENSORS)
        if rng.random() < 0.2:
            return self._named(self._inputs.of(shape, rng.choice(DTYPES)))
        is_alike = shape == tensor.shape
        make = self._inputs.like(tensor) if is_alike else self._inputs.of(shape, tensor.dtype)
        return self._named(make)

    def _named(self, make: str) -> str:
        self.makes[name := self._inputs.name("x")] = make
        return name


def _in_turn(value: float) -> tuple[float, ...]:
    """A compiler specialises on the first, generalises on the second, and may then reuse that."""
    if isinstance(value, bool):
        return value, not value
    if isinstance(value, int):
        return value, value + 1, value + 2, value
    return tuple((value or 0.5) * share for share in (1, 0.8, 0.6, 0.4))
