"""Puts a watcher on whatever torch.compile, torch.export.export and thunder.jit are given.

Each is patched only once the program imports it, since a program may set up its environment first.
"""

import functools
import inspect
import os
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import wrapt

from gradharness.core import conventions
from gradharness.watch import places

if TYPE_CHECKING:
    from gradharness.watch.watcher import Watcher


class _Thread(threading.local):
    # Whether it is inside something that is watched, whose check covers all that it calls.
    is_inside = False


_thread = _Thread()
# Where each context was made. Lightning applies a model's to its steps, long after that.
_contexts: weakref.WeakKeyDictionary[Any, places.Place | None] = weakref.WeakKeyDictionary()
_exported: "weakref.WeakKeyDictionary[Any, Watcher]" = weakref.WeakKeyDictionary()


@functools.cache
def install() -> None:
    if not os.environ.get(conventions.WORKER_VARIABLE):
        places.environ_at_start.update(os.environ)
        wrapt.register_post_import_hook(_hook_compile, "torch._dynamo.eval_frame")
        wrapt.register_post_import_hook(_hook_export, "torch.export")
        wrapt.register_post_import_hook(_hook_thunder, "thunder")


def _hook_compile(frames: Any) -> None:
    """Private, in 2.6 and later: a copy of a compiled module never meets torch.compile."""
    apply = frames.OptimizeContext.__call__

    def applying(context: Any, fn: Any) -> Any:
        made = apply(context, fn)
        if context not in _contexts:
            _contexts[context] = (
                None if context.export or _thread.is_inside else places.of_compile()
            )
        # For a module or a class, torch has come here with its call already.
        if (place := _contexts[context]) is None or not inspect.isfunction(made):
            return made
        from gradharness.watch import watcher

        return _watched(made, watcher.of_compile(place, made, context), context)

    frames.OptimizeContext.__call__ = applying


def _hook_export(module: Any) -> None:
    export, to_module = module.export, module.ExportedProgram.module

    @functools.wraps(export)
    def exporting(*args: Any, **kwargs: Any) -> Any:
        if _thread.is_inside or (place := places.of_compile()) is None:
            return export(*args, **kwargs)
        from gradharness.watch import watcher

        given = inspect.signature(export).bind(*args, **kwargs)
        given.apply_defaults()
        found, inputs, keywords = watcher.of_export(place, given)
        if not isinstance(inputs, tuple):  # export has its own error for that
            return export(*args, **kwargs)
        program = _watched(lambda *_, **__: export(*args, **kwargs), found)(*inputs, **keywords)
        found.follows_model = False
        _exported[program] = found
        return program

    @functools.wraps(to_module)
    def as_module(program: Any, *args: Any, **kwargs: Any) -> Any:
        made = to_module(program, *args, **kwargs)
        # On its class, which is its own, so that no copy or saved file has the watcher in it.
        if (found := _exported.get(program)) and "__call__" in vars(cls := type(made)):
            cls.__call__ = _watched(cls.__call__, found, skipped=1)
        return made

    module.export, module.ExportedProgram.module = exporting, as_module


def _hook_thunder(thunder: Any) -> None:
    jit = thunder.jit

    @functools.wraps(jit)
    def jitting(fn: Any, /, **keywords: Any) -> Any:
        made = jit(fn, **keywords)
        if _thread.is_inside or (place := places.of_compile()) is None:
            return made
        from gradharness.watch import watcher

        found = watcher.of_thunder(place, fn, keywords)
        if inspect.isfunction(made):
            return _watched(made, found)
        made._forward_fn = _watched(made._forward_fn, found)  # what a ThunderModule calls
        return made

    thunder.jit = jitting


def _watched(
    compiled: Callable[..., Any], watcher: "Watcher", context: Any = None, skipped: int = 0
) -> Callable[..., Any]:
    """`skipped` is how many of the first arguments are no inputs."""
    from torch._C._dynamo.eval_frame import set_eval_frame
    from torch._dynamo.eval_frame import skip_code
    from torch.compiler import is_dynamo_compiling

    @functools.wraps(compiled)
    def watched(*args: Any, **kwargs: Any) -> Any:
        context  # noqa: B018 - `state.compiled` knows a compiled function by this in its closure
        if is_dynamo_compiling() or _thread.is_inside:
            return compiled(*args, **kwargs)
        _thread.is_inside = True
        try:
            # Or else dynamo, if it is on, would compile the watcher.
            callback = set_eval_frame(None)
            try:
                watcher.note(args[skipped:], kwargs)
            finally:
                set_eval_frame(callback)
            return compiled(*args, **kwargs)
        finally:
            _thread.is_inside = False

    skip_code(watched.__code__)  # type: ignore[attr-defined]
    if "_torchdynamo_wrapper_id" in vars(watched):  # by which torch knows that it may unwrap it
        vars(watched)["_torchdynamo_wrapper_id"] = id(watched)
    return watched
