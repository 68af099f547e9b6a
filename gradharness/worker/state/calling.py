"""Sees modules being called, and by which lines of code outside torch."""

import contextlib
import os
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

_OWN = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_MACHINERY = tuple(folder + os.sep for folder in (os.path.dirname(torch.__file__), _OWN))
_CURATED = os.path.join(_OWN, "cases", "")

Around = Callable[[torch.nn.Module, tuple[Any, ...], dict[str, Any]], Any]


@contextlib.contextmanager
def around_modules(around: Around) -> Iterator[None]:
    """Every call of a module is made inside the context that `around` gives for it.

    Not by a global hook, which is not given the keywords.
    """
    call = torch.nn.Module.__call__

    def calling(self: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        with around(self, args, kwargs):
            return call(self, *args, **kwargs)

    with mock.patch.object(torch.nn.Module, "__call__", calling):
        yield


def is_models(file: str) -> bool:
    """Whether code from there is a model's, be it the user's own or a library's."""
    is_pythons = file.startswith(("<frozen", sysconfig.get_path("stdlib")))
    is_ours = file.startswith(_MACHINERY) and not file.startswith(_CURATED)
    return not (is_ours or (is_pythons and "-packages" not in file))


def callers(up_to: types.FrameType) -> list[types.FrameType]:
    """The frames of a model's code between that one and this, the innermost first."""
    found, frame = [], sys._getframe(1).f_back
    while frame is not None and frame is not up_to:
        found += [frame] * is_models(frame.f_code.co_filename)
        frame = frame.f_back
    return found
