"""Dynamo makes a new optimizer on a GPU `capturable`, on purpose, as it traces the first step.

That keeps `step` on the GPU and rounds the bias correction otherwise. So eager is given the same
setting, and the two updates are compared as strictly as any others.
"""

from collections.abc import Container, Iterator
from typing import Any

import torch

from gradharness.worker.state.watched import WatchedState


def capturable(state: WatchedState) -> frozenset[str]:
    """The names of the parameter groups that have the setting now."""
    return frozenset(name for name, _, group in _groups(state) if group["capturable"])


def make_capturable(state: WatchedState, only: Container[str] | None = None) -> None:
    for name, optimizer, group in _groups(state):
        is_new = all(p.is_cuda and p not in optimizer.state for p in group["params"])
        if is_new and (only is None or name in only):
            group["capturable"] = True


def _groups(state: WatchedState) -> Iterator[tuple[str, torch.optim.Optimizer, dict[str, Any]]]:
    for place, value in state.objects.values():
        if issubclass(type(value), torch.optim.Optimizer):
            for index, group in enumerate(vars(value).get("param_groups", ())):
                if "capturable" in group:
                    yield f"{place.name}[{index}]", value, group
