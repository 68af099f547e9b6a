"""`inductor+cudagraphs`: what `mode="reduce-overhead"` turns on."""

import functools
from dataclasses import replace
from typing import Any

import torch

# Private, in 2.6 and later: a backend that is wrapped takes no `mode`, and nothing public says
# that Inductor gave up on recording a graph, or that it replayed one.
import torch._inductor.config
from torch._dynamo.utils import counters

from gradharness.worker.runners.base import Compiled, Counter, Refusal, Subject
from gradharness.worker.state.watched import WatchedState

# The first call of a graph runs without it, and the second records it.
WARM_UP_CALLS = 2
# A documented limit: whoever keeps an output past the next call must clone it.
OVERWRITTEN = Refusal(
    "output of CUDAGraphs that has been overwritten", ("call", "backward"), ends_case=True
)


def replayed(compiled: Compiled, subject: Subject) -> Compiled:
    """A call counts as compiled only if it replays a graph, and Inductor has skipped none."""
    torch._inductor.config.triton.cudagraphs = True
    skips, replays = counters["inductor"]["cudagraph_skips"], _replays()

    def call(*args: Any, **kwargs: Any) -> Any:
        # The last call's outputs have been copied, so their memory may be used again.
        torch.compiler.cudagraph_mark_step_begin()
        output = compiled.call(*args, **kwargs)
        for tensor in WatchedState.of(subject.fn).tensors.values():
            if type(tensor) is torch.Tensor and tensor.layout is torch.strided:
                tensor.data_ptr()  # raises for an earlier output that the case has kept
        return output

    def executions() -> int:
        return replays() if counters["inductor"]["cudagraph_skips"] == skips else 0

    return replace(compiled, call=call, executions=executions)


@functools.cache
def _replays() -> Counter:
    from torch._inductor.cudagraph_trees import CUDAGraphTreeManager as Manager

    counter = Counter()
    Manager.execute_node = counter.wrap(Manager.execute_node)  # type: ignore[method-assign]
    return counter
