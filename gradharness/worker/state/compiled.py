"""Takes apart what torch.compile has made.

The names are private, in 2.6 and later: nothing public says what was compiled, or how.
"""

import inspect
import sys
import types
from typing import Any

import torch

ORIGINAL = "_torchdynamo_orig_callable"


def is_compiled(value: object) -> bool:
    return context_of(value) is not None


def context_of(value: Any) -> Any:
    """Dynamo's context behind a compiled function or module, which holds its options; or None."""
    if isinstance(value, torch.nn.Module):
        context = vars(value).get("dynamo_ctx")
        return context if is_context(context) else context_of(value._compiled_call_impl)
    if not isinstance(value, types.FunctionType) or ORIGINAL not in vars(value):
        return None
    # A decorator copies the marks of the function below it, but does not close over its context.
    cells = (cell for cell in value.__closure__ or () if cell != types.CellType())
    return next((cell.cell_contents for cell in cells if is_context(cell.cell_contents)), None)


def is_context(value: object) -> bool:
    frames = sys.modules.get("torch._dynamo.eval_frame")
    return frames is not None and isinstance(value, frames.OptimizeContext)


def original(value: Any) -> Any:
    """What was compiled. A module that was compiled in place is its own original."""
    if isinstance(value, torch.nn.Module):
        return value._modules["_orig_mod"] if "dynamo_ctx" in vars(value) else value
    return plain(vars(value)[ORIGINAL])


def plain(fn: Any) -> Any:
    """Without what torch puts around a function or module so that dynamo starts on it."""
    while getattr(fn, "__globals__", {}).get("__name__") == "torch._dynamo.external_utils":
        if not hasattr(fn, "__wrapped__"):
            break
        fn = fn.__wrapped__
    owner = getattr(fn, "__self__", None)
    if inspect.ismethod(fn) and isinstance(owner, torch.nn.Module):
        return owner if fn.__func__ in (type(owner).__call__, type(owner)._call_impl) else fn
    return fn


def keywords_of(context: Any) -> dict[str, Any]:
    """Keywords for torch.compile that give the same compile. A mode is given as its options."""
    backend, limit = context.callback, None
    while inner := getattr(backend, "_torchdynamo_orig_backend", getattr(backend, ORIGINAL, None)):
        backend, limit = inner, getattr(backend, "_recompile_limit", limit)
    keywords: dict[str, Any]
    if isinstance(backend, torch._TorchCompileInductorWrapper):
        keywords = {"backend": "inductor", "options": dict(backend.config) or None}
    elif isinstance(backend, torch._TorchCompileWrapper):
        # A name that the program has registered means nothing in a worker.
        fn, name = backend.compiler_fn, backend.compiler_name
        is_torchs = inspect.isfunction(fn) and fn.__module__.startswith("torch._dynamo.backends.")
        is_named = is_torchs and torch._dynamo.backends.registry._COMPILER_FNS.get(name) is fn
        keywords = {"backend": name if is_named else fn}
        keywords |= backend.kwargs
    else:
        keywords = {"backend": backend}
    # torch.compile takes these two out of the options, and keeps them elsewhere.
    hooks = getattr(context.callback, "hooks", None)
    taken = {
        "guard_filter_fn": getattr(hooks, "guard_filter_fn", None),
        "use_aoti": getattr(backend, "compiler_name", "") == "aotinductor",
    }
    if options := (keywords.get("options") or {}) | {k: v for k, v in taken.items() if v}:
        keywords["options"] = options
    keywords["recompile_limit"] = limit
    keywords["isolate_recompiles"] = getattr(context, "_isolate_recompiles_id", -1) >= 0 or None
    keywords["shapes_spec"] = getattr(context, "_shapes_spec", None)
    keywords["dynamic_shapes"] = getattr(context, "_dynamic_shapes", None)
    keywords["fullgraph"] = _is_whole(context) or None
    keywords["dynamic"] = getattr(context, "_dynamic", None)
    return {key: value for key, value in keywords.items() if value is not None}


def compile_with(fn: Any, keywords: dict[str, Any]) -> Any:
    """On a copy of the options, which torch.compile empties of what is dynamo's."""
    keywords = keywords | {"options": dict(keywords.get("options") or {}) or None}
    return torch.compile(fn, **keywords)


def _is_whole(context: Any) -> bool:
    """Before the context had a flag, only the kind of its frame converter said so."""
    converter = getattr(context.callback, ORIGINAL, None)
    return bool(getattr(context, "fullgraph", type(converter).__name__ == "ConvertFrameAssert"))
