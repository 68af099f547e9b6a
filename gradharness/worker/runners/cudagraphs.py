"""`inductor+cudagraphs`: what `mode="reduce-overhead"` turns on."""

from dataclasses import replace
from typing import Any

import torch

# Private, in 2.6 and later: a backend that is wrapped takes no `mode`, and nothing public says
# that Inductor gave up on recording a graph.
import torch._inductor.config
from torch._dynamo.utils import counters

from gradharness.worker.runners.base import Compiled


def recorded(compiled: Compiled) -> Compiled:
    """A call counts as compiled only while Inductor has skipped CUDA graphs for none of it."""
    torch._inductor.config.triton.cudagraphs = True
    skips = counters["inductor"]["cudagraph_skips"]

    def call(*args: Any, **kwargs: Any) -> Any:
        # The last call's outputs have been copied, so their memory may be used again.
        torch.compiler.cudagraph_mark_step_begin()
        return compiled.call(*args, **kwargs)

    def executions() -> int:
        return compiled.executions() if counters["inductor"]["cudagraph_skips"] == skips else 0

    return replace(compiled, call=call, executions=executions)
