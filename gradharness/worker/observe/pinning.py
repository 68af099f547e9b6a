"""Puts fixed patterns in place of the random operations, so that any two compilers agree on them.

Streams cannot be made to match, since a compiler may draw with other operators. So the functions
themselves are replaced before they are traced, by ones of plain arithmetic.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.nn import functional

_PERIOD, _STEP = 1009, 383
_attention = functional.scaled_dot_product_attention


def _uniform(shape: Any, dtype: Any = None, device: Any = None) -> torch.Tensor:
    """Multiples of 1/256 between 0 and 1, which every float type of 16 bits holds exactly."""
    count = 1
    for size in shape:
        count *= size
    # Not with %, which Thunder's tensors lack.
    ranks = (torch.arange(count, device=device) * _STEP).remainder(_PERIOD).remainder(255) + 1
    return (ranks.to(torch.float32) / 256).reshape(shape).to(dtype or torch.get_default_dtype())


def _dropout(
    input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> torch.Tensor:
    if not training or p == 0:
        return input
    kept = _uniform(input.shape, torch.float32, input.device) > p
    factor = kept.to(input.dtype) * (1 / (1 - p) if p < 1 else 0)
    return input.mul_(factor) if inplace else input * factor


def _attend(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    *more: Any,
    **options: Any,
) -> torch.Tensor:
    return _dropout(_attention(query, key, value, attn_mask, 0.0, *more, **options), dropout_p)


def _rand(*size: Any, dtype: Any = None, device: Any = None, **_: Any) -> torch.Tensor:
    return _uniform(size if size and isinstance(size[0], int) else size[0], dtype, device)


def _rand_like(
    input: torch.Tensor, *, dtype: Any = None, device: Any = None, **_: Any
) -> torch.Tensor:
    return _uniform(input.shape, dtype or input.dtype, device or input.device)


def _centred(uniform: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return lambda *args, **kwargs: (uniform(*args, **kwargs) - 0.5) * math.sqrt(12)


def _bernoulli(input: torch.Tensor, p: Any = None, **_: Any) -> torch.Tensor:
    return (_rand_like(input, dtype=torch.float32) < (input if p is None else p)).to(input.dtype)


_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d")
_PINS: list[tuple[object, str, Callable[..., torch.Tensor]]] = [
    *((functional, name, _dropout) for name in _DROPOUTS),
    (functional, "scaled_dot_product_attention", _attend),
    (torch, "dropout", lambda input, p, train: _dropout(input, p, train)),
    (torch, "rand", _rand),
    (torch, "randn", _centred(_rand)),
    (torch, "rand_like", _rand_like),
    (torch, "randn_like", _centred(_rand_like)),
    (torch, "bernoulli", _bernoulli),
]


@contextlib.contextmanager
def pinned(named: Iterable[tuple[dict[str, Any], str]]) -> Iterator[None]:
    """`named` are the globals that the case reads, which may hold a function that it imported."""
    by_id = {id(getattr(owner, name)): function for owner, name, function in _PINS}
    with contextlib.ExitStack() as patches:
        for namespace, name in named:
            if pin := by_id.get(id(namespace[name])):
                patches.callback(namespace.__setitem__, name, namespace[name])
                namespace[name] = pin
        for owner, name, function in _PINS:
            patches.enter_context(mock.patch.object(owner, name, function))
        yield
