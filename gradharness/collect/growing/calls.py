"""Draws one call of an operator on a given tensor, from that operator's samples in OpInfo."""

import functools
import itertools
import random
import re
from collections.abc import Sequence
from typing import Any

import numpy
import torch
from torch.utils._pytree import tree_leaves

from gradharness.collect.growing.inputs import DTYPES, Inputs
from gradharness.grammar.tree import Operator
from gradharness.worker.process import opinfo
from gradharness.worker.process.spelling import OPERAND, Arguments, Unprintable, calls

_SAMPLES, _MOST_ELEMENTS = 100, 200
# Programs go wrong where tensors share memory and are written to, and few operators do either.
_FORMS = ("function", "function", "function", "view", "view", "in_place", "in_place", "out")
_OTHER_TENSORS = ("{last}", "{earlier}", "x")


def first(rng: random.Random, inputs: Inputs) -> Operator:
    """A call on the new input x: a sample as it is, or with x of another size."""
    dtype = rng.choice(DTYPES)
    info = rng.choice(_operators(form := rng.choice(_FORMS), dtype))
    sample = _one(rng, _samples(info.full_name, dtype))
    if rng.random() < 0.5:
        inputs.like(sample.input)
        return _call(rng, inputs, info, form, sample, sample.input.shape)
    inputs.of(shape := inputs.shape(sample.input.ndim), dtype)
    return _call(rng, inputs, info, form, sample, shape)


def on(rng: random.Random, inputs: Inputs, operand: torch.Tensor) -> Operator:
    info = _one(rng, _operators(form := rng.choice(_FORMS), operand.dtype))
    samples = _samples(info.full_name, operand.dtype)
    sample = _one(rng, [s for s in samples if s.input.ndim == operand.ndim] or samples)
    return _call(rng, inputs, info, form, sample, operand.shape)


def _call(
    rng: random.Random, inputs: Inputs, info: Any, form: str, sample: Any, shape: Sequence[int]
) -> Operator:
    arguments = _Fitted(rng, inputs, sample.input, tuple(shape))
    args, keywords = [OPERAND, *map(arguments.text, sample.args)], arguments.keywords(sample.kwargs)
    if form == "in_place":
        code = f"{OPERAND}.{info.name}_({', '.join([*args[1:], *keywords])})"
    else:
        keywords += [f"out={rng.choice(_OTHER_TENSORS)}"] * (form == "out")
        spellings = list(calls(info.name, args, keywords))
        is_method = form != "out" and hasattr(torch.Tensor, info.name)
        code = next(s for s in spellings if s.startswith(OPERAND) == is_method)
    # Of several results, any one.
    code += f"[{rng.randint(0, 1)}]" * (rng.random() < 0.15)
    read = set(re.findall(r"\bx\d+", code))
    makes = {name: make for name, make in inputs.makes.items() if name in read}
    plainer = {"view": ("view",), "in_place": ("update",)}.get(form, ("sin",))
    name = info.name + "_" * (form == "in_place")
    return Operator(name, code, tuple(makes), tuple(makes.values()), plainer)


class _Fitted(Arguments):
    """Writes a sample's arguments for an operand that has another shape than the sample's."""

    def __init__(
        self, rng: random.Random, inputs: Inputs, sampled: torch.Tensor, shape: tuple[int, ...]
    ) -> None:
        self._rng, self._inputs, self._sampled, self._shape = rng, inputs, sampled, shape

    def text(self, value: object) -> str:
        rng, shape = self._rng, self._shape
        is_sizes = isinstance(value, tuple | list) and all(type(each) is int for each in value)
        if shape != self._sampled.shape and (is_sizes or type(value) is int) and rng.random() < 0.5:
            order = tuple(rng.sample(range(len(shape)), len(shape)))
            sizes = shape, shape[::-1], (-1,), (2, *shape), (*shape, 1), order
            return str(rng.choice(sizes if is_sizes else (-1, 0, 1, 2, *shape)))
        return super().text(value)

    def input(self, tensor: torch.Tensor) -> str:
        # Not an index, which a kernel may follow out of bounds.
        if tensor.shape != self._sampled.shape or tensor.dtype is torch.int64:
            return self._inputs.like(tensor)
        if tensor.dtype is self._sampled.dtype and self._rng.random() < 0.5:
            return self._rng.choice(_OTHER_TENSORS)
        if tensor.shape == self._shape:
            return self._inputs.like(tensor)
        return self._inputs.of(self._shape, tensor.dtype)


def _one(rng: random.Random, choices: Sequence[Any]) -> Any:
    if not choices:
        raise Unprintable
    return rng.choice(choices)


@functools.cache
def _operators(form: str, dtype: torch.dtype) -> list[Any]:
    has_form = {
        "function": lambda info: True,
        "view": _is_view,
        "in_place": lambda info: info.inplace_variant,
        "out": lambda info: info.supports_out,
    }[form]
    defined = (info for info in opinfo.op_database() if not info.has_nondeterministic_output)
    return [info for info in defined if has_form(info) and dtype in info.supported_dtypes("cpu")]


def _is_view(info: Any) -> bool:
    packet: Any = getattr(torch.ops.aten, info.name, None)
    names = packet.overloads() if hasattr(packet, "overloads") else ()
    return info.name == "__getitem__" or any(getattr(packet, name).is_view for name in names)


@functools.cache
def _samples(name: str, dtype: torch.dtype) -> list[Any]:
    info = next(info for info in opinfo.op_database() if info.full_name == name)
    # OpInfo draws from all three, and the samples must not depend on what was drawn before.
    torch.manual_seed(0)
    random.seed(0)
    numpy.random.seed(0)
    try:
        drawn = list(itertools.islice(info.sample_inputs_func(info, "cpu", dtype, False), _SAMPLES))
    except Exception:  # noqa: BLE001 - some need a package that OpInfo does not
        return []
    return [sample for sample in drawn if _is_usable(info, sample)]


def _is_usable(info: Any, sample: Any) -> bool:
    leaves = tree_leaves([sample.input, sample.args, sample.kwargs])
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    if not isinstance(sample.input, torch.Tensor) or not sample.input.numel():
        return False
    indices = (t for t in tensors if t.dtype is torch.int64 and t is not sample.input)
    if info.name in opinfo.OVERWRITING and any(t.unique().numel() < t.numel() for t in indices):
        return False
    return all(t.layout is torch.strided and t.numel() <= _MOST_ELEMENTS for t in tensors)
