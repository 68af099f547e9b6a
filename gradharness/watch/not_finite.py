"""Notices the first NaN among a compiled object's results, and the first infinity."""

import contextlib
import math
from typing import Any

import torch

# Private, in 2.6 and later: nothing public steps out of the caller's modes, or flattens a value.
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from gradharness.worker.state.snapshot import has_storage


class NotFinite:
    def __init__(self) -> None:
        # Apart, since a model that masks with -inf may go on to give NaN.
        self._unmet = {"nan", "inf"}
        # For results on a GPU: the call, its extremes on their way to the host, and their arrival.
        self._on_the_way: list[tuple[Any, torch.Tensor, Any]] = []

    def is_first(self, output: Any, call: Any) -> bool:
        """For results on a CPU. Those on a GPU are not waited for, and `earlier` has the answer.

        `call` is what that gives back, and None for a call that is checked anyway.
        """
        if not self._unmet:
            return False
        has_modes = torch._C._len_torch_dispatch_stack()
        modes = _disable_current_modes() if has_modes else contextlib.nullcontext()
        numbers = []
        with modes, torch._C.DisableTorchFunction(), contextlib.suppress(RuntimeError):
            for tensor in _floats(output):
                extremes = tensor.detach().aminmax()
                if tensor.is_cpu:
                    numbers += [extreme.item() for extreme in extremes]
                elif tensor.is_cuda:
                    copy = torch.stack(list(extremes)).to("cpu", non_blocking=True)
                    arrival = torch.cuda.current_stream(tensor.device).record_event()
                    self._on_the_way.append((call, copy, arrival))
        return self._has_news(numbers)

    def earlier(self) -> Any:
        """The call whose results on a GPU have turned out to be the first, if there is one."""
        while self._on_the_way and self._on_the_way[0][2].query():
            call, extremes, _ = self._on_the_way.pop(0)
            if self._has_news(extremes.tolist()):
                return call
        return None

    def _has_news(self, numbers: list[Any]) -> bool:
        met = {"nan" if math.isnan(n) else "inf" for n in numbers if not math.isfinite(n)}
        news = met & self._unmet
        self._unmet -= met
        return bool(news)


def _floats(output: Any) -> list[torch.Tensor]:
    given = [output] if isinstance(output, torch.Tensor) else tree_leaves(output)
    fields = (
        vars(v).values()
        for v in given
        if hasattr(type(v), "__dataclass_fields__") and hasattr(v, "__dict__")
    )
    return [
        value
        for value in (*given, *(field for each in fields for field in each))
        if isinstance(value, torch.Tensor) and value.is_floating_point()
        if has_storage(value) and value.numel()
    ]
