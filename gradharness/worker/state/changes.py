"""What a call did to the watched state, other than to the numbers in its tensors."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from gradharness.worker.state.backward import reaches
from gradharness.worker.state.snapshot import version_of
from gradharness.worker.state.walk import Place
from gradharness.worker.state.watched import WatchedState

# What a value that is gone is recorded as.
ABSENT = "no longer there"
_LARGEST_ARRAY = 1 << 20


class Before:
    """Made just before a call."""

    def __init__(self, state: WatchedState, earlier: Iterable[torch.Tensor] = ()) -> None:
        """`earlier` has the tensors of the call before, whose graphs its backward has freed."""
        self._tensors = state.tensors
        self._versions = {place: version_of(tensor) for place, tensor in state.tensors.items()}
        self._values = {place: _mark(value) for place, value in state.values.items()}
        self._nodes = {_node(tensor) for tensor in earlier} - {None}
        self.lazy = frozenset(
            place.name for place, t in state.tensors.items() if torch.nn.parameter.is_lazy(t)
        )

    def bumped(self, after: WatchedState) -> frozenset[str]:
        """Only whether a version counter rose can be compared, and not by how much.

        It is that of the tensor from before the call, which a graph or an optimizer may still hold.
        """
        return frozenset(
            place.name
            for place, tensor in self._tensors.items()
            if place in after.tensors and version_of(tensor) > self._versions[place]
        )

    def rebound(self, after: WatchedState) -> frozenset[str]:
        return frozenset(p.name for p, t in after.tensors.items() if self._tensors.get(p) is not t)

    def tracked(self, after: WatchedState, written: frozenset[str]) -> tuple[str, ...]:
        """The tensors that the call made or changed on the tape, as an auxiliary loss is.

        Not one that also hangs on an earlier call's graph.
        """
        fresh = ((p.name, t) for p, t in after.tensors.items() if p.name in written and _node(t))
        return tuple(name for name, tensor in fresh if not reaches(tensor, self._nodes))

    def values(self, after: WatchedState) -> Iterator[tuple[Place, Any]]:
        """The numbers, strings and items of containers that are new, other or gone."""
        missing = object()
        for place in after.values | self._values:
            now = after.values.get(place, ABSENT)
            if self._values.get(place, missing) != _mark(now) and not after.is_private(place):
                yield place, now


def _node(tensor: torch.Tensor) -> Any:
    # Reading it raises for a view that was made with grad off, and whose base has changed since.
    with contextlib.suppress(RuntimeError, ValueError):
        return tensor.grad_fn
    return None


def _mark(value: Any) -> object:
    """Equal for a value that has not changed, even if it is NaN or was changed in place."""
    if isinstance(value, set | frozenset):
        return frozenset(value)
    if type(value).__module__ == "numpy":
        return (
            value.tobytes()
            if getattr(value, "nbytes", _LARGEST_ARRAY) < _LARGEST_ARRAY
            else id(value)
        )
    return type(value), "nan" if value != value else value
