"""One call of an operator as plain source: literals for its arguments, and ways to name it."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

# In an operator's code, its first tensor.
OPERAND = "{a}"

# Some error inputs have more, on which most of torch's own kernels raise.
_MOST_DIMENSIONS = 16


class Unprintable(Exception):
    """The call has an argument that no literal gives."""


@dataclass
class Arguments:
    """Writes values as source, in which each tensor is the name of an input."""

    tracked: bool
    # For each input's name, the expression that makes it.
    makes: dict[str, str] = field(default_factory=dict)

    def text(self, value: object) -> str:
        match value:
            case torch.Tensor():
                return self.input(value)
            case float() if not math.isfinite(value):
                return f'float("{value}")'
            case float():
                return repr(float(f"{value:.4g}"))
            # The printer formats braces, and a case must run on any device.
            case str() if value != "cpu" and not {*value} & {*"{}"}:
                return json.dumps(value)
            case None | bool() | int() | torch.dtype() | torch.layout() | torch.memory_format():
                return str(value)
            case list():
                return f"[{', '.join(map(self.text, value))}]"
            case tuple():
                return f"({', '.join(map(self.text, value))}{',' * (len(value) == 1)})"
            case slice():
                return f"slice{self.text((value.start, value.stop, value.step))}"
        if value is Ellipsis:
            return "..."
        raise Unprintable

    def keywords(self, keywords: Mapping[str, object]) -> list[str]:
        return [f"{key}={self.text(value)}" for key, value in keywords.items() if key != "device"]

    def listed(self, args: Sequence[object], keywords: Mapping[str, object]) -> str:
        return ", ".join([*map(self.text, args), *self.keywords(keywords)])

    def input(self, tensor: torch.Tensor) -> str:
        if tensor.is_complex():
            raise Unprintable
        # OpInfo leaves the samples of some operators untracked, which their callers need not.
        tracks = self.tracked and (tensor.requires_grad or not self.makes)
        make = literal(tensor, tracks and tensor.is_floating_point())
        count = len(self.makes)
        name = f"x{count + 1}" if count else "x"  # the grammar has inputs of its own, such as y
        self.makes[name] = make
        return name if count else OPERAND


class Literals(Arguments):
    """For a constructor, which has no inputs."""

    def __init__(self) -> None:
        super().__init__(tracked=False)

    def input(self, tensor: torch.Tensor) -> str:
        return literal(tensor) if tensor.ndim else f"torch.tensor({tensor.item():.4g})"


def literal(tensor: torch.Tensor, tracked: bool = False) -> str:
    """With two decimals. Rounding up would reach the end of a domain such as asin's."""
    is_plain = tensor.layout is torch.strided and tensor.is_cpu and tensor.ndim <= _MOST_DIMENSIONS
    if not is_plain or not tensor.to(torch.complex128).isfinite().all():
        raise Unprintable
    if not tensor.numel():
        return f"torch.empty({tuple(tensor.shape)}, dtype={tensor.dtype})"
    data = tensor.detach()
    if data.is_complex():
        data = torch.complex(_cut(data.real), _cut(data.imag))
    elif data.is_floating_point():
        data = _cut(data)
    parts, implied = [str(data.tolist())], (torch.float32, torch.int64, torch.bool)
    parts += [f"dtype={tensor.dtype}"] * (tensor.dtype not in implied)
    parts += ["requires_grad=True"] * tracked
    return f"torch.tensor({', '.join(parts)})"


def _cut(tensor: torch.Tensor) -> torch.Tensor:
    return (tensor.float() * 100).trunc().double() / 100


def calls(name: str, args: Sequence[str], keywords: Sequence[str]) -> Iterator[str]:
    """What OpInfo may mean by the name, the most usual first. It wraps many in a lambda."""

    def call(function: str, *positional: str) -> str:
        return f"{function}({', '.join([*positional, *keywords])})"

    first, *rest = args
    yield call(f"torch.{name.removeprefix('torch.')}", *args)
    if name == "__getitem__":
        yield f"{first}[{rest[0]}]"
    yield call(f"{first}.{name}", *rest)
    yield f"{first}.{name}"
    yield call(f"torch.ops.aten.{name}", *args)
    if rest:  # as einsum, where and polygamma are
        yield call(f"torch.{name}", rest[0], first, *rest[1:])


def made(makes: Mapping[str, str]) -> dict[str, torch.Tensor]:
    return {name: eval(make, {"torch": torch}) for name, make in makes.items()}


def value_of(code: str, inputs: Mapping[str, torch.Tensor]) -> Any:
    return eval(code.replace(OPERAND, "x"), {"torch": torch, **inputs})
