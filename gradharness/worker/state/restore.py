"""Puts bindings and tensors back as they were."""

import functools
import types
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

from gradharness.worker.state.snapshot import contents, has_storage, version_of


def binding_restorer(holder: Any) -> Callable[[], None]:
    if isinstance(holder, types.CellType):
        return functools.partial(setattr, holder, "cell_contents", holder.cell_contents)
    if not isinstance(holder, dict | list | deque):
        return lambda: None
    saved = dict(holder) if isinstance(holder, dict) else list(holder)

    def restore() -> None:
        if isinstance(holder, dict):
            for key in holder.keys() - saved:
                # Without the globals that dynamo installs, it compiles anew and soon gives up.
                if not str(key).startswith("__"):
                    del holder[key]
            for key, value in dict(saved).items():
                if key not in holder or holder[key] is not value:
                    holder[key] = value
        elif list(map(id, holder)) != list(map(id, saved)):
            holder.clear()
            holder.extend(saved)

    return restore


def tensor_restorer(tensor: torch.Tensor) -> Callable[[], None]:
    if (
        torch.nn.parameter.is_lazy(tensor)
        or tensor.is_inference()
        or (has_storage(tensor) and contents(tensor) is None)
    ):
        return lambda: None
    version, requires_grad, data = version_of(tensor), tensor.requires_grad, tensor.detach().clone()
    gradient = tensor.grad if tensor.is_leaf else None

    def restore() -> None:
        # Batch norm and `.data` write without raising the version.
        if (
            not tensor.is_nested and tensor.shape != data.shape
        ):  # as an observer resizes its buffers
            tensor.data = data
        elif version_of(tensor) != version or not _same_numbers(tensor, data):
            tensor.data.copy_(data)
        if tensor.is_leaf:
            tensor.grad = gradient
        if tensor.requires_grad != requires_grad and tensor.is_leaf:
            tensor.requires_grad_(requires_grad)

    return restore


def _same_numbers(tensor: torch.Tensor, copy: torch.Tensor) -> bool:
    now, then = (contents(t) if has_storage(tensor) else None for t in (tensor, copy))
    return now is None or then is None or torch.equal(now, then) or bool(then.isnan().any())
