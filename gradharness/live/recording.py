"""In a watched program: writes what is compiled once, and then each call's inputs and flags.

The weights stay as they were at the first call, so that a model is on disk only once.
"""

import sys
import types
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from gradharness.core.case import Case
from gradharness.core.options import Options
from gradharness.live import settings
from gradharness.live.case import case_of, search_path
from gradharness.live.pack import pack, pack_more
from gradharness.live.replay import Step, lasting, step_file
from gradharness.live.unpack import SUFFIX, watched
from gradharness.worker.state import modes
from gradharness.worker.state.watched import State

NAME = "case.py"
_PLAIN = (bool, int, float, str, type(None), torch.dtype)


class Recording:
    def __init__(
        self, folder: Path, fn: Callable[..., Any], options: Options, args: Any, kwargs: Any
    ) -> None:
        self._file, self._fn = folder / NAME, fn
        state = watched(fn, given := lasting(args, kwargs))
        self._modules = _structure(state)
        self._forms = {place.access: _form(tensor) for place, tensor in state.tensors.items()}
        self._packed = pack(fn, given, self._file.with_suffix(SUFFIX), options)
        self._settings = settings.in_force().config
        self._path, self._argv = search_path(), list(sys.argv)
        self.device = self._packed.device
        self.omitted = dict.fromkeys(self._packed.omitted)
        # The calls to make, each as its mode and the number of its step.
        self.calls: list[tuple[str, int]] = []

    def fits(self, state: State) -> bool:
        """Not once modules have been added or exchanged, which no flag can say."""
        return _structure(state) == self._modules

    def add(self, state: State | None, args: Any, kwargs: Any) -> tuple[str, int]:
        """Without `state`, the model is left as it is."""
        inputs, step = types.SimpleNamespace(args=args, kwargs=kwargs), len(self.calls)
        made = Step(inputs, settings.autocast_dtypes())
        if state is not None:
            made = replace(made, values=_values(state), tensors=self._tensors(state))
        if (
            pack_more(self._packed, made, watched(abs, inputs), step_file(self._file, step))
            != "cpu"
        ):
            self.device = "cuda"
        now = settings.in_force()
        self.omitted |= dict.fromkeys(now.lost)
        for name in sorted(now.config.keys() | self._settings.keys()):
            if now.config.get(name) != self._settings.get(name):
                self.omitted[f"{name} changed after the first call, and does not in the check"] = (
                    None
                )
        self.calls.append((modes.current(), step))
        return self.calls[-1]

    def case(self) -> Case:
        calls = tuple(mode for mode, _ in self.calls)
        packed = replace(self._packed, options=replace(self._packed.options, calls=calls))
        loading = [
            "from gradharness.live.replay import Replay",
            "",
            f"replay = Replay(__file__, {self._path!r}, globals(), {self._argv!r}, {self.calls!r})",
            "fn = replay.fn",
            "",
            "",
            "def make_inputs(call):",
            "    return replay.inputs(call, CALLS)",
            "",
        ]
        case = case_of(packed, "What a watched program compiled", loading)
        return replace(case, watched=True, omitted=tuple(self.omitted))

    def _tensors(self, state: State) -> dict[str, torch.Tensor]:
        """Those that the first call's cannot stand in for; and what an optimizer will read."""
        found = {
            place.access: tensor
            for place, tensor in state.tensors.items()
            if self._forms.get(place.access) != _form(tensor)
        }
        if any(isinstance(value, torch.optim.Optimizer) for _, value in state.objects.values()):
            leaves = ((place, t) for place, t in state.tensors.items() if t.is_leaf)
            found |= {f"{place.access}.grad": t.grad for place, t in leaves if t.grad is not None}
        return found


def _values(state: State) -> dict[str, Any]:
    values = {
        place.access: value
        for place, value in state.values.items()
        if type(value) in _PLAIN and not state.is_private(place)
    }
    values |= {
        f"{place.access}.training": module.training for place, module in state.modules.items()
    }
    leaves = ((place, tensor) for place, tensor in state.tensors.items() if tensor.is_leaf)
    return values | {f"{place.access}.requires_grad": t.requires_grad for place, t in leaves}


def _structure(state: State) -> list[tuple[str, type]]:
    return [(place.access, type(module)) for place, module in state.modules.items()]


def _form(tensor: torch.Tensor) -> object:
    is_sized = not (tensor.is_nested or torch.nn.parameter.is_lazy(tensor))
    return tensor.dtype, tensor.device, is_sized and tensor.shape
