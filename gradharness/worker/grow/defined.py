"""Whether eager defines a program's results, so that a compiler which gives others is wrong."""

import contextlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from gradharness.core.conventions import LOAD_SEED
from gradharness.grammar.printer import to_source
from gradharness.grammar.tree import Program
from gradharness.worker.grow.tables import tensors_in
from gradharness.worker.state import modes
from gradharness.worker.state.snapshot import has_storage

_MOST_ELEMENTS = 3000
# The noise is this many roundings, and may move a tensor by this share of its largest element.
_ROUNDINGS, _DRIFT = 2, 0.1
# Float64 gets as much noise as float32, in which a compiler may compute a constant.
_LEAST_NOISE = 1e-6
# Each seed moves a tied pair apart in one direction, which half of the time is eager's own choice.
_SEEDS = range(4)
_PLAINLY = contextlib.nullcontext()
# Each with the place of its source among its arguments.
_CASTS = {torch.ops.aten._to_copy.default: 0, torch.ops.aten.copy_.default: 1}


def last_operand(program: Program) -> torch.Tensor | None:
    """The last output of its first call, if that is a tensor which operators can be fitted to."""
    with contextlib.suppress(Exception), modes.ambient("grad"):
        module = loaded(program)
        last = tensors_in(module.fn(*_inputs(module, 0)))[-1]
        return last if last.layout is torch.strided and last.numel() else None
    return None


def repeats_an_output(program: Program) -> bool:
    with contextlib.suppress(Exception), modes.ambient("grad"):
        module = loaded(program)
        *earlier, last = tensors_in(module.fn(*_inputs(module, 0)))
        return any(last is each for each in earlier)
    return False


def runs(program: Program) -> bool:
    """Whether every call and its backward run, and give small tensors.

    One may be empty or not finite only if an input is, and a gradient must be finite.
    """
    return _results(program, _PLAINLY) is not None


def is_defined(program: Program, if_unknown: bool = False) -> bool:
    """Whether it runs, and gives nearly the same when each operator gets noisy copies.

    The noise shows a result that rests on a tie, a kink or cancellation. The copies show a write
    that overlaps what it reads. Many transforms refuse the dispatch mode that makes them.
    """
    if (exact := _results(program, _PLAINLY)) is None:
        return False
    if not if_unknown or _results(program, _Unchanged()) is not None:  # type: ignore[no-untyped-call]
        noisy = (_results(program, _Noise(seed)) or [] for seed in _SEEDS)
        return all(len(each) == len(exact) and all(map(is_near, each, exact)) for each in noisy)
    return True


def loaded(program: Program) -> Any:
    torch.default_generator.manual_seed(LOAD_SEED)
    exec(to_source(program), vars(module := ModuleType("grown")))
    return module


def _inputs(module: Any, call: int) -> Any:
    return module.make_inputs(*[call] * module.make_inputs.__code__.co_argcount)


def _results(program: Program, mode: Any) -> list[torch.Tensor] | None:
    try:
        # The block undoes a switch that the program leaves behind.
        with modes.ambient("grad"):
            return [each.detach().clone() for each in _seen(program, mode)]
    except Exception:  # noqa: BLE001 - most draws do not fit their operand
        return None


def _seen(program: Program, mode: Any) -> Iterator[torch.Tensor]:
    """Of each call: the outputs, the inputs as it leaves them, and the gradients of the leaves."""
    module = loaded(program)
    if program.has_history:
        with mode:
            yield from _checked(tensors_in(module.history(module.fn)))
        return
    for call, ambient in enumerate(program.calls):
        inputs = _inputs(module, call)
        is_ordinary = all(map(_is_ordinary, tensors_in(inputs)))
        with modes.ambient(ambient), mode:
            outputs = module.fn(*inputs)
        listed = outputs if type(outputs) is tuple else () if outputs is None else (outputs,)
        if not all(isinstance(each, torch.Tensor | bool) for each in listed):
            raise TypeError("a statement gave several tensors, or none")
        yield from _checked(tensors_in([listed, inputs]), is_ordinary)
        found = gradients([out for out in tensors_in(listed) if out.requires_grad], mode)
        yield from _checked([each for each in found if each.numel()])


def gradients(roots: list[torch.Tensor], mode: Any = _PLAINLY) -> list[Any]:
    generator = torch.Generator().manual_seed(0)
    weights = [
        torch.ones_like(out) if out.is_nested else torch.rand(out.shape, generator=generator) + 0.5
        for out in roots
    ]
    leaves, nodes = [], [out.grad_fn for out in roots]
    for node in nodes:  # which grows, until it has the whole graph
        leaves += [node.variable] if hasattr(node, "variable") else []  # type: ignore[union-attr]
        nodes += [n for n, _ in getattr(node, "next_functions", ()) if n and n not in nodes]
    if roots:
        with mode:
            torch.autograd.backward(roots, [w.to(o) for w, o in zip(weights, roots, strict=True)])
    return [leaf.grad for leaf in leaves if leaf.grad is not None]


def _checked(tensors: list[torch.Tensor], must_be_ordinary: bool = True) -> list[torch.Tensor]:
    for tensor in (each for each in tensors if not (each.is_nested or each.is_sparse)):
        if tensor.layout is not torch.strided or tensor.numel() > _MOST_ELEMENTS:
            raise ValueError("a tensor is too large, or of a layout that is not compared")
        # Memory that is left unwritten holds NaN, as `tables.operators` has set.
        if must_be_ordinary and not _is_ordinary(tensor):
            raise ValueError("a tensor is empty or not finite")
    return tensors


def _is_ordinary(tensor: torch.Tensor) -> bool:
    if tensor.is_nested or tensor.is_sparse:
        return True
    return bool(tensor.numel() and tensor.detach().to(torch.complex128).isfinite().all())


def is_near(got: torch.Tensor, wanted: torch.Tensor) -> bool:
    if wanted.is_nested or wanted.is_sparse:
        return True
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return False
    if not (wanted.is_floating_point() or wanted.is_complex()):
        return torch.equal(got, wanted)
    a, b = (tensor.detach().to(torch.complex128) for tensor in (got, wanted))
    noise, sizes = _noise_of(wanted.dtype), b.abs().nan_to_num(0, 0)
    allowed = min(_DRIFT, 1000 * noise) * float(sizes.max() if b.numel() else 0) + 10 * noise
    return torch.allclose(a, b, rtol=0, atol=allowed, equal_nan=True)


def _noise_of(dtype: torch.dtype) -> float:
    return _ROUNDINGS * max(torch.finfo(dtype).eps, _LEAST_NOISE)


def _may_overlap(op: Any, args: Any) -> bool:
    """Whether it writes to its first argument, some of whose elements may be one in memory."""
    first = op._schema.arguments[0].alias_info if args else None
    if not (first and first.is_write) or torch.Tag.inplace_view in op.tags:
        return False
    # Private, in 2.6 and later. It gives 0 only where it is sure that there is no overlap.
    return type(args[0]) is torch.Tensor and bool(torch._debug_has_internal_overlap(args[0]))


def _room(op: Any, args: Any) -> int:
    """The bytes of storage of the tensor that it resizes, if it does."""
    resizes = op.__name__.startswith("resize") and has_storage(args[0])
    return args[0].untyped_storage().nbytes() if resizes else 0


def _overflows(source: torch.Tensor, cast: torch.Tensor) -> bool:
    is_integer = not (cast.is_floating_point() or cast.is_complex() or cast.dtype is torch.bool)
    if not (is_integer and isinstance(source, torch.Tensor) and source.is_floating_point()):
        return False
    return bool((source.double().trunc() != cast.double()).any())


class _Unchanged(TorchDispatchMode):
    """Shows whether a program runs under a dispatch mode at all."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return op(*args, **kwargs or {})


class _Noise(TorchDispatchMode):
    def __init__(self, seed: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._generator = torch.Generator().manual_seed(seed)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        declared = op._schema.arguments
        given = dict(zip((each.name for each in declared), args, strict=False)) | (kwargs or {})
        for each in declared:
            # What it views or writes to must stay that very tensor. So must a norm's running
            # statistics, which it writes to without saying so.
            if each.name in given and each.alias_info is None and "running" not in each.name:
                given[each.name] = tree_map_only(torch.Tensor, self._copy, given[each.name])
        positional = [given.pop(each.name) for each in declared[: len(args)]]
        outs = tensors_in([given.get(each.name) for each in declared if each.is_out])
        shapes = [out.shape for out in outs]
        apart = op(args[0].clone(), *positional[1:], **given) if _may_overlap(op, args) else None
        room = _room(op, args)
        result = op(*positional, **given)
        if _room(op, args) > room:
            raise ValueError("memory was added and not written, which only in floats shows as NaN")
        if apart is not None and not is_near(result, apart):
            raise ValueError("an element was written to twice, and the order mattered")
        if shapes != [out.shape for out in outs]:
            raise ValueError("to resize the tensor of `out=` is deprecated")
        if op in _CASTS and _overflows(positional[_CASTS[op]], result):
            raise ValueError("C++ does not define a cast to an integer that cannot hold the value")
        if op._schema.is_mutable and not op.is_view:
            for written in tensors_in(result):
                self._add_noise(written)
        return result

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        # A subclass's own code may wait for a lock that the caller of this operator holds.
        return self._add_noise(tensor.clone()) if type(tensor) is torch.Tensor else tensor

    def _add_noise(self, tensor: torch.Tensor) -> torch.Tensor:
        is_inexact = (tensor.is_floating_point() or tensor.is_complex()) and tensor.itemsize > 1
        if is_inexact and type(tensor) is torch.Tensor and all(tensor.stride()):
            signs = torch.rand(tensor.shape, generator=self._generator) * 2 - 1
            tensor.add_((tensor.abs().nan_to_num(0, 0) + 0.01) * signs * _noise_of(tensor.dtype))
        return tensor
