"""Pickles tensors with what plain pickling loses: their place on the tape, kind and hooks."""

import copy
import io
import pickle
import types
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch

from gradharness.worker.state.snapshot import contents, has_storage

Reduced = tuple[Any, ...]

PROTOCOL = 4

# Private, in 2.6 and later: hooks can be registered, but not listed.
_HOOKS = {
    "_backward_hooks": "register_hook",
    "_post_accumulate_grad_hooks": "register_post_accumulate_grad_hook",
}
_STORAGES = (torch.UntypedStorage, torch.storage.TypedStorage)
_CODE = (type, types.FunctionType, types.ModuleType)


def reduce(tensor: torch.Tensor) -> Reduced | None:
    """As `__reduce__` would give, or None if the tensor's own loses nothing."""
    if torch.nn.parameter.is_lazy(tensor):
        return None
    hooks = hooks_of(tensor)
    if tensor.is_leaf and not hooks and not tensor.is_inference():
        return None
    base = tensor._base
    make: Reduced
    if tensor.is_leaf:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that the hooks are lost
            make = _in_mode, (tensor.is_inference(), *tensor.__reduce_ex__(PROTOCOL)[:2])
    elif base is not None and base.requires_grad and _is_strided_alike(tensor, base):
        make = torch.as_strided, (base, tensor.shape, tensor.stride(), tensor.storage_offset())
    else:
        make = _non_leaf, (tensor.detach(),)
    # Such as the marks of `mark_dynamic`. A leaf's own way of pickling keeps them.
    attributes = {} if tensor.is_leaf else vars(tensor)
    return _grad_on, make, (hooks, tensor.retains_grad, attributes), None, None, _finish


def hooks_of(tensor: torch.Tensor) -> list[tuple[str, Any]]:
    """Each with the name of the method that registers it."""
    return [
        (register, hook)
        for name, register in _HOOKS.items()
        for hook in (getattr(tensor, name) or {}).values()
    ]


def copied(value: Any, kept: Iterable[Any]) -> Any:
    """A deep copy that shares the kept objects with the original, and their tensors' memory."""
    shared = {id(item): item for item in kept}
    tensors = (item for item in shared.values() if isinstance(item, torch.Tensor))
    memory = (tensor.untyped_storage() for tensor in tensors if has_storage(tensor))
    # Where deepcopy notes the storages that it has copied, so that views stay views.
    memo: dict[Any, Any] = {"torch": {storage._cdata: storage for storage in memory}}
    outside: list[Any] = []

    class Pickler(pickle.Pickler):
        def persistent_id(self, item: Any) -> int | None:
            if isinstance(item, _STORAGES):
                outside.append(copy.deepcopy(item, memo))
            elif id(item) in shared or isinstance(item, _CODE):
                outside.append(item)
            else:
                return None
            return len(outside) - 1

        def reducer_override(self, item: Any) -> Any:
            return (isinstance(item, torch.Tensor) and reduce(item)) or NotImplemented

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return outside[index]

    Pickler(file := io.BytesIO(), PROTOCOL).dump(value)
    file.seek(0)
    return Unpickler(file).load()


def fingerprint(tensor: torch.Tensor) -> str:
    """Its kind and a few of its numbers, by which a tensor that arrived changed is noticed."""
    kind = f"{tensor.dtype}, requires_grad={tensor.requires_grad}, is_leaf={tensor.is_leaf}"
    if not has_storage(tensor) or tensor.is_quantized or (data := contents(tensor)) is None:
        return kind
    numbers = data.reshape(-1)
    return f"{kind}, {list(tensor.shape)}, {numbers[:: len(numbers) // 4 + 1].tolist()}"


def _is_strided_alike(view: torch.Tensor, base: torch.Tensor) -> bool:
    plain = has_storage(view) and has_storage(base) and not view.is_conj()
    return plain and view.dtype == base.dtype


def _grad_on(make: Callable[..., torch.Tensor], arguments: tuple[Any, ...]) -> torch.Tensor:
    with torch.enable_grad():
        return make(*arguments)


def _in_mode(
    inference: bool, make: Callable[..., torch.Tensor], arguments: tuple[Any, ...]
) -> torch.Tensor:
    with torch.inference_mode(inference):
        return make(*arguments)


def _non_leaf(data: torch.Tensor) -> torch.Tensor:
    """A tape cannot be pickled, so one new leaf stands for all that lay behind the tensor."""
    return data.requires_grad_().clone()


def _finish(tensor: torch.Tensor, state: tuple[Any, ...]) -> None:
    hooks, retains_grad, *attributes = state  # what earlier releases stored has none
    vars(tensor).update(*attributes)
    for register, hook in hooks:
        getattr(tensor, register)(hook)
    if retains_grad:
        tensor.retain_grad()
