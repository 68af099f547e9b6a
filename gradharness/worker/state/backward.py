"""The backward pass that follows a call, with the same cotangents on both sides."""

import contextlib
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from gradharness.worker.state.snapshot import Snapshot, dense, snapshot
from gradharness.worker.state.spill import Spill
from gradharness.worker.state.walk import Place

Roots = list[tuple[torch.Tensor, torch.Tensor]]


def cotangent_seed(output: str) -> int:
    """By name, so that an output keeps its cotangent whichever others are tracked."""
    return zlib.crc32(output.encode(errors="backslashreplace"))


def cotangent(out: torch.Tensor, seed: int, strided: bool) -> torch.Tensor:
    """`conventions.COTANGENT` spells the same for a repro.

    Far from 0 and unequal, so that a constant sum (a softmax) or a gradient sent to the wrong
    element still shows; and of both signs in turn, so that a lost sign does.
    """
    generator = torch.Generator().manual_seed(seed)
    weights = torch.rand(out.numel(), generator=generator, dtype=torch.float32, device="cpu") + 0.5
    weights[::2].neg_()
    weights = weights.view(out.shape).to(out.device, out.dtype)
    if not strided:
        return weights
    return weights.mT.contiguous().mT if out.ndim > 1 else torch.stack([weights] * 2, -1)[..., 0]


def roots(tensors: Iterable[tuple[Place, Any]], strided: bool) -> Roots:
    """Each that requires grad, with its cotangent."""
    found = []
    for place, value in tensors:
        if isinstance(value, torch.Tensor) and value.requires_grad:
            # A view that was made with grad off may be used in a loss, but not be one.
            value = dense(value) if value.grad_fn else dense(value).clone()
            value = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
            weights = cotangent(value, cotangent_seed(place.name), strided)
            # A loss gives a wrapper subclass a cotangent of its own type, which compilers count on.
            if hasattr(value, "__tensor_flatten__"):
                weights = torch.ones_like(value) * weights
            found.append((value, weights))
    return found


def backward(starts: Roots) -> None:
    if starts:
        torch.autograd.backward([out for out, _ in starts], [weights for _, weights in starts])


def reaches(tensor: torch.Tensor, nodes: set[Any]) -> bool:
    """Whether a backward from it would pass through any of these nodes."""
    waiting, seen = [tensor.grad_fn] * bool(nodes), set()
    while waiting:
        if (node := waiting.pop()) in nodes:
            return True
        if node is not None and node not in seen:
            seen.add(node)
            waiting += (parent for parent, _ in node.next_functions)
    return False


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
        if tensor.grad is None or tensor.grad.is_sparse:
            return
        gradient, tensor.grad = tensor.grad, None
        # A reentrant checkpoint delivers one gradient in several parts.
        if (earlier := taken.get(places[tensor][0].name)) and earlier.data is not None:
            gradient = gradient + earlier.data.to(gradient.device)
        taken.update({place.name: snapshot(place, gradient, spill) for place in places[tensor]})

    with contextlib.ExitStack() as hooks:
        for tensor in places:
            hooks.enter_context(tensor.register_post_accumulate_grad_hook(take))
        yield
