"""The backward pass that follows a call, with the same weights on both sides."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable
from typing import Any

import torch

from gradharness.worker.snapshot import dense
from gradharness.worker.walk import Place


def cotangent_seed(output: str) -> int:
    """By name, so that an output keeps its weights whichever others are tracked."""
    return zlib.crc32(output.encode(errors="backslashreplace"))


def backward(outputs: Iterable[tuple[Place, Any]], ignores: Callable[[str], bool]) -> None:
    losses = []
    for place, value in outputs:
        if not isinstance(value, torch.Tensor) or not value.requires_grad:
            continue
        if ignores(place.name):
            continue
        value = dense(value)
        value = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
        # Positive, so that no two outputs cancel; unequal, so that a sum that is constant (a
        # softmax) or a gradient sent to the wrong element still shows.
        generator = torch.Generator().manual_seed(cotangent_seed(place.name))
        weights = torch.rand(value.shape, generator=generator, dtype=torch.float32) + 0.5
        losses.append((value * weights.to(value.device, value.dtype)).sum())
    if losses:
        torch.autograd.backward(losses)
