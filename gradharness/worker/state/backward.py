"""The backward pass that follows a call, with the same weights on both sides."""

import contextlib
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from gradharness.worker.state.snapshot import Snapshot, dense, snapshot
from gradharness.worker.state.spill import Spill
from gradharness.worker.state.walk import Place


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


@contextlib.contextmanager
def gradients_taken(
    tensors: dict[Place, torch.Tensor], spill: Spill, taken: dict[str, Snapshot]
) -> Iterator[None]:
    """Moves each large gradient into `taken` as it arrives, so that they are never all held."""
    places: dict[torch.Tensor, list[Place]] = {}
    for place, tensor in tensors.items():
        plain = type(tensor) is torch.nn.Parameter and tensor.layout is torch.strided
        if plain and tensor.requires_grad and not tensor.is_nested and spill.takes(tensor):
            places.setdefault(tensor, []).append(place)

    def take(tensor: torch.Tensor) -> None:
        if tensor.grad is None:
            return
        gradient, tensor.grad = dense(tensor.grad), None
        # A reentrant checkpoint delivers one gradient in several parts.
        if (earlier := taken.get(places[tensor][0].name)) and earlier.data is not None:
            gradient = gradient + earlier.data.to(gradient.device)
        taken.update({place.name: snapshot(place, gradient, spill) for place in places[tensor]})

    with contextlib.ExitStack() as hooks:
        for tensor in places:
            hooks.enter_context(tensor.register_post_accumulate_grad_hook(take))
        yield
