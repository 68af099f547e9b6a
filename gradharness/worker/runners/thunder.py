"""Lightning Thunder, on its own and behind dynamo."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import torch
import torch._dynamo

from gradharness.core import patches
from gradharness.core.text import headline
from gradharness.worker.runners.base import Compiled, Refusal, Runner, Subject, Unavailable
from gradharness.worker.runners.dynamo import (
    GRAPH_BREAK,
    NOT_FROM_A_KERNEL,
    compile_options,
    start_afresh,
)
from gradharness.worker.runners.graphs import Graphs
from gradharness.worker.runners.tuning import set_up_inductor, skip_bookkeeping
from gradharness.worker.setup import remarks
from gradharness.worker.state.failure import describe

# What has the type of a refusal and is no decision: FX tripping over an object, and two places
# where Thunder gives that type to whatever it caught.
_FAILURES = (
    "argument of type",
    "Exception occured unpacking object",
    r".*manual registration: (Type|Attribute|Assertion|Index|Key)Error\(",
)


def _placeholder(name: str) -> Callable[..., None]:
    def method(*args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"torch has no Tensor.{name}")

    method.__name__ = name  # Thunder checks it
    return method


def _apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
    return super(torch.autograd.Function, cls).apply(*args, **kwargs)


@functools.cache
def _import_thunder() -> tuple[ModuleType, tuple[str, ...]]:
    if importlib.util.find_spec("thunder") is None:
        if sys.version_info >= (3, 14):
            raise Unavailable("Thunder is not installed, and 0.2.6 needs a Python before 3.14")
        raise Unavailable("Thunder is not installed; it is the `thunder` extra, lightning-thunder")
    missing = [name for name in patches.NAMED_TENSOR_METHODS if not hasattr(torch.Tensor, name)]
    shims = (patches.NAMED_TENSORS.name,) * bool(missing)
    for name in missing:
        setattr(torch.Tensor, name, _placeholder(name))
    if not hasattr(torch.autograd.Function.apply, "__func__"):
        # It stays, since Thunder knows a custom Function by a call of this very function.
        torch.autograd.Function.apply = classmethod(_apply)  # type: ignore[assignment, method-assign]
        shims += (patches.PYTHON_APPLY.name,)
    try:
        thunder = importlib.import_module("thunder")
        importlib.import_module("thunder.dynamo")
    except Exception as error:
        cause = headline(describe(error))
        raise Unavailable(
            f"Thunder cannot be imported with torch {torch.__version__}: {cause}"
        ) from error
    finally:
        for name in missing:
            delattr(torch.Tensor, name)
    return thunder, shims


class Thunder(Runner):
    same_random = False
    refusals: tuple[Refusal, ...] = (
        Refusal(f"^NotImplementedError: {NOT_FROM_A_KERNEL}(?!{'|'.join(_FAILURES)})"),
        Refusal(r"Mode arguments other than constant are not supported"),
        Refusal(r"Default (dtype|device) is changed during|Deprecated size_average=.* is not supp"),
        # How its proxies say that they lack a tensor method.
        Refusal(r"^AttributeError: Unknown attribute \w+"),
        Refusal(r"is not registered\. Register its `custom_op`"),
    )

    def __init__(self) -> None:
        self.thunder, self.shims = _import_thunder()

    def versions(self) -> dict[str, str]:
        return {"thunder": self.thunder.__version__}

    def build(self, subject: Subject) -> Compiled:
        jitted = self.thunder.jit(subject.fn, **subject.options.thunder_jit)
        stats = self.thunder.compile_stats(jitted)
        # A call is either served from the cache or adds to it; a failed compile does neither.
        return Compiled(
            jitted,
            lambda: stats.cache_hits + len(stats.interpreter_cache),
            compiles=lambda: stats.cache_misses,
            executors=lambda: self._executors([jitted]),
            graph=lambda: stats.last_traces[0] if stats.last_traces else "",
        )

    def _executors(self, functions: Iterable[Any]) -> frozenset[str]:
        """Each takes what it can, if it is installed, and torch's own operators get the rest."""
        found = (self.thunder.compile_stats(function) for function in functions)
        traces = (t for stats in found for t in (stats.last_traces, stats.last_backward_traces))
        symbols = (bound.sym for stages in traces if stages for bound in stages[-1].bound_symbols)
        return frozenset(str(symbol.executor.name) for symbol in symbols if symbol.executor)


class ThunderFX(Thunder):
    def __init__(self, *variants: str) -> None:
        super().__init__()
        self.options = compile_options(variants)
        self.refusals += (GRAPH_BREAK,) * ("fullgraph" in variants)
        start_afresh()
        set_up_inductor()  # for Thunder's fallback
        skip_bookkeeping()
        # Thunder's splitter cannot work on the lazy graph modules that newer dynamos hand over.
        if getattr(torch._dynamo.config, "use_lazy_graph_module", False) and self.shims:
            torch._dynamo.config.use_lazy_graph_module = False
            self.shims += (patches.EAGER_GRAPH_MODULES.name,)

    def reset(self) -> None:
        start_afresh()

    def build(self, subject: Subject) -> Compiled:
        compiler, graphs = self.thunder.dynamo.ThunderCompiler(), Graphs()

        def counting(graph: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
            remarks.captured(graph)
            compiled: Callable[..., Any] = compiler(graph, inputs)
            # A graph that went to the Inductor fallback whole says nothing about Thunder.
            used_thunder = compiler.subgraph_infos[-1].thunder_compiled_fns
            return graphs.wrap(compiled) if used_thunder else compiled

        def parts() -> list[Any]:
            return [
                p for graph in compiler.subgraph_infos for p in graph.thunder_compiled_fns or ()
            ]

        def compiles() -> int:
            return len(compiler.subgraph_infos) + sum(map(self.thunder.cache_misses, parts()))

        counting.__name__ = "thunder"  # dynamo's errors quote it
        call = torch.compile(subject.fn, backend=counting, **self.options)
        return Compiled(
            call,
            graphs.executions,
            compiles=compiles,
            executors=lambda: self._executors(parts()),
            graphs=graphs,
        )
