"""Copies of outputs and state that later calls cannot change and that can be pickled."""

import contextlib
import enum
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._C import _functorch

from gradharness.core import limits
from gradharness.core.errors import InvalidCase
from gradharness.worker.state.spill import Spill, Spilled
from gradharness.worker.state.walk import Place, children, is_container, spelled

_PLAIN = (str, bytes, int, complex, type(None), torch.dtype, torch.device, enum.Enum, range, slice)
_CODE = (type, types.FunctionType, types.ModuleType, types.MethodType)
# The dtypes that have every operator which a comparison needs.
_ORDINARY = {
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(
        torch.float16,
        torch.bfloat16,
        torch.float32,
        torch.float64,
        torch.complex64,
        torch.complex128,
    ),
}

Observers = Mapping[str, Callable[[torch.Tensor], object]]


@dataclass(frozen=True, eq=False)
class Snapshot:
    kind: str  # "tensor", "number", "bool", "plain" or "opaque"
    # A tensor's dtype and shape, or the whole of a plain value. Two runs must agree on it.
    form: str
    access: str
    # Dense, or in coalesced COO form if it was sparse.
    numbers: torch.Tensor | Spilled | None = None
    # Whose tolerance holds. A Python float has usually come out of a float32 tensor.
    dtype: torch.dtype = torch.float32
    # For a tensor, what each aspect observed of it.
    properties: Mapping[str, object] = field(default_factory=dict)
    # How a repro makes an ordinary tensor of it.
    dense: str = "torch.as_tensor({}, dtype=torch.float64)"

    @property
    def data(self) -> torch.Tensor | None:
        return self.numbers.load() if isinstance(self.numbers, Spilled) else self.numbers

    @property
    def elements(self) -> int:
        if isinstance(self.numbers, torch.Tensor) and self.numbers.is_sparse:
            return self.numbers.values().numel()
        return 0 if self.numbers is None else torch.Size(self.numbers.shape).numel()

    @property
    def is_zero(self) -> bool:
        return self.numbers is not None and not aligned([self])[0].count_nonzero()

    def fits(self, other: "Snapshot") -> bool:
        """Whether both have numbers, and in the same shape."""
        mine, theirs = self.numbers, other.numbers
        return mine is not None and theirs is not None and mine.shape == theirs.shape

    def is_identical(self, other: "Snapshot") -> bool:
        """Whether both have the very same numbers, which nearly all do."""
        mine, theirs = self.numbers, other.numbers
        if isinstance(mine, torch.Tensor) and isinstance(theirs, torch.Tensor):
            is_alike = mine.device == theirs.device and not (mine.is_sparse or theirs.is_sparse)
            return is_alike and torch.equal(mine, theirs)
        return isinstance(mine, Spilled) and mine == theirs


def aligned(snapshots: Sequence[Snapshot]) -> list[torch.Tensor]:
    """Their numbers, element for element. Of sparse ones, those where any has an entry."""
    tensors = [data.cpu() for seen in snapshots if (data := seen.data) is not None]
    if not (dims := [tensor.sparse_dim() for tensor in tensors if tensor.is_sparse]):
        return tensors
    if not dims[0]:  # a scalar has no indices
        return [tensor.to_dense() for tensor in tensors]
    tensors = [
        t if t.is_sparse and t.sparse_dim() == dims[0] else t.to_dense().to_sparse(dims[0])
        for t in tensors
    ]
    places, positions = torch.cat([t.indices() for t in tensors], 1).unique(
        dim=1, return_inverse=True
    )
    own = positions.split([t.indices().shape[1] for t in tensors])
    return [
        t.values().new_zeros(places.shape[1], *t.values().shape[1:]).index_copy_(0, at, t.values())
        for t, at in zip(tensors, own, strict=True)
    ]


def leaves(place: Place, value: Any) -> Iterator[tuple[Place, Any]]:
    """Everything at the ends of a nested value, however deep. Objects are walked by attribute."""
    # The values on the way down, by id, each with what is left of its children.
    path: dict[int, tuple[Any, Iterator[tuple[Place, Any]]]] = {0: (None, iter([(place, value)]))}
    for _ in range(2 * limits.REACHED_OBJECTS):
        if not path:
            return
        if (entry := next(next(reversed(path.values()))[1], None)) is None:
            path.popitem()
        elif id(entry[1]) not in path:
            walkable = not isinstance(entry[1], (torch.Tensor, *_PLAIN, *_CODE))
            if inner := list(children(*entry)) if walkable else []:
                path[id(entry[1])] = entry[1], iter(inner)
            else:
                yield entry
    raise InvalidCase(f"fn returns more than {limits.REACHED_OBJECTS:,} objects")


def snapshot(
    place: Place, value: Any, spill: Spill | None, observers: Observers | None = None
) -> Snapshot:
    """Without `spill` a tensor's numbers are not copied, and must be read before they change."""
    access = place.access
    if isinstance(value, torch.Tensor):
        return _of_tensor(access, value, spill, observers or {})
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        if value.ndim == 0 and type(value.tolist()).__module__ != "numpy":
            return snapshot(place, value.tolist(), spill)
        with contextlib.suppress(TypeError, ValueError):  # a dtype that torch lacks
            data = torch.from_numpy(value.copy())
            form = f"array {value.dtype}{list(value.shape)}"
            return Snapshot("number", form, access, contents(data), data.dtype)
    if isinstance(value, bool):
        return Snapshot("bool", str(value), access)
    if isinstance(value, float):
        number = torch.tensor(value, dtype=torch.float64, device="cpu")
        return Snapshot("number", "float", access, number)
    if isinstance(value, _PLAIN):
        return Snapshot("plain", f"{type(value).__name__} {spelled(value)}", access)
    if isinstance(value, set | frozenset) and all(isinstance(v, (*_PLAIN, float)) for v in value):
        return Snapshot("plain", f"set {sorted(map(spelled, value))}", access)
    if is_container(value):
        return Snapshot("plain", "an empty container", access)
    return Snapshot("opaque", f"a {type(value).__name__} object", access)


def has_storage(tensor: torch.Tensor) -> bool:
    """Whether its numbers lie in its own memory, by its strides."""
    wraps = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    wraps = wraps or _functorch.is_functorch_wrapped_tensor(tensor)
    lazy = torch.nn.parameter.is_lazy(tensor)
    return not (wraps or lazy or tensor.is_nested) and tensor.layout is torch.strided


def version_of(tensor: torch.Tensor) -> int:
    """0 for one that has no version counter."""
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_inference():
        return 0
    # An inference tensor whose `.data` is assigned becomes an ordinary one, but gets no counter.
    try:
        return tensor._version
    except RuntimeError:
        return 0


def contents(tensor: torch.Tensor) -> torch.Tensor | None:
    """Its numbers as a plain tensor, which may share its memory. None if they cannot be read."""
    if _functorch.is_functorch_wrapped_tensor(tensor):
        # It was stored inside a `torch.func` transform. `torch.func.debug_unwrap` is not in 2.6.
        return contents(_functorch.get_unwrapped(tensor))
    # Private, in 2.6 and later: nothing public keeps a subclass from wrapping the copy.
    with (
        torch.inference_mode(tensor.is_nested and tensor.is_inference()),
        torch.no_grad(),
        torch._C.DisableTorchFunctionSubclass(),
    ):
        if tensor.is_meta or (has_storage(tensor) and _is_freed(tensor)):
            return None
        if tensor.is_nested:
            return contents(dense(tensor.detach()))
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return _inside(tensor)
        if tensor.is_quantized or tensor.is_mkldnn:
            return tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
        if tensor.layout is not torch.strided:
            return _ordinary(tensor.detach().to_sparse_coo()).coalesce()
        return _ordinary(tensor.detach().resolve_conj().resolve_neg())


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """Its stored numbers in the ordinary layout, differentiably."""
    if tensor.is_nested:
        return torch.cat([part.flatten() for part in _rows(tensor)])
    if tensor.is_mkldnn:
        return tensor.to_dense()
    if tensor.layout is not torch.strided:
        return (tensor.coalesce() if tensor.is_sparse else tensor).values()
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def _of_tensor(
    access: str, tensor: torch.Tensor, spill: Spill | None, observers: Observers
) -> Snapshot:
    if torch.nn.parameter.is_lazy(tensor):
        return Snapshot("plain", "an uninitialised tensor", access)
    shape = _nested_shape(tensor) if tensor.is_nested else None
    form = f"{str(tensor.dtype).removeprefix('torch.')}{shape or list(tensor.shape)}"
    if tensor.device.type != "cpu":
        form += f" on {tensor.device.type}"
    properties = {name: observe(tensor) for name, observe in observers.items()}
    data = contents(tensor)
    numbers: torch.Tensor | Spilled | None = data
    if data is not None and spill is not None:
        numbers = data.to("cpu", copy=True) if data.is_sparse else spill.keep(data)
    # One whose numbers had to be converted keeps its own tolerance, if it is a float at all.
    is_float = data is not None and (data.is_floating_point() or data.is_complex())
    own = is_float and (tensor.is_floating_point() or tensor.is_complex())
    dtype = tensor.dtype if own or data is None else data.dtype
    return Snapshot("tensor", form, access, numbers, dtype, properties, _densely(tensor))


def _densely(tensor: torch.Tensor) -> str:
    if tensor.is_nested:
        return "torch.cat([part.flatten() for part in {}.unbind()])"
    if tensor.layout is not torch.strided:
        return "{}.to_dense()" if tensor.is_mkldnn else "{}.to_sparse_coo().coalesce().values()"
    return (
        "{}" + ".dequantize()" * tensor.is_quantized + ".to_local()" * hasattr(tensor, "to_local")
    )


def _nested_shape(tensor: torch.Tensor) -> list[list[int]]:
    # A jagged inference tensor can be taken apart only in inference mode.
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        return [list(part.shape) for part in _rows(tensor)]


def _rows(nested: torch.Tensor) -> tuple[torch.Tensor, ...]:
    # An ordinary jagged tensor may wrap an inference tensor, and then no view of it can be made.
    return (nested.clone() if nested.layout is torch.jagged else nested).unbind()


def _is_freed(tensor: torch.Tensor) -> bool:
    """Whether its storage was cut short, as FSDP does, so that a read would kill the process."""
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    needed = (tensor.storage_offset() + last + 1) * tensor.element_size()
    return (
        bool(tensor.numel())
        and not tensor.is_quantized
        and needed > tensor.untyped_storage().nbytes()
    )


def _inside(wrapper: torch.Tensor) -> torch.Tensor | None:
    """The tensors that a subclass such as DTensor wraps, end to end."""
    flatten = getattr(wrapper, "__tensor_flatten__", None)
    held = [getattr(wrapper, name) for name in flatten()[0]] if flatten else vars(wrapper).values()
    parts = [contents(part) for part in held if isinstance(part, torch.Tensor)]
    plain = [part.values() if part.is_sparse else part for part in parts if part is not None]
    if len(plain) < 2:
        return plain[0] if plain else None
    return torch.cat([part.reshape(-1).cpu() for part in plain])


def _ordinary(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype in _ORDINARY:
        return tensor
    if tensor.is_complex() or (tensor.is_floating_point() and "_x2" not in str(tensor.dtype)):
        return tensor.to(torch.complex64 if tensor.is_complex() else torch.float32)
    # The unsigned types, and those that are only bits.
    if tensor.element_size() in (2, 4) and str(tensor.dtype).startswith("torch.uint"):
        return tensor.to(torch.int64)
    return tensor.view({1: torch.uint8, 2: torch.int16, 8: torch.int64}[tensor.element_size()])
