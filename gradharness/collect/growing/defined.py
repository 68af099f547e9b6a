"""Whether eager defines a program's results, so that a compiler which gives others is wrong."""

import contextlib
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from gradharness.grammar.printer import to_source
from gradharness.grammar.tree import Program

_MOST_ELEMENTS = 5000
# The noise is this many roundings, and may move a tensor by this share of its largest element.
_ROUNDINGS, _DRIFT = 2, 0.1
# Float64 gets as much noise as float32, in which a compiler may compute a constant.
_LEAST_NOISE = 1e-6
# Each seed moves a tied pair apart in one direction, which half of the time is eager's own choice.
_SEEDS = range(4)


def outputs_of(program: Program) -> list[Any]:
    """Raises whatever the program does."""
    return _called(program, contextlib.nullcontext())[0]


def runs(program: Program) -> bool:
    """Whether both passes run, draw no random numbers, and give small tensors of finite values."""
    return _results(program, contextlib.nullcontext()) is not None


def is_defined(program: Program) -> bool:
    """Whether it runs, and gives nearly the same when each operator gets noisy copies.

    The noise shows a result that rests on a tie, a kink or cancellation. The copies show a write
    that overlaps what it reads.
    """
    if (exact := _results(program, contextlib.nullcontext())) is None:
        return False
    noisy = (_results(program, _Noise(seed)) or [] for seed in _SEEDS)
    return all(len(each) == len(exact) and all(map(_is_near, each, exact)) for each in noisy)


def _called(program: Program, mode: Any) -> tuple[list[Any], tuple[torch.Tensor, ...]]:
    names: dict[str, Any] = {"__name__": __name__}
    exec(to_source(program), names)
    inputs = names["make_inputs"]()
    # The block undoes a switch that the program leaves behind.
    with torch.enable_grad(), mode:
        outputs = names["fn"](*inputs)
    return list(outputs) if type(outputs) is tuple else [outputs], inputs


def _results(program: Program, mode: Any) -> list[torch.Tensor] | None:
    """The outputs, the inputs as the call leaves them, and the gradients of the leaves."""
    state = torch.get_rng_state()
    try:
        outputs, inputs = _called(program, mode)
        tensors = [out for out in outputs if not isinstance(out, bool)]
        if not tensors or not all(map(_is_fit, tensors)):
            return None
        results = [*tensors, *inputs, *_gradients(tensors, inputs, mode)]
        is_fit = all(map(_is_fit, results)) and torch.equal(state, torch.get_rng_state())
    except Exception:  # noqa: BLE001 - most draws do not fit their operand
        return None
    return results if is_fit else None


def _gradients(outputs: list[Any], inputs: tuple[torch.Tensor, ...], mode: Any) -> list[Any]:
    generator = torch.Generator().manual_seed(0)
    roots = [out for out in outputs if out.requires_grad]
    weights = [(torch.rand(out.shape, generator=generator) + 0.5).to(out) for out in roots]
    if not roots:
        return []
    leaves, nodes = [each for each in inputs if each.is_leaf], [out.grad_fn for out in roots]
    for node in nodes:  # which grows, until it has the whole graph
        leaves += [node.variable] if hasattr(node, "variable") else []
        nodes += [n for n, _ in getattr(node, "next_functions", ()) if n and n not in nodes]
    with mode:
        torch.autograd.backward(roots, weights)
    return [leaf.grad for leaf in leaves if leaf.grad is not None]


def _is_fit(value: object) -> bool:
    if not isinstance(value, torch.Tensor) or value.layout is not torch.strided:
        return False
    # Memory that is left unwritten holds NaN, as `op_database` has set.
    return 0 < value.numel() <= _MOST_ELEMENTS and bool(value.detach().isfinite().all())


def _is_near(got: torch.Tensor, wanted: torch.Tensor) -> bool:
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return False
    if not (wanted.is_floating_point() or wanted.is_complex()):
        return torch.equal(got, wanted)
    a, b = (tensor.detach().to(torch.complex128) for tensor in (got, wanted))
    noise = _noise_of(wanted.dtype)
    return bool((a - b).abs().max() <= min(_DRIFT, 1000 * noise) * b.abs().max() + 10 * noise)


def _noise_of(dtype: torch.dtype) -> float:
    return _ROUNDINGS * max(torch.finfo(dtype).eps, _LEAST_NOISE)


class _Noise(TorchDispatchMode):
    def __init__(self, seed: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._generator = torch.Generator().manual_seed(seed)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        declared = op._schema.arguments
        given = dict(zip((each.name for each in declared), args, strict=False)) | (kwargs or {})
        for each in declared:
            # What it views or writes to must stay that very tensor.
            if each.name in given and each.alias_info is None:
                given[each.name] = tree_map_only(torch.Tensor, self._copy, given[each.name])
        positional = [given.pop(each.name) for each in declared[: len(args)]]
        result = op(*positional, **given)
        if op._schema.is_mutable and not op.is_view:
            for written in tree_leaves(result):
                self._add_noise(written)
        return result

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._add_noise(tensor.clone())

    def _add_noise(self, tensor: torch.Tensor) -> torch.Tensor:
        if (tensor.is_floating_point() or tensor.is_complex()) and all(tensor.stride()):
            signs = torch.rand(tensor.shape, generator=self._generator) * 2 - 1
            tensor.add_((tensor.abs() + 0.01) * signs * _noise_of(tensor.dtype))
        return tensor
