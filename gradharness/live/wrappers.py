"""Pickles what torch.compile, DDP and FSDP have wrapped, so that a worker wraps it again."""

import functools
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import torch
from torch import distributed as dist
from torch.nn.parallel import DistributedDataParallel

from gradharness.core.errors import InputError
from gradharness.worker.setup import distributed
from gradharness.worker.state import compiled
from gradharness.worker.state.watched import WatchedState

Reduced = tuple[Any, ...]
_DDP_KEYWORDS = ("find_unused_parameters", "static_graph", "gradient_as_bucket_view")
_HOOKS = (
    "_forward_pre_hooks",
    "_forward_hooks",
    "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks",
)


def reduce(value: Any) -> Reduced | None:
    """As `__reduce__` would give, or None for what is no wrapper."""
    if compiled.is_context(value):
        return _compiler, (compiled.keywords_of(value),)
    if (context := compiled.context_of(value)) and (inner := compiled.original(value)) is not value:
        return _compiled, (inner, compiled.keywords_of(context))
    if isinstance(value, DistributedDataParallel):
        keywords = {name: getattr(value, name) for name in _DDP_KEYWORDS}
        return functools.partial(distributed.replicated, **keywords), (value.module,)
    if dist.is_available() and isinstance(value, dist.ProcessGroup):
        return distributed.group, ()
    if distributed.is_sharded(value):
        # Private, in 2.6 and later: FSDP has no way to take itself off a module.
        kept = {k: v for k, v in vars(value).items() if not k.startswith("__composable_api")}
        kept |= {name: _own_hooks(kept[name]) for name in _HOOKS}
        return object.__new__, (type(value).__bases__[-1],), kept
    if is_shard(value):
        if value.device_mesh.size() > 1:
            raise InputError(
                f"its tensors are spread over {value.device_mesh.size()} ranks, and a worker is one"
            )
        with torch.no_grad():
            whole = value.to_local().detach()
        if isinstance(value, torch.nn.Parameter):
            return torch.nn.Parameter, (whole, value.requires_grad)
    return None


def is_shard(value: object) -> bool:
    return isinstance(value, torch.Tensor) and hasattr(value, "device_mesh")


def compiled_in_place(state: WatchedState, but: object) -> Iterator[tuple[object, str, Any]]:
    """What `Module.compile` has left, and pickling drops without a word."""
    for module in state.modules.values():
        if module is not but and (call := module._compiled_call_impl) is not None:
            yield (
                module,
                "_compiled_call_impl",
                _CompiledCall(module, compiled.keywords_of(compiled.context_of(call))),
            )


def sharded(state: WatchedState) -> list[tuple[torch.nn.Module, dict[str, Any]]]:
    """The modules to give to FSDP, inner ones first, each with its keywords."""
    found: list[Any] = list(filter(distributed.is_sharded, state.modules.values()))
    found.sort(key=lambda module: len(list(module.modules())))
    return [(module, {"mp_policy": module._get_fsdp_state()._mp_policy}) for module in found]


def left_out(state: WatchedState) -> Iterator[str]:
    if distributed.is_in_use() and (ranks := dist.get_world_size()) > 1:
        yield f"it ran as one rank and not {ranks}, so nothing was exchanged between ranks"
    if any(getattr(module, "_comm_hooks", None) for module in state.modules.values()):
        yield "DDP's communication hook is not in the check"


class _CompiledCall:
    def __init__(self, module: torch.nn.Module, keywords: dict[str, Any]) -> None:
        self._arguments = module, keywords

    def __reduce__(self) -> Reduced:
        return _compiled_call, self._arguments


def _own_hooks(hooks: dict[int, Any]) -> dict[int, Any]:
    def is_fsdps(hook: Any) -> bool:
        hook = getattr(hook, "hook", getattr(hook, "func", hook))
        return str(getattr(hook, "__module__", "")).startswith("torch.distributed.")

    return OrderedDict((key, hook) for key, hook in hooks.items() if not is_fsdps(hook))


def _compiler(keywords: dict[str, Any]) -> Any:
    return functools.partial(_compiled, keywords=keywords)


def _compiled(fn: Any, keywords: dict[str, Any]) -> Any:
    return compiled.compile_with(fn, keywords)


def _compiled_call(module: torch.nn.Module, keywords: dict[str, Any]) -> Any:
    return compiled.compile_with(module._call_impl, keywords)
