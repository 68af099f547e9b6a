"""Counts the graphs that dynamo makes of a call, and notes where it breaks them."""

import functools
import os
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import torch

from gradharness.worker.state.calling import is_models

# The profiler's name for the time that is spent inside a graph.
IN_GRAPH = "gradharness.graph"
_LONGEST_REASON = 100

# By place, why dynamo has broken a graph there since the last build.
_breaks: dict[str, str] = {}


class Graphs:
    """One for each build. A process compiles for one build at a time."""

    def __init__(self) -> None:
        self.digests: list[str] = []
        self._executions = 0
        self._ran: set[object] = set()
        listen_for_breaks()
        take_breaks()

    def wrap(self, graph: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*args: Any, **kwargs: Any) -> Any:
            self._executions += 1
            self._ran.add(counted)
            if not torch.autograd.profiler._is_profiler_enabled:
                return graph(*args, **kwargs)
            with torch.autograd.profiler.record_function(IN_GRAPH):
                return graph(*args, **kwargs)

        return counted

    def executions(self) -> int:
        return self._executions

    def take(self) -> int:
        """How many different graphs have run since this was last asked."""
        ran, self._ran = self._ran, set()
        return len(ran)

    @property
    def breaks(self) -> tuple[str, ...]:
        return _listed()


def take_breaks() -> tuple[str, ...]:
    """Those since this was last asked."""
    listed = _listed()
    _breaks.clear()
    return listed


def _listed() -> tuple[str, ...]:
    return tuple(f"{place}: {reason}" for place, reason in _breaks.items())


@functools.cache
def listen_for_breaks() -> None:
    """Private, in 2.6 and later: `explain` compiles by itself, and the log gives only text."""
    from torch._dynamo import output_graph, symbolic_convert

    reasons: Any = output_graph.GraphCompileReason
    made = reasons.__post_init__

    def noting(self: Any) -> None:
        made(self)
        if self.graph_break:
            _note(self.user_stack, self.reason)

    reasons.__post_init__ = noting
    # A break in a loop makes no graph at all. It is only logged, in later versions by a method.
    translator = symbolic_convert.InstructionTranslatorBase
    owner: Any = translator if hasattr(translator, "log_graph_break") else symbolic_convert
    log = owner.log_graph_break

    def logging(*args: Any, **kwargs: Any) -> Any:
        stack = getattr(kwargs.get("exc"), "real_stack", None) or kwargs.get("user_stack")
        reason = kwargs.get("reason", "")
        _note(stack or torch._guards.TracingContext.extract_stack(), reason)
        return log(*args, **kwargs)

    owner.log_graph_break = logging


def _note(stack: Sequence[traceback.FrameSummary], reason: str) -> None:
    """Not one inside DDP or FSDP themselves, which is none of the model's doing."""
    if frame := next((each for each in reversed(stack) if is_models(each.filename)), None):
        # Newer versions open with a sentence about the break, and give its kind after a gap.
        paragraphs = [part.strip() for part in str(reason).split("\n\n") if part.strip()] or [""]
        kind = next((part for part in paragraphs if "Explanation:" in part), paragraphs[0])
        place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
        _breaks.setdefault(place, kind.partition("\n")[0][:_LONGEST_REASON])
