"""CUDA graphs, as `inductor+cudagraphs` or a case's own `mode="reduce-overhead"` turns them on."""

import functools
from dataclasses import replace
from typing import Any

import torch

# Private, in 2.6 and later: a backend that is wrapped takes no `mode`, and nothing public says
# that Inductor gave up on recording a graph, or that it replayed one.
import torch._inductor.config
from torch._dynamo.utils import counters

from gradharness.worker.runners.base import Compiled, Counter, Refusal

# The first call of a graph runs without it, and the second records it.
WARM_UP_CALLS = 2
# A documented limit: whoever keeps an output past the next call must clone it.
OVERWRITTEN = Refusal(
    "output of CUDAGraphs that has been overwritten", ("call", "backward"), ends_case=True
)
# How often a graph has been warmed up or recorded, and how often replayed, since `count_runs`.
preparations, replays = Counter(), Counter()


def replayed(compiled: Compiled) -> Compiled:
    """A call counts as compiled only if it replays a graph, and Inductor has skipped none."""
    torch._inductor.config.triton.cudagraphs = True
    skips = counters["inductor"]["cudagraph_skips"]

    def call(*args: Any, **kwargs: Any) -> Any:
        # The last call's outputs have been copied, so their memory may be used again.
        torch.compiler.cudagraph_mark_step_begin()
        return compiled.call(*args, **kwargs)

    def executions() -> int:
        return replays() if counters["inductor"]["cudagraph_skips"] == skips else 0

    return replace(compiled, call=call, executions=executions)


@functools.cache
def count_runs() -> None:
    from torch._inductor.cudagraph_trees import CUDAGraphTreeManager as Manager

    for name in ("run_eager", "record_function"):
        setattr(Manager, name, preparations.wrap(getattr(Manager, name)))
    Manager.execute_node = replays.wrap(Manager.execute_node)  # type: ignore[method-assign]
