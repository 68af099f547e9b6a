"""Watches Inductor's freezing, which leaves no mark on the results."""

from collections.abc import Callable
from typing import Any

import torch

# Private, in 2.6 and later: nothing public turns freezing on or says that it ran.
import torch._inductor.config
import torch._inductor.freezing
from torch.autograd.grad_mode import _enter_inference_mode, _exit_inference_mode

from gradharness.worker.runners.base import Backend, Counter, Freezing


class Freezer:
    """Turns freezing on for the process, and notes what became of each graph that is run."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._freezes = Counter()
        self._seen: set[Freezing] = set()
        torch._inductor.config.freezing = True
        freezing = vars(torch._inductor.freezing)
        freezing["freeze"] = self._freezes.wrap(freezing["freeze"])

    def backend(
        self, graph: torch.fx.GraphModule, inputs: list[Any], **options: Any
    ) -> Callable[..., Any]:
        weights = [*graph.parameters(), *(i for i in inputs if isinstance(i, torch.nn.Parameter))]
        freezable, before = bool(weights) and _is_all_without_grad(graph), self._freezes()
        compiled = self._backend(graph, inputs, **options)
        fate = Freezing.SKIPPED if freezable else Freezing.NOT_DUE
        if self._freezes() > before:
            fate = Freezing.DONE

        def noting(*args: Any) -> Any:
            self._seen.add(fate)
            return compiled(*args)

        return noting

    def take(self) -> Freezing:
        """The most telling fate among the graphs run since this was last asked."""
        seen, self._seen = self._seen, set()
        return next((fate for fate in Freezing if fate in seen), Freezing.NOT_DUE)


def _is_all_without_grad(graph: torch.fx.GraphModule) -> bool:
    modes = [torch.is_grad_enabled()]
    for node in graph.graph.nodes:
        if node.target is torch._C._set_grad_enabled:
            modes[-1] = bool(node.args[0])
        elif node.target is _enter_inference_mode:
            modes.append(not node.args[0])
        elif node.target is _exit_inference_mode:
            modes = modes[:-1] or modes
        elif node.op.startswith("call") and modes[-1]:
            return False
    return True
