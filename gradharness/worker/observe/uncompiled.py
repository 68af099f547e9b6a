"""Makes what a case compiles itself run as eager, so that the reference is really eager."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch


@contextlib.contextmanager
def uncompiled() -> Iterator[list[str]]:
    """Afterwards the list is empty unless the block compiled something."""
    used: list[str] = []
    compile_: Callable[..., Any] = torch.compile

    def noting(*args: Any, **kwargs: Any) -> Any:
        used.append("torch.compile")
        return compile_(*args, **kwargs)

    class Off:
        def __bool__(self) -> bool:
            used.append("TorchScript")
            return False

    # Private, in 2.6 and later: what PYTORCH_JIT=0 sets, which is read only as torch is imported.
    switch = getattr(sys.modules.get("torch.jit._state"), "_enabled", None)
    with (
        torch.compiler.set_stance("force_eager"),
        mock.patch.object(torch, "compile", noting),
        contextlib.nullcontext() if switch is None else mock.patch.object(switch, "enabled", Off()),
    ):
        yield used
