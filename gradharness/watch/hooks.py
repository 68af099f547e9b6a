"""Puts a watcher on whatever torch.compile, torch.export.export and thunder.jit are given.

Each is patched only once the program imports it, since a program may set up its environment first.
"""

import functools
import inspect
import json
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

import wrapt

from gradharness.core import conventions
from gradharness.core.watch_log import Orders
from gradharness.watch import places

# Where each context was made. Lightning applies a model's to its steps, long after that.
_contexts: weakref.WeakKeyDictionary[Any, places.SourcePlace | None] = weakref.WeakKeyDictionary()
_exports: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


@functools.cache
def install() -> None:
    """The orders are read now, since the program may clear its environment."""
    if os.environ.get(conventions.WORKER_VARIABLE):
        return
    orders = Orders(**json.loads(os.environ[conventions.WATCH_VARIABLE]))
    for hook, module in (
        (_hook_compile, "torch._dynamo.eval_frame"),
        (_hook_export, "torch.export"),
        (_hook_thunder, "thunder"),
    ):
        wrapt.register_post_import_hook(functools.partial(hook, orders), module)


def _hook_compile(orders: Orders, frames: Any) -> None:
    """Private, in 2.6 and later: a copy of a compiled module never meets torch.compile."""
    apply = frames.OptimizeContext.__call__

    def applying(context: Any, fn: Any) -> Any:
        _stop_if_in_eager()
        if context not in _contexts:
            _contexts[context] = None if context.export else places.of_compile()
        place = _contexts[context]
        made = apply(context, fn)
        # For a module or a class, torch has come here with its call already.
        if place is None or _is_inside() or not inspect.isfunction(made):
            return made
        from gradharness.watch import compilers, watcher
        from gradharness.watch.eager.saved_call import Call
        from gradharness.worker.state import compiled

        _hook_graphs()
        original = compiled.original(made)
        found = watcher.of(orders, place, original, compilers.of_compile(context))
        return _watched(made, found, lambda *given: Call(original, *given), context)

    frames.OptimizeContext.__call__ = applying


@functools.cache
def _hook_graphs() -> None:
    """Private, in 2.6 and later: a backend that is wrapped is no longer the program's."""
    from torch._dynamo.output_graph import OutputGraph

    from gradharness.watch import calls
    from gradharness.watch.eager import cuda_graphs
    from gradharness.watch.graphs import Graph
    from gradharness.worker.runners.graphs import listen_for_breaks

    listen_for_breaks()
    compile_graph: Any = OutputGraph.call_user_compiler

    @functools.wraps(compile_graph)
    def compiling(output: Any, captured: Any, *inputs: Any) -> Any:
        # What is compiled ahead of time has to be the backend's own object; and a graph of
        # compiled autograd is a backward, which takes its inputs away as it runs.
        autograd = sys.modules.get("torch._dynamo.compiled_autograd")
        is_backward = getattr(autograd, "in_compiled_autograd_region", False)
        if output.export or getattr(output, "package", None) or is_backward:
            return compile_graph(output, captured, *inputs)
        is_cut = getattr(getattr(output, "compile_subgraph_reason", None), "graph_break", True)
        graph = Graph(captured, None if is_cut else output.root_tx.f_code)
        compiled = compile_graph(output, captured, *inputs)

        def running(*args: Any) -> Any:
            call = calls.thread.call
            outputs = call.run_graph(graph, compiled, args) if call else compiled(*args)
            cuda_graphs.keep_cotangents(outputs)
            return outputs

        return running

    OutputGraph.call_user_compiler = compiling  # type: ignore[assignment, method-assign]


@functools.cache
def _hook_backward() -> None:
    """Private, in 2.6 and later: no hook on a node hears of an error in it."""
    import torch

    from gradharness.watch import tape
    from gradharness.watch.unseen import skipped, without_dynamo

    run_backward: Any = torch.autograd._engine_run_backward  # type: ignore[attr-defined]
    close_all, raised = without_dynamo(tape.close_all), without_dynamo(tape.backward_raised)

    @skipped
    @functools.wraps(run_backward)
    def running(*args: Any, **kwargs: Any) -> Any:
        compiler = sys.modules.get("torch._dynamo.compiled_autograd")
        if getattr(compiler, "compiled_autograd_enabled", False):  # it would capture our hooks
            close_all("compiled autograd ran the backward")
        try:
            return run_backward(*args, **kwargs)
        except Exception as error:
            raised(error)
            raise

    torch.autograd._engine_run_backward = running  # type: ignore[attr-defined]


def _hook_export(orders: Orders, module: Any) -> None:
    export, to_module = module.export, module.ExportedProgram.module

    @functools.wraps(export)
    def exporting(*args: Any, **kwargs: Any) -> Any:
        _stop_if_in_eager()
        try:
            given = inspect.signature(export).bind(*args, **kwargs)
        except TypeError:  # export has its own error for that, and for the rest
            return export(*args, **kwargs)
        given.apply_defaults()
        place = None if _is_inside() else places.of_compile()
        if place is None or not isinstance(given.arguments["args"], tuple):
            return export(*args, **kwargs)
        from gradharness.watch import compilers, exports, watcher

        _hook_backward()
        name = watcher.name_of(given.arguments["mod"])
        found = watcher.Watcher(orders, place, name, compilers.of_export(given))
        followed = exports.WatchedExport(found, given)
        program = followed.run(lambda: export(*args, **kwargs), to_module)
        _exports[program] = followed
        return program

    @functools.wraps(to_module)
    def as_module(program: Any, *args: Any, **kwargs: Any) -> Any:
        made = to_module(program, *args, **kwargs)
        # On its class, which is its own, so that no copy or saved file has the watcher in it.
        if (followed := _exports.get(program)) and "__call__" in vars(cls := type(made)):

            def twin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
                return followed.eager_twin(args[0], args[1:], kwargs)

            cls.__call__ = _watched(cls.__call__, followed.watcher, twin)
        return made

    module.export, module.ExportedProgram.module = exporting, as_module


def _hook_thunder(orders: Orders, thunder: Any) -> None:
    jit = thunder.jit

    @functools.wraps(jit)
    def jitting(fn: Any, /, **keywords: Any) -> Any:
        _stop_if_in_eager()
        made = jit(fn, **keywords)
        if _is_inside() or (place := places.of_compile()) is None:
            return made
        from gradharness.watch import compilers, watcher
        from gradharness.watch.eager.saved_call import Call

        found = watcher.of(orders, place, fn, compilers.of_thunder(keywords))
        if inspect.isfunction(made):
            return _watched(made, found, lambda *given: Call(fn, *given))
        # Which is what a ThunderModule calls.
        made._forward_fn = _watched(made._forward_fn, found, lambda *given: Call(fn, *given))
        return made

    thunder.jit = jitting


def _watched(
    compiled: Callable[..., Any], found: Any, twin: Callable[..., Any], context: Any = None
) -> Callable[..., Any]:
    """`twin` makes the eager call of the arguments and the keywords."""
    from torch.compiler import is_compiling, is_dynamo_compiling

    from gradharness.watch import calls
    from gradharness.watch.eager import threads
    from gradharness.watch.unseen import skipped, without_dynamo

    @without_dynamo
    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if threads.here.is_ours:
            fn, args, kwargs = twin(args, kwargs)
            return fn(*args, **kwargs)
        if is_compiling():  # as when it is traced for an export
            return compiled(*args, **kwargs)
        return calls.make(found, functools.partial(compiled, *args, **kwargs), twin(args, kwargs))

    @skipped
    @functools.wraps(compiled)
    def watched(*args: Any, **kwargs: Any) -> Any:
        context  # noqa: B018 - `state.compiled` knows a compiled function by this in its closure
        if is_dynamo_compiling() or calls.thread.call:
            return compiled(*args, **kwargs)
        return call(args, kwargs)

    _hook_backward()
    if "_torchdynamo_wrapper_id" in vars(watched):  # by which torch knows that it may unwrap it
        vars(watched)["_torchdynamo_wrapper_id"] = id(watched)
    return watched


def _is_inside() -> bool:
    """Of a watched call. Until something is compiled, none of the rest is loaded."""
    calls = sys.modules.get("gradharness.watch.calls")
    return getattr(getattr(calls, "thread", None), "call", None) is not None


def _stop_if_in_eager() -> None:
    """A compile there would show in the program's caches."""
    threads: Any = sys.modules.get("gradharness.watch.eager.threads")
    if getattr(getattr(threads, "here", None), "is_ours", False):
        threads.stop(threads.COMPILES)
