"""Makes what a case compiles itself run as eager, so that the reference is really eager."""

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

# Eager runs torch.cond and its like through dynamo. Without it, their results are off the tape.
_NEED_DYNAMO = ("torch._higher_order_ops.", "torch.nn.attention.")
_JVP = "torch._decomp.decompositions_for_jvp"


@contextlib.contextmanager
def uncompiled() -> Iterator[list[str]]:
    """Afterwards the list is empty unless the block compiled something."""
    used: list[str] = []
    compile_: Callable[..., Any] = torch.compile

    def noting(*args: Any, **kwargs: Any) -> Any:
        if sys._getframe(1).f_globals.get("__name__", "").startswith(_NEED_DYNAMO):
            return torch.compiler.set_stance("default")(compile_(*args, **kwargs))
        used.append("torch.compile")
        return compile_(*args, **kwargs)

    def scripts(switch: object) -> bool:
        """Only for torch's own formulas of forward-mode AD, which it scripts on their first use."""
        if not (
            is_torchs := any(
                f.f_globals.get("__name__") == _JVP for f, _ in traceback.walk_stack(None)
            )
        ):
            used.append("TorchScript")
        return is_torchs

    # Private, in 2.6 and later: what PYTORCH_JIT=0 sets, which is read only as torch is imported.
    switch = getattr(sys.modules.get("torch.jit._state"), "_enabled", None)
    with (
        torch.compiler.set_stance("force_eager"),
        mock.patch.object(torch, "compile", noting),
        contextlib.nullcontext()
        if switch is None
        else mock.patch.object(type(switch), "__bool__", scripts),
    ):
        yield used
