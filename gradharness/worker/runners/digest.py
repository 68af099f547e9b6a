"""Equal digests for the graphs that a backend cannot tell apart, but by their names."""

import hashlib
from collections.abc import Iterator, Sequence

import torch

from gradharness.worker.state import modes
from gradharness.worker.state.failure import steady
from gradharness.worker.state.snapshot import has_storage


def of_graph(graph: torch.fx.GraphModule, inputs: Sequence[object]) -> str:
    """Nothing if it calls the case's own code, or has an input that cannot be described."""
    text = repr([list(_nodes(graph)), list(_inputs(inputs)), modes.modes()])
    if "gradharness_case_" in text or _OPAQUE in text:
        return ""
    return hashlib.sha256(steady(text).encode()).hexdigest()[:12]


_OPAQUE = "<opaque>"


def _nodes(module: torch.fx.GraphModule) -> Iterator[object]:
    numbers = {node: number for number, node in enumerate(module.graph.nodes)}
    for node in numbers:
        target = node.target
        if node.op in ("get_attr", "call_module"):
            part = getattr(module, str(target), None)
            target = list(_nodes(part)) if isinstance(part, torch.fx.GraphModule) else _OPAQUE
        elif node.op == "placeholder":
            target = ""
        arguments = torch.fx.map_arg((node.args, node.kwargs), lambda used: f"%{numbers[used]}")
        yield node.op, getattr(target, "__module__", ""), target, arguments


def _inputs(inputs: Sequence[object]) -> Iterator[object]:
    storages: dict[int, int] = {}
    for value in inputs:
        if not isinstance(value, torch.Tensor):
            yield type(value), str(value)
        elif not has_storage(value):
            yield _OPAQUE
        else:
            storage = storages.setdefault(value.untyped_storage()._cdata, len(storages))
            yield type(value), value.dtype, value.shape, value.stride(), value.storage_offset()
            # Not `is_leaf`, which raises for a view that was made without grad and then updated.
            yield storage, value.requires_grad, value.is_inference(), value._is_view()
