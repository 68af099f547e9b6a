"""DDP and FSDP in a process group of one rank, which lasts for one side."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import distributed as dist
from torch.nn.parallel import DistributedDataParallel

from gradharness.worker.state.watched import WatchedState


@dataclass
class _Scope:
    device: str = "cpu"
    bare: bool = False


_scope = _Scope()


@contextlib.contextmanager
def scope(device: str, bare: bool, source: str) -> Iterator[None]:
    """With `bare` the wrappers do nothing, since their buffers cannot be widened to float64.

    On one rank they compute what the module does, so the bare one still measures its rounding.
    """
    _scope.device, _scope.bare = device, bare
    try:
        with contextlib.ExitStack() as patches:
            if bare:
                patches.enter_context(mock.patch.object(DistributedDataParallel, "forward", _inner))
            if bare and "fully_shard" in source:
                patches.enter_context(mock.patch("torch.distributed.fsdp.fully_shard", sharded))
            yield
    finally:
        _scope.bare = False
        if is_in_use():  # its threads would be missing from a fork
            dist.destroy_process_group()


def is_in_use() -> bool:
    return dist.is_available() and dist.is_initialized()


def group() -> Any:
    """The default one, made now if there is none. Its store needs no port."""
    if not is_in_use():
        # Otherwise gloo listens on the address of the host's name.
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        backend = "nccl" if _scope.device == "cuda" else "gloo"
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)  # type: ignore[attr-defined]
    return dist.group.WORLD


def replicated(module: torch.nn.Module, **keywords: Any) -> torch.nn.Module:
    return DistributedDataParallel(module, process_group=group(), **keywords)


def sharded(module: Any, **keywords: Any) -> Any:
    if not _scope.bare:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        group()
        fully_shard(module, mesh=init_device_mesh(_scope.device, (1,)), **keywords)
    return module


def wrapped(fn: Callable[..., Any], wrapper: str) -> Callable[..., Any]:
    """`fn` as the variant of that name has it. A function goes in a module with all it reaches."""
    if not wrapper or _scope.bare:
        return fn
    if any(map(is_wrapped, WatchedState.of(fn).modules.values())):
        return fn
    # Below a wrapper, dynamo starts on no forward of torch's own, such as a Sequential's.
    is_torchs = type(fn).__module__.startswith("torch.")
    module = fn if isinstance(fn, torch.nn.Module) and not is_torchs else _holding(fn)
    if wrapper == "fsdp":
        return sharded(module)  # type: ignore[no-any-return]
    if not any(parameter.requires_grad for parameter in module.parameters()):
        module = _holding(module)
        # DDP refuses a module that has nothing to train.
        module.unused = torch.nn.Parameter(torch.zeros(1, device=_scope.device))
    # A teacher under no_grad gets no gradient, which DDP must be told to expect.
    return replicated(module, find_unused_parameters=True)


def is_wrapped(module: torch.nn.Module) -> bool:
    return isinstance(module, DistributedDataParallel) or is_sharded(module)


def is_sharded(module: object) -> bool:
    fsdp = sys.modules.get("torch.distributed.fsdp")
    return isinstance(module, getattr(fsdp, "FSDPModule", ()))


def _holding(fn: Callable[..., Any]) -> torch.nn.Module:
    class Holder(torch.nn.Module):
        def forward(self, *args: Any, **kwargs: Any) -> Any:
            return fn(*args, **kwargs)

    holder = Holder()
    for index, value in enumerate(WatchedState.of(fn).outermost().values()):
        if isinstance(value, torch.nn.Module):
            holder.add_module(f"watched_{index}", value)
    return holder


def _inner(self: DistributedDataParallel, *args: Any, **kwargs: Any) -> Any:
    return self.module(*args, **kwargs)
