"""A quick guess at whether a compiler gets a program wrong, made without compiling it.

A compiler takes sizes, strides and dtypes from fake tensors, rewrites writes as pure operators,
and decomposes operators into simpler ones. To run each of those beside eager takes milliseconds.
A guess only chooses what is compiled, so a wrong one costs time and is never reported.

All of it is private, in 2.6 and later.
"""

import functools
import re
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._inductor import lowering
from torch._inductor.decomposition import select_decomp_table
from torch._subclasses import fake_tensor
from torch.utils._python_dispatch import TorchDispatchMode

from gradharness.grammar.tree import Program
from gradharness.worker.compare.aspects.results import strides
from gradharness.worker.grow import defined
from gradharness.worker.grow.tables import tensors_in
from gradharness.worker.state import modes

ACCEPTS = "accepts "
# Dynamo answers these with a graph break.
_BREAKS = (
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.UnsupportedFakeTensorException,
    fake_tensor.UnsupportedOperatorException,
)
# What a call gave: its tensors, or its error.
Seen = list[torch.Tensor] | Exception


def differences(program: Program, with_refused: bool = True) -> list[str]:
    """A name for each way in which one of those runs differs from eager.

    `with_refused` also looks at a program in which eager raises.
    """
    try:
        module = defined.loaded(program)
        module.make_inputs()
    except Exception:  # noqa: BLE001 - an input cannot be made in that dtype
        return []
    state = torch.get_rng_state()
    eager = _seen(module, _eagerly)
    values = ["values"] if state.equal(torch.get_rng_state()) else []  # or they are random
    if isinstance(eager, Exception):
        return _accepted(module, eager) if with_refused else []
    if isinstance(fake := _seen(module, _on_fakes), _BREAKS):
        return []
    found = {
        *_between(eager, fake, ["strides"]),
        *_between(eager, _seen(module, _decomposed), ["strides", *values]),
    }
    # AOTAutograd sets strides itself, and copes with much for which `functionalize` raises.
    if isinstance(pure := _seen(module, _functionalized), list):
        found.update(_between(eager, pure, values))
    return sorted(found)


def _accepted(module: Any, error: Exception) -> list[str]:
    # That eager lacks a kernel for a dtype, or a derivative, is no check of an argument.
    is_lacking = re.search("not (implemented|supported)", str(error))
    if is_lacking or isinstance(error, TypeError | NotImplementedError):
        return []
    if not isinstance(_seen(module, _decomposed), list | _Unchecked):
        return []
    if isinstance(_seen(module, _on_fakes), Exception):
        return []
    # An operator may have several checks, and lack any of them.
    return [ACCEPTS + re.sub(r"[^a-z]", "", str(error))[:20]]


def _between(eager: list[torch.Tensor], other: Seen, compared: list[str]) -> list[str]:
    if isinstance(other, Exception):
        return ["raises"]
    pairs = list(zip(eager, other, strict=False))  # only eager's is sure to have gradients
    if any((a.shape, a.dtype) != (b.shape, b.dtype) for a, b in pairs):
        return ["shape or dtype"]
    same = {"values": defined.is_near, "strides": _has_same_strides}
    return [name for name in compared if not all(same[name](b, a) for a, b in pairs)]


def _has_same_strides(got: torch.Tensor, wanted: torch.Tensor) -> bool:
    one, other = strides(got), strides(wanted)
    return one is None or other is None or one == other


def _seen(module: Any, run: Callable[[Any, Any], list[torch.Tensor]]) -> Seen:
    try:
        with modes.ambient("grad"):
            return run(module.fn, module.make_inputs())
    except Exception as error:  # noqa: BLE001 - that is what is compared
        return error


def _eagerly(fn: Any, inputs: Any) -> list[torch.Tensor]:
    outputs = tensors_in(fn(*inputs))
    gradients = defined.gradients([out for out in outputs if out.requires_grad])
    return [*outputs, *tensors_in(inputs), *gradients]


def _on_fakes(fn: Any, inputs: Any) -> list[torch.Tensor]:
    inputs = [each.detach() for each in inputs]  # to fake a tape takes several times as long
    mode = fake_tensor.FakeTensorMode(allow_non_fake_inputs=True)
    # It logs each error, with a traceback that takes longer to print than the rest does to run.
    with enable_python_dispatcher(), mode, mock.patch.object(fake_tensor.log, "disabled", True):
        return tensors_in(fn(*map(mode.from_tensor, inputs)))


def _decomposed(fn: Any, inputs: Any) -> list[torch.Tensor]:
    with enable_python_dispatcher(), _Decomposing():  # type: ignore[no-untyped-call]
        return _eagerly(fn, inputs)


def _functionalized(fn: Any, inputs: Any) -> list[torch.Tensor]:
    return _eagerly(torch.func.functionalize(fn), [each.detach() for each in inputs])


class _Unchecked(Exception):
    """Eager's kernel has raised, and Inductor writes one of its own, which may lack that check."""


class _Decomposing(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if decomposition := _table().get(op):
            with self:
                if (result := decomposition(*args, **kwargs or {})) is not NotImplemented:
                    return result
        try:
            return op(*args, **kwargs or {})
        except Exception as error:
            if op in lowering.lowerings and op not in lowering.fallbacks:
                raise _Unchecked from error
            raise


_table = functools.cache(select_decomp_table)
