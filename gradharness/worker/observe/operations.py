"""Counts the operations that a call runs outside compiled graphs.

By the profiler, since under a dispatch mode dynamo would compile nothing.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from gradharness.worker.observe.side import Observation
from gradharness.worker.runners.graphs import IN_GRAPH

# Dynamo's guards, and its code before a graph, make tensors of floats and arrays. Eager does not.
_NOT_THE_PROGRAM = (IN_GRAPH, "TorchDynamo Cache Lookup", "Pregraph bytecode")


@contextlib.contextmanager
def counted(seen: Observation) -> Iterator[None]:
    with torch.autograd.profiler.profile() as profiler:
        yield
    seen.operations = sum(map(_is_outside, profiler.function_events))


def _is_outside(event: Any) -> bool:
    """An operator that the program called, and not one that another operator or a graph did."""
    if not event.name.startswith("aten::"):
        return False
    while event := event.cpu_parent:
        if event.name in _NOT_THE_PROGRAM or event.name.startswith("aten::"):
            return False
    return True
