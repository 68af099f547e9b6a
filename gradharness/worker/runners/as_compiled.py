"""torch.compile as the case itself calls it, with its own backend and options."""

import functools
from collections.abc import Callable
from typing import Any

import torch

# Private, in 2.6 and later: a backend that is wrapped is no longer the user's, so it is counted
# where dynamo calls it.
from torch._dynamo.output_graph import OutputGraph

from gradharness.core.options import Options
from gradharness.worker.runners import cudagraphs
from gradharness.worker.runners.base import Compiled, Counter, Runner, Subject
from gradharness.worker.runners.dynamo import (
    ANY_GRAPH_BREAK,
    BACKENDS,
    NOT_IMPLEMENTED,
    start_afresh,
)
from gradharness.worker.runners.graphs import Graphs
from gradharness.worker.runners.tuning import import_ahead, skip_bookkeeping
from gradharness.worker.setup import remarks
from gradharness.worker.state.compiled import compile_with, is_compiled


class AsCompiled(Runner):
    may_be_inductor = True

    def __init__(self, *variants: str) -> None:
        skip_bookkeeping()
        import_ahead("torch.distributed.tensor.experimental")
        self._graphs, self._compiles = Graphs(), Counter()
        compile_graph: Callable[..., Any] = OutputGraph.call_user_compiler

        @functools.wraps(compile_graph)
        def counting(output: Any, graph: torch.fx.GraphModule, *inputs: Any) -> Any:
            remarks.captured(graph)
            return self._graphs.wrap(self._compiles.wrap(compile_graph)(output, graph, *inputs))

        OutputGraph.call_user_compiler = counting  # type: ignore[assignment, method-assign]

    def keywords(self, options: Options) -> dict[str, Any]:
        return options.torch_compile

    def reset(self) -> None:
        start_afresh()

    def build(self, subject: Subject) -> Compiled:
        keywords = self.keywords(subject.options)
        reached = (value for _, value in subject.state.objects.values())
        as_it_is = not keywords and any(map(is_compiled, reached))
        self.refusals = (
            cudagraphs.OVERWRITTEN,
            *[NOT_IMPLEMENTED] * (not backend_of(subject.options, False) or as_it_is),
            *[ANY_GRAPH_BREAK] * bool(keywords.get("fullgraph") or as_it_is),
        )
        self._graphs = graphs = Graphs()
        call = subject.fn if as_it_is else compile_with(subject.fn, keywords)
        return Compiled(call, graphs.executions, compiles=self._compiles, graphs=graphs)


def backend_of(options: Options, has_compiled_parts: bool) -> str:
    """The runner that has the case's backend, or nothing for a backend of its own."""
    if has_compiled_parts and not options.torch_compile:
        return "aot_eager"  # its parts may each have another, and most stand on this one
    backend = options.torch_compile.get("backend") or "inductor"
    return BACKENDS.get(backend, "") if isinstance(backend, str) else ""
