"""Copies of outputs and state that later calls cannot change and that can be pickled."""

from __future__ import annotations

import contextlib
import enum
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from gradharness.worker.state.spill import Spill, Spilled
from gradharness.worker.state.walk import Place, children, is_container

_PLAIN = (str, bytes, int, complex, type(None), torch.dtype, torch.device, enum.Enum, range, slice)
_CODE = (type, types.FunctionType, types.ModuleType, types.MethodType)

Observers = Mapping[str, Callable[[torch.Tensor], object]]


@dataclass(frozen=True, eq=False)
class Snapshot:
    kind: str  # "tensor", "number", "bool", "plain" or "opaque"
    # A tensor's dtype and shape, or the whole of a plain value. Two runs must agree on it.
    form: str
    access: str
    numbers: torch.Tensor | Spilled | None = None
    # For a tensor, what each aspect observed of it.
    properties: Mapping[str, object] = field(default_factory=dict)
    # How a repro makes an ordinary tensor of it.
    dense: str = "torch.as_tensor({}, dtype=torch.float64)"

    @property
    def data(self) -> torch.Tensor | None:
        return self.numbers.load() if isinstance(self.numbers, Spilled) else self.numbers

    def is_identical(self, other: Snapshot) -> bool:
        """Whether both have the very same numbers, which nearly all do."""
        if isinstance(self.numbers, torch.Tensor) and isinstance(other.numbers, torch.Tensor):
            return torch.equal(self.numbers, other.numbers)
        return isinstance(self.numbers, Spilled) and self.numbers == other.numbers


def leaves(place: Place, value: Any, above: tuple[int, ...] = ()) -> Iterator[tuple[Place, Any]]:
    """Everything at the ends of a nested value. Objects are walked by attribute."""
    if id(value) in above:
        return
    walkable = not isinstance(value, (torch.Tensor, *_PLAIN, *_CODE))
    inner = list(children(place, value)) if walkable else []
    if not inner:
        yield place, value
    for child_place, child in inner:
        yield from leaves(child_place, child, (*above, id(value)))


def snapshot(
    place: Place, value: Any, spill: Spill, observers: Observers | None = None
) -> Snapshot:
    access = place.access
    if isinstance(value, torch.Tensor):
        return _of_tensor(access, value, spill, observers or {})
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        if value.ndim == 0:
            return snapshot(place, value.tolist(), spill)
        if value.dtype.kind in "biufc":
            data = torch.from_numpy(value.copy())
            return Snapshot("number", f"array {value.dtype}{list(value.shape)}", access, data)
    if isinstance(value, bool):
        return Snapshot("bool", str(value), access)
    if isinstance(value, float):
        return Snapshot("number", "float", access, torch.tensor(value, dtype=torch.float64))
    if isinstance(value, _PLAIN):
        return Snapshot("plain", f"{type(value).__name__} {value!r}", access)
    if isinstance(value, set | frozenset) and all(isinstance(item, _PLAIN) for item in value):
        return Snapshot("plain", f"set {sorted(map(repr, value))}", access)
    if is_container(value):
        return Snapshot("plain", "an empty container", access)
    return Snapshot("opaque", f"a {type(value).__name__} object", access)


def _of_tensor(access: str, tensor: torch.Tensor, spill: Spill, observers: Observers) -> Snapshot:
    if torch.nn.parameter.is_lazy(tensor):
        return Snapshot("plain", "an uninitialised tensor", access)
    shape = _nested_shape(tensor) if tensor.is_nested else None
    form = f"{str(tensor.dtype).removeprefix('torch.')}{shape or list(tensor.shape)}"
    if tensor.device.type != "cpu":
        form += f" on {tensor.device.type}"
    properties = {name: observe(tensor) for name, observe in observers.items()}
    return Snapshot("tensor", form, access, _copy(tensor, spill), properties, _densely(tensor))


def _densely(tensor: torch.Tensor) -> str:
    if tensor.is_nested:
        return "torch.cat([part.flatten() for part in {}.unbind()])"
    return (
        "{}"
        + ".to_dense()" * (tensor.layout != torch.strided)
        + ".dequantize()" * tensor.is_quantized
    )


def _nested_shape(tensor: torch.Tensor) -> list[list[int]]:
    # A jagged inference tensor can be taken apart only in inference mode.
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        return [list(part.shape) for part in tensor.unbind()]


def _copy(tensor: torch.Tensor, spill: Spill) -> torch.Tensor | Spilled | None:
    """Its numbers as a plain dense CPU tensor, or None if it has none that can be read."""
    # Private, in 2.6 and later: nothing public keeps a subclass from wrapping the copy. Layouts
    # that cannot be made dense raise.
    with (
        torch.inference_mode(tensor.is_nested and tensor.is_inference()),
        torch.no_grad(),
        torch._C.DisableTorchFunctionSubclass(),
        contextlib.suppress(RuntimeError),
    ):
        data = dense(tensor.dequantize() if tensor.is_quantized else tensor.detach())
        if type(data) is torch.Tensor and not data.is_meta:
            return spill.keep(data.resolve_conj().resolve_neg())
    return None


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """The same numbers in the ordinary layout, differentiably."""
    if tensor.is_nested:
        return torch.cat([part.flatten() for part in tensor.unbind()])
    return tensor if tensor.layout == torch.strided else tensor.to_dense()
