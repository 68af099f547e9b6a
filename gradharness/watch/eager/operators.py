"""Sees each operator of an eager run: stops those that would reach the program or another rank."""

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

# Private, in 2.6 and later, as are the schemas below: nothing public sees operators.
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from gradharness.watch.eager import draws, in_float64, memory
from gradharness.watch.eager.threads import stop
from gradharness.worker.observe.inductor_stream import InductorStream
from gradharness.worker.state.snapshot import has_storage

_COLLECTIVES = ("c10d", "_c10d_functional", "c10d_functional", "_dtensor", "symm_mem")
# The product of its inputs' sizes bounds an operator's result. Above this, the result is sized.
_MAY_BE_HUGE = 1 << 28

# For the operators that must not be widened, the dtypes that plain eager gave them.
Dtypes = dict[object, list[torch.dtype]]


@dataclass(frozen=True)
class _Facts:
    name: str
    is_collective: bool
    is_custom: bool
    is_random: bool
    is_view: bool
    # The position and the name of each argument that it writes to.
    written: tuple[tuple[int, str], ...] = ()
    dropout_at: int | None = None


class Operators(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(
        self,
        copies: Iterable[torch.Tensor],
        lent: Iterable[torch.Tensor],
        loan: draws.Loan,
        stream: InductorStream | None,
        dtypes: Dtypes,
        is_wide: bool,
    ) -> None:
        """Those of the `copies` that lie in `lent` memory are only to be read.

        With `is_wide`, each operator computes in float64, whatever the code casts to."""
        super().__init__()  # type: ignore[no-untyped-call]
        self._loan, self._stream, self._dtypes, self._is_wide = loan, stream, dtypes, is_wide
        self._own, self._lent = _storages(copies), _storages(lent)
        self._is_in_custom = False
        self.count = 0
        # How many elements each random operator made; and how many of those drew as Inductor does.
        self.drawn: list[int] = []
        self.as_inductor = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # it is off on this thread anyway

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if any(cls is not torch.Tensor for cls in types):
            return NotImplemented  # so that what a subclass such as DTensor runs is seen too
        facts, kwargs = _facts(func), kwargs or {}
        given = list(_tensors((*args, *kwargs.values())))
        if facts.is_collective:
            stop("it exchanges data with other ranks")
        written = [args[at] if at < len(args) else kwargs.get(name) for at, name in facts.written]
        targets = _storages(_tensors(written)) if written else set()
        trained = _storages(t for t in given if t.requires_grad)
        if targets & self._lent or not targets | trained <= self._own:
            stop("it writes to or trains a tensor that could not be copied")
        if facts.is_view:
            result = func(*args, **kwargs)
            if facts.name == "lift_fresh":  # as `torch.tensor` ends
                self._own |= _storages([result])
            return result
        self.count += not self._is_in_custom
        if math.prod(max(1, t.numel()) for t in given) > _MAY_BE_HUGE and not facts.is_custom:
            _claim_ahead(func, args, kwargs)
        result = self._run(func, facts, args, kwargs, given)
        if facts.name.startswith("_foreach_"):  # it leaves that to its parts, below a mode's reach
            for tensor in (t for t in _tensors(written) if not t.is_inference()):
                torch.autograd.graph.increment_version(tensor)
        made = list(_tensors([result] if isinstance(result, torch.Tensor) else tree_leaves(result)))
        self._own |= _storages(made) - _storages(given)
        memory.claim(sum(t.nbytes for t in made if t.is_cpu and has_storage(t)))
        return result

    def _run(
        self, func: Any, facts: _Facts, args: Any, kwargs: Any, given: list[torch.Tensor]
    ) -> Any:
        is_random = facts.is_random and _may_draw(facts, args, kwargs)
        is_wide = self._is_wide and not self._is_in_custom
        if not (is_random or facts.is_custom):
            if is_wide:
                return in_float64.run(func, facts.name, dict(facts.written), args, kwargs)
            return func(*args, **kwargs)
        # Float64 would draw other numbers, and a custom kernel may have no code for it.
        key = func, *(t.shape for t in given if not t.is_nested)
        dtypes = self._dtypes.setdefault(key, [t.dtype for t in given])
        run = functools.partial(self._random if is_random else self._custom, func, facts)
        if not is_wide:
            return run(args, kwargs)
        narrow = {id(t): t.to(dtype) for t, dtype in zip(given, dtypes, strict=True)}
        self._own |= _storages(narrow.values()) - _storages(given)
        result = run(*tree_map_only(torch.Tensor, lambda t: narrow[id(t)], (args, kwargs)))
        for tensor in given:  # whether or not its schema says that it writes there
            if (cast := narrow[id(tensor)]) is not tensor and not cast.equal(tensor.to(cast.dtype)):
                tensor.copy_(cast)
        originals = {id(narrow[id(t)]): t for t in given}
        return tree_map_only(
            torch.Tensor, lambda t: originals.get(id(t), in_float64.widened(t)), result
        )

    def _random(self, func: Any, facts: _Facts, args: Any, kwargs: Any) -> Any:
        self._loan.take(draws.TORCH)
        result, own = None, functools.partial(func, *args, **kwargs)
        if self._stream and not self._is_in_custom:
            result = self._stream.run(facts.name, args, own)
        self.as_inductor += result is not None
        result = own() if result is None else result
        self.drawn.append(max((t.numel() for t in _tensors(tree_leaves(result))), default=0))
        return result

    def _custom(self, func: Any, facts: _Facts, args: Any, kwargs: Any) -> Any:
        """Under this mode again if it can be, since its kernel is code that may do anything."""
        self._loan.take(draws.TORCH)
        given = list(_tensors((*args, *kwargs.values())))
        devices = {t.device.type.upper() if has_storage(t) else "" for t in given}
        if not isinstance(func, torch._ops.OpOverload) or devices not in ({"CPU"}, {"CUDA"}):
            return func(*args, **kwargs)
        keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, devices.pop()))
        was, self._is_in_custom = self._is_in_custom, True
        try:
            with self:
                return func.redispatch(keys, *args, **kwargs)
        finally:
            self._is_in_custom = was


@functools.cache
def _facts(func: Any) -> _Facts:
    if not isinstance(func, torch._ops.OpOverload):
        return _Facts(func.name(), False, True, False, False)
    arguments = list(enumerate(func._schema.arguments))
    written = tuple((at, a.name) for at, a in arguments if a.alias_info and a.alias_info.is_write)
    return _Facts(
        name=func.__name__.removesuffix(".default"),
        is_collective=func.namespace.startswith(_COLLECTIVES),
        is_custom=func.namespace not in ("aten", "prim", "prims", "profiler"),
        is_random=torch.Tag.nondeterministic_seeded in func.tags,
        is_view=func.is_view or func.namespace == "profiler",
        written=written,
        dropout_at=next((at for at, a in arguments if a.name == "dropout_p"), None),
    )


def _may_draw(facts: _Facts, args: Any, kwargs: Any) -> bool:
    """From one of torch's own generators. Any other was copied with the rest of the state."""
    if facts.name == "dropout":
        return bool(args[2] and 0 < args[1] < 1)
    if (at := facts.dropout_at) is not None:
        return bool(args[at] if at < len(args) else kwargs.get("dropout_p"))
    return kwargs.get("generator") is None


def _claim_ahead(func: Any, args: Any, kwargs: Any) -> None:
    """Eager may make a tensor whole that compiled code only ever has a piece of."""

    def form(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return _Form(value.shape, value.dtype)
        return tuple(map(form, value)) if isinstance(value, list) else value

    if all(t.is_cpu and has_storage(t) for t in _tensors(args)):
        memory.claim(_result_bytes(func, tuple(map(form, args)), tuple(kwargs.items())))


@dataclass(frozen=True)
class _Form:
    shape: torch.Size
    dtype: torch.dtype


@functools.lru_cache(maxsize=4096)
def _result_bytes(func: Any, args: tuple[Any, ...], kwargs: tuple[Any, ...]) -> int:
    with contextlib.suppress(RuntimeError, TypeError):  # its size depends on its data
        empty = tree_map_only(
            _Form, lambda f: torch.empty(f.shape, dtype=f.dtype, device="meta"), args
        )
        return sum(t.nbytes for t in _tensors(tree_leaves(func(*empty, **dict(kwargs)))))
    return 0


def _tensors(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)
        elif isinstance(value, dict):
            yield from _tensors(value.values())


def _storages(tensors: Iterable[torch.Tensor]) -> set[int]:
    found = set()
    for tensor in tensors:
        if type(tensor) is not torch.Tensor and hasattr(tensor, "__tensor_flatten__"):
            found |= _storages(_tensors(getattr(tensor, n) for n in tensor.__tensor_flatten__()[0]))
        elif torch._C._has_storage(tensor):
            found.add(tensor.untyped_storage()._cdata)
    return found
