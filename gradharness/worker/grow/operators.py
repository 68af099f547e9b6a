"""Draws calls of one operator, module or optimizer, from its samples in torch's tables."""

import abc
import functools
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch

from gradharness.grammar.tree import VALUE, Operator
from gradharness.worker.grow import tables
from gradharness.worker.grow.arguments import OTHER_TENSORS, Fitted
from gradharness.worker.grow.inputs import DTYPES, Inputs, resembling
from gradharness.worker.grow.spelling import OPERAND, Literals, Unprintable, calls

Item = TypeVar("Item")

# Programs go wrong where tensors share memory and are written to, and few operators do either.
_FORMS = (*["function"] * 8, *["view"] * 4, *["in_place"] * 4, "out")


@dataclass(frozen=True)
class Drawer(abc.ABC):
    """Each method raises `Unprintable` if the draw gives nothing to try."""

    rng: random.Random
    inputs: Inputs
    info: Any
    dtype: torch.dtype
    # Whether one of its Python values changes between calls.
    varies: bool

    def sample(self, ndim: int | None = None) -> tuple[Any, torch.Tensor]:
        """With its first tensor, which has that many dimensions if any sample's has."""
        every = self._samples()
        return _one(self.rng, [each for each in every if each[1].ndim == ndim] or every)

    def on(self, operand: torch.Tensor) -> Operator:
        call = self.call(*self.sample(operand.ndim), operand.shape)
        return replace(call, operand=resembling(operand))

    def on_a_new_input(self, must_resize: bool = False) -> tuple[str, Operator]:
        """The expression that makes the input, and the call."""
        inputs, is_resized = self.inputs, must_resize or self.rng.random() < 0.4
        sample, first = self.sample()
        shape = inputs.shape(first.ndim) if is_resized else list(first.shape)
        x = inputs.of(shape, first.dtype) if is_resized else inputs.like(first)
        return x, self.call(sample, first, shape)

    @abc.abstractmethod
    def call(self, sample: Any, first: torch.Tensor, shape: Sequence[int] | None) -> Operator:
        """On an operand of that shape; or with none, on new inputs that are the sample's own."""

    @abc.abstractmethod
    def _samples(self) -> list[tuple[Any, torch.Tensor]]: ...

    def _any_result(self, code: str) -> str:
        return code + (f"[{self.rng.randint(0, 1)}]" if self.rng.random() < 0.2 else "")


def drawer(rng: random.Random, inputs: Inputs, dtype: torch.dtype, varies: bool) -> Drawer:
    if dtype.is_floating_point and (share := rng.random()) < 0.1:
        if share < 0.01:
            return _Optimizer(rng, inputs, rng.choice(tables.optimizers()), dtype, varies)
        return _Module(rng, inputs, rng.choice(tables.modules()), dtype, varies)
    return replace(function_drawer(rng, inputs, dtype, rng.choice(_FORMS)), varies=varies)


def function_drawer(rng: random.Random, inputs: Inputs, dtype: torch.dtype, form: str) -> Drawer:
    return _Function(rng, inputs, _one(rng, _operators(form, dtype)), dtype, False, form)


def drawers_of_one(rng: random.Random, inputs: Inputs, form: str, count: int) -> list[Drawer]:
    """For one operator, in that many dtypes. Every operator is as likely as any other."""
    info = rng.choice(_operators(form, None))
    dtypes = [dtype for dtype in DTYPES if _takes(info, dtype)]
    # The first is drawn as in any program, and the rest with no favour to the common ones.
    kinds = list(dict.fromkeys(dtypes))
    chosen = [_one(rng, dtypes), *rng.sample(kinds, min(count - 1, len(kinds)))]
    return [_Function(rng, inputs, info, dtype, False, form) for dtype in chosen]


@dataclass(frozen=True)
class _Function(Drawer):
    form: str

    def _samples(self) -> list[tuple[Any, torch.Tensor]]:
        return _operator_samples(self.info.full_name, self.dtype)

    def call(self, sample: Any, first: torch.Tensor, shape: Sequence[int] | None) -> Operator:
        arguments = Fitted(self.rng, self.inputs, first, shape, self.varies)
        name, rng = self.info.name, self.rng
        head, *rest = args = [arguments.text(each) for each in (sample.input, *sample.args)]
        keywords = arguments.keywords(sample.kwargs)
        if self.form == "in_place":
            code = f"{head}.{name}_({', '.join([*rest, *keywords])})"
            return arguments.operator(f"{name}_", code, ("update", "sin_in_place"))
        if self.form == "out":
            keywords.append(f"out={rng.choice(OTHER_TENSORS)}")
        as_method = self.form != "out" and hasattr(torch.Tensor, name) and rng.random() < 0.8
        spellings = [each for each in calls(name, args, keywords) if _exists(each, head)]
        fitting = [each for each in spellings if each.startswith(head) == as_method] or spellings
        code = _one(rng, fitting[:1] if rng.random() < 0.8 else fitting)
        plainer = ("view",) if _is_view(self.info) else ("sin",)
        return arguments.operator(name, self._any_result(code), plainer)


class _Module(Drawer):
    def _samples(self) -> list[tuple[Any, torch.Tensor]]:
        return _module_samples(self.info, self.dtype)

    def call(self, sample: Any, first: torch.Tensor, shape: Sequence[int] | None) -> Operator:
        # What varies is the submodule itself.
        arguments = Fitted(self.rng, self.inputs, first, shape, varies=False)
        given, made = sample.forward_input, sample.constructor_input
        cls = self.info.module_cls.__name__
        making = f"torch.nn.{cls}({Literals().listed(made.args, made.kwargs)})"
        making += "" if self.dtype is torch.float32 else f".to({self.dtype})"
        making += self.rng.choice(("", "", ".eval()", ".requires_grad_(False)"))
        names = [self.inputs.name("module") for _ in range(1 + self.varies)]
        state = "\n".join(f"self.{name} = {making}" for name in names)
        code = self._any_result(f"{VALUE}({arguments.listed(given.args, given.kwargs)})")
        operator = arguments.operator(f"nn.{cls}", code, ("sin",), state)
        values = tuple(f"self.{name}" for name in names)
        return replace(operator, holder=f"self.{self.inputs.name('k')}", values=values)


class _Optimizer(Drawer):
    """The operand is the gradient of a new parameter."""

    def _samples(self) -> list[tuple[Any, torch.Tensor]]:
        options = tables.samples(lambda: self.info.optim_inputs_func(device="cpu"))
        return [(each, torch.arange(6).sin().view(2, 3).to(self.dtype)) for each in options]

    def call(self, sample: Any, first: torch.Tensor, shape: Sequence[int] | None) -> Operator:
        if shape is None:
            raise Unprintable
        values = resembling(torch.arange(torch.Size(shape).numel()).sin().view(shape).to(first))
        weight, optimizer = (f"self.{self.inputs.name(stem)}" for stem in ("weight", "optimizer"))
        cls = self.info.optim_cls.__name__
        way = self.rng.choice(({}, {}, {"foreach": True}, {"fused": True}))
        options = Literals().keywords(sample.kwargs | way)
        state = (
            f"{weight} = torch.nn.Parameter({values})\n"
            f"{optimizer} = torch.optim.{cls}({', '.join([f'[{weight}]', *options])})"
        )
        code = f"{weight}.grad = {OPERAND}.detach().clone()\n{optimizer}.step()\n{weight} * 2"
        return Operator(f"optim.{cls}", code, (), (), ("sin",), state)


def _one(rng: random.Random, choices: Sequence[Item]) -> Item:
    if not choices:
        raise Unprintable
    return rng.choice(choices)


def _exists(spelling: str, first: str) -> bool:
    """Whether torch has the function, method or attribute, and it is used as what it is."""
    if spelling.startswith(first):
        spelling = "torch.Tensor" + spelling.removeprefix(first)
    path, is_called, _ = spelling.partition("(")
    if path.startswith("torch.Tensor["):
        return True
    try:
        found = functools.reduce(getattr, path.split(".")[1:], torch)
    except AttributeError:
        return False
    return callable(found) == bool(is_called)


@functools.cache
def _operators(form: str, dtype: torch.dtype | None) -> list[Any]:
    has_form: Callable[[Any], object] = {
        "function": lambda info: True,
        "view": _is_view,
        "in_place": lambda info: info.inplace_variant or hasattr(torch.Tensor, f"{info.name}_"),
        "out": lambda info: info.supports_out,
    }[form]
    defined = (info for info in tables.operators() if not tables.leaves_unwritten(info))
    # A private one trusts its arguments, so that varied ones make it write out of bounds.
    public = (info for info in defined if not re.match("_[a-z]", info.name))
    return [info for info in public if has_form(info) and (not dtype or _takes(info, dtype))]


def _takes(info: Any, dtype: torch.dtype) -> bool:
    """OpInfo lists no 8-bit floats for most operators that take them, so eager is left to say."""
    is_float8 = dtype.is_floating_point and dtype.itemsize == 1
    return (torch.float32 if is_float8 else dtype) in info.supported_dtypes("cpu")


def _is_view(info: Any) -> bool:
    packet: Any = getattr(torch.ops.aten, info.name, None)
    names = packet.overloads() if hasattr(packet, "overloads") else ()
    return info.name == "__getitem__" or any(getattr(packet, name).is_view for name in names)


@functools.cache
def _operator_samples(name: str, dtype: torch.dtype) -> list[tuple[Any, torch.Tensor]]:
    info = next(info for info in tables.operators() if info.full_name == name)
    drawn = tables.samples(lambda: info.sample_inputs_func(info, "cpu", dtype, False))
    return [
        (sample, tensors[0])
        for sample in drawn
        if tables.are_small(
            tensors := tables.tensors_in([sample.input, sample.args, sample.kwargs])
        )
        if not tables.writes_twice(info, sample)
    ]


@functools.cache
def _module_samples(info: Any, dtype: torch.dtype) -> list[tuple[Any, torch.Tensor]]:
    asked = {"device": "cpu", "dtype": dtype, "requires_grad": False, "training": True}
    drawn = tables.samples(lambda: info.module_inputs_func(info, **asked))
    given = ((sample, sample.forward_input) for sample in drawn if sample.forward_input)
    found = ((sample, tables.tensors_in([each.args, each.kwargs])) for sample, each in given)
    return [(sample, tensors[0]) for sample, tensors in found if tables.are_small(tensors)]
