"""Reads the recordings in run folders of journal format 3, which hold a file for each call."""

import ast
import contextlib
import functools
import sys
import types
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from gradharness.live import unpack

_ABSENT = object()
# The objects of the payload to which the call that is being read refers.
_kept: list[Any] = []


@dataclass(frozen=True)
class RecordedCall:
    inputs: types.SimpleNamespace
    autocast: dict[str, torch.dtype]
    # By the expression for each, what the program had in the model as the call began.
    values: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, torch.Tensor] = field(default_factory=dict)


def kept(index: int) -> Any:
    return _kept[index]


def _step_file(case_file: str | Path, step: int) -> Path:
    return Path(case_file).with_name(f"call-{step}{unpack.SUFFIX}")


class Recording:
    def __init__(
        self,
        case_file: str,
        path: Sequence[str],
        case: dict[str, Any],
        argv: list[str],
        calls: list[tuple[str, int]],
    ) -> None:
        self._file, self._calls = case_file, calls
        # One of the program's modules may read its arguments as it is imported again.
        with mock.patch.object(sys, "argv", argv):
            self._payload, _ = unpack.load(case_file, path, case)
        self.fn = self._payload.fn

    def inputs(self, call: int, modes: Sequence[str]) -> types.SimpleNamespace:
        """`modes` is CALLS, from which triage leaves some out to see which a fault needs."""
        _kept[:] = vars(self._payload)["kept"]
        step: RecordedCall = unpack.read(_step_file(self._file, self._step(call, modes)))
        for device, dtype in step.autocast.items():
            torch.set_autocast_dtype(device, dtype)
        scope = {"fn": self.fn, **vars(step.inputs)}
        for access, value in (step.tensors | step.values).items():
            # What pickling has dropped, or only a tuple holds, is not there to be set.
            with contextlib.suppress(AttributeError, LookupError, TypeError, RuntimeError):
                _assign(access, value, scope)
        return step.inputs

    def _step(self, call: int, modes: Sequence[str]) -> int:
        """That of the first recorded call in this mode, after those that stand for earlier ones."""
        at = -1
        for mode in modes[: call + 1]:
            alike = [index for index, (own, _) in enumerate(self._calls) if own == mode] or [0]
            at = next((index for index in alike if index > at), alike[-1])
        return self._calls[at][1]


def _assign(access: str, value: Any, scope: dict[str, Any]) -> None:
    code, key, is_item = _parted(access)
    holder = eval(code, scope)
    if is_item:
        now = holder.get(key, _ABSENT) if isinstance(holder, dict) else holder[key]
    else:
        now = getattr(holder, key, _ABSENT)
    if isinstance(value, torch.Tensor) or type(now) is not type(value) or now != value:
        holder.__setitem__(key, value) if is_item else setattr(holder, key, value)


@functools.cache
def _parted(access: str) -> tuple[types.CodeType, Any, bool]:
    """Code for what holds it, its key there, and whether that is an item's and no attribute's."""
    match ast.parse(access, mode="eval").body:
        case ast.Attribute(holder, name) | ast.Call(
            ast.Name("getattr"), [holder, ast.Constant(str(name))]
        ):
            return compile(ast.Expression(holder), "", "eval"), name, False
        case ast.Subscript(holder, key):
            return compile(ast.Expression(holder), "", "eval"), ast.literal_eval(key), True
    raise LookupError(access)
