"""Watched state: the inputs, and every module and tensor that `fn` reaches."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from gradharness.core import limits
from gradharness.core.errors import InvalidCase
from gradharness.worker.state.compiled import ORIGINAL, is_compiled
from gradharness.worker.state.inputs import Inputs
from gradharness.worker.state.restore import binding_restorer, tensor_restorer
from gradharness.worker.state.walk import Place, children, is_container

Reached = Iterator[tuple[Place, Any]]

_ATOMS = (str, bytes, int, float, complex, type(None), torch.dtype, torch.device)
_STATE = (torch.Tensor, torch.nn.Module)
# Their code is never a case's own, and following its globals would walk the whole library.
_LIBRARIES = sys.stdlib_module_names | {
    *("torch", "numpy", "sympy", "thunder", "gradharness"),
    *("pytest", "_pytest", "hypothesis", "IPython", "ipykernel", "pandas", "matplotlib"),
}

# What FSDP, a compile and `watch` keep beside a model; and a kernel, with its builds and timings.
# Not an interpreted kernel, whose cache must be put back with the globals that it has added.
_MACHINERY = (
    *("torch.distributed.", "torch._dynamo.", "gradharness.watch."),
    *("triton.runtime.jit", "triton.runtime.autotuner"),
)


class WatchedState:
    """What is reachable now. A call can rebind a buffer, so it is looked for again after each."""

    def __init__(self, roots: Iterable[tuple[Place, Any]]) -> None:
        self.tensors: dict[Place, torch.Tensor] = {}
        self.modules: dict[Place, torch.nn.Module] = {}
        # By id, everything else that was met on the way; and the globals that were looked up.
        self.objects: dict[int, tuple[Place, Any]] = {}
        self.globals: list[tuple[dict[str, Any], str]] = []
        self._holders: list[Any] = []
        # Numbers, strings, sets and arrays; and how the places start that are a library's own.
        self.values: dict[Place, Any] = {}
        self._private: list[str] = []
        self._walk(roots)

    @classmethod
    def of(cls, fn: Callable[..., Any], inputs: Inputs | None = None) -> WatchedState:
        named = inputs.named if inputs else ()
        arguments = [(Place(name, access), value) for name, access, value in named]
        return cls([*arguments, (Place("fn", "fn"), fn)])

    def outermost(self) -> dict[Place, torch.nn.Module | torch.Tensor]:
        """The modules that no other holds, and the tensors that none of those has registered."""
        held = {
            id(member)
            for module in self.modules.values()
            for member in (*module.children(), *module.parameters(False), *module.buffers(False))
        }
        found: dict[Place, torch.nn.Module | torch.Tensor] = {}
        for place, value in (self.modules | self.tensors).items():
            if id(value) not in held:
                held.add(id(value))
                found[place] = value
        return found

    def sources(self) -> dict[Place, torch.Tensor]:
        """The leaves that receive the gradients of its non-leaves, and have no name of their own.

        A non-leaf that an earlier call has left, such as a spectral norm's weight, leads to the
        parameters in one order in eager and in another through a compiled graph.
        """
        watched = set(map(id, self.tensors.values()))
        return dict(
            leaf for item in self.tensors.items() for leaf in _leaves_behind(*item, watched)
        )

    def is_private(self, place: Place) -> bool:
        """Whether it is a library's own bookkeeping, which may rightly differ under a compiler."""
        return place.access.startswith(tuple(self._private))

    def signature(self) -> object:
        """What a compiler may rightly guard on: all but the numbers in the tensors."""
        tensors = [
            (place.name, t.dtype, t.requires_grad, t.is_nested or t.shape)
            for place, t in self.tensors.items()
            if not torch.nn.parameter.is_lazy(t)
        ]
        return tensors, list(map(_atoms, self._holders))

    @contextlib.contextmanager
    def preserved(self) -> Iterator[None]:
        """Undoes what the block does to the state: a tracer runs the function's side effects."""
        undo = [binding_restorer(holder) for holder in self._holders]
        undo += [tensor_restorer(tensor) for tensor in self.tensors.values()]
        try:
            yield
        finally:
            for restore in undo:
                restore()

    def _walk(self, roots: Iterable[tuple[Place, Any]]) -> None:
        # Breadth first, so that each thing gets its shortest name.
        queue = deque(roots)
        seen = self.objects
        names: set[str] = set()
        while queue:
            place, value = queue.popleft()
            if isinstance(value, torch.Tensor):
                # Under every name it has: two names may alias in one run and not in the other.
                if self.tensors.get(place) is not value:
                    while place.name in names:
                        place = place._replace(name=place.name + "'")
                    names.add(place.name)
                    self.tensors[place] = value
            elif isinstance(value, _ATOMS):
                self.values[place] = value
            elif id(value) not in seen:
                if isinstance(value, set | frozenset) or type(value).__module__ == "numpy":
                    self.values[place] = value
                seen[id(value)] = place, value
                if len(seen) > limits.REACHED_OBJECTS:
                    raise InvalidCase(f"fn reaches more than {limits.REACHED_OBJECTS:,} objects")
                queue.extend(self._reached_from(place, value))

    def _reached_from(self, place: Place, value: Any) -> Reached:
        if isinstance(value, types.FunctionType):
            yield from self._reached_by_function(place, value)
        elif isinstance(value, types.MethodType):
            yield Place(place.name, f"{place.access}.__self__"), value.__self__
            yield place, value.__func__
        elif isinstance(value, staticmethod | classmethod):
            yield place, value.__func__
        elif isinstance(value, functools.partial):
            for name in ("func", "args", "keywords"):
                yield place.attribute(name), getattr(value, name)
        elif isinstance(value, type):
            for cls in value.__mro__:
                if not is_library(cls.__module__):
                    yield from ((place.attribute(k), v) for k, v in _members(cls, value))
        elif not isinstance(value, types.ModuleType):
            yield from self._reached_by_object(place, value)

    def _reached_by_object(self, place: Place, value: Any) -> Reached:
        if isinstance(value, torch.nn.Module):
            self.modules[place] = value
            self.values[place.attribute("training")] = value.training
            self._holders += [value._parameters, value._buffers]
            for name in ("_forward_pre_hooks", "_forward_hooks"):
                hooks = Place(f"{place.name}.hooks", f"list({place.access}.{name}.values())")
                yield from children(hooks, list(getattr(value, name).values()))
        if is_container(value):
            self._holders.append(value)
        elif is_plumbing(value):
            return
        else:
            self._holders.append(getattr(value, "__dict__", None))
            self._private += [f"{place.access}._"] * is_installed(type(value).__module__)
            # What a context of torch's restores on its exit. A compiler keeps that elsewhere.
            self._private += [f"{place.access}.prev"] * _is_torch_context(value)
            yield Place(type(value).__name__, f"type({place.access})"), type(value)
        yield from children(place, value)

    def _reached_by_function(self, place: Place, fn: types.FunctionType) -> Reached:
        if is_compiled(fn):  # the rest of its closure is dynamo's
            yield place._replace(access=f"{place.access}.{ORIGINAL}"), vars(fn)[ORIGINAL]
            return
        code = fn.__code__
        for index, cell in enumerate(fn.__closure__ or ()):
            with contextlib.suppress(ValueError):  # an empty cell
                access = f"{place.access}.__closure__[{index}].cell_contents"
                yield Place(code.co_freevars[index], access), cell.cell_contents
                self._holders.append(cell)
        module = fn.__globals__.get("__name__", "")
        if is_library(module):
            return
        for name in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(fn, name):
                yield from children(place.attribute(name), defaults)
        if vars(fn):
            yield from children(place, fn)
        in_case = module.startswith("gradharness_case_")
        scope = "" if in_case else f"__import__('sys').modules[{module!r}]."
        yield from self._named(fn.__globals__, code_names(code), Place("", scope), set())

    def _named(
        self, namespace: dict[str, Any], names: list[str], prefix: Place, entered: set[int]
    ) -> Reached:
        """The globals that code names, also through a module, as in `models.teacher`."""
        entered.add(id(namespace))
        self._holders.append(namespace)
        installed = _is_in_package(namespace)
        for name in names:
            if name not in namespace:
                continue
            value = namespace[name]
            if installed and _is_other_code(value, namespace["__name__"]):
                continue
            place = Place(prefix.name + name, prefix.access + name)
            if not isinstance(value, types.ModuleType):
                self.globals.append((namespace, name))
                self._private += [place.access] * installed
                yield place, value
            elif not is_library(value.__name__) and id(vars(value)) not in entered:
                inner = Place(place.name + ".", place.access + ".")
                yield from self._named(vars(value), names, inner, entered)


def _leaves_behind(
    place: Place, tensor: torch.Tensor, watched: set[int]
) -> Iterator[tuple[Place, torch.Tensor]]:
    queue, seen, count = deque([(tensor.grad_fn, f"{place.access}.grad_fn")]), set(), 0
    while queue:
        node, access = queue.popleft()
        if node is None or node in seen:
            continue
        seen.add(node)
        if hasattr(node, "variable") and id(node.variable) not in watched:
            yield Place(f"{place.name}.leaf[{count}]", f"{access}.variable"), node.variable
            count += 1
        for index, (parent, _) in enumerate(node.next_functions):
            queue.append((parent, f"{access}.next_functions[{index}][0]"))


def is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def is_installed(module: str) -> bool:
    return is_library(module) or _is_in_package(getattr(sys.modules.get(module), "__dict__", {}))


def _is_torch_context(value: object) -> bool:
    leave = getattr(type(value), "__exit__", None)
    return str(getattr(leave, "__module__", "")).startswith("torch.")


def _is_in_package(namespace: dict[str, Any]) -> bool:
    """Such as transformers, all of whose code would take seconds to walk, several times a call."""
    file = str(namespace.get("__file__"))
    return "/site-packages/" in file or "/dist-packages/" in file


def _is_other_code(value: object, module: str) -> bool:
    """In an installed package, the walk follows only the package's own functions."""
    if isinstance(value, types.FunctionType | types.ModuleType):
        home = value.__name__ if isinstance(value, types.ModuleType) else str(value.__module__)
        return home.partition(".")[0] != module.partition(".")[0]
    return isinstance(value, type)


def _members(cls: type, heir: type) -> list[tuple[str, Any]]:
    """Of an installed class, the methods only that a call of the heir can lead to."""
    members = list(vars(cls).items())
    if not _is_in_package(getattr(sys.modules.get(cls.__module__), "__dict__", {})):
        return members
    called = _called_names(heir)
    return [(name, v) for name, v in members if name in called or isinstance(v, _STATE)]


@functools.lru_cache(maxsize=1024)
def _called_names(cls: type) -> frozenset[str]:
    names = ["__call__", "forward"]
    bases = [base for base in cls.__mro__ if not is_library(base.__module__)]
    for name in names:
        for method in (vars(base).get(name) for base in bases):
            method = getattr(method, "__func__", method)
            if isinstance(method, types.FunctionType):
                code = getattr(inspect.unwrap(method), "__code__", method.__code__)
                names += [named for named in code_names(code) if named not in names]
    return frozenset(names)


def is_plumbing(value: object) -> bool:
    """Loggers, locks and the like, through which the whole process can be reached."""
    # Private, in 2.6 and later. An operator gains an attribute for each overload that is looked up.
    if isinstance(value, torch._ops.OperatorBase | torch._ops.OpOverloadPacket):
        return True
    home = str(type(value).__module__)
    if home.startswith(_MACHINERY) and not isinstance(
        value, torch.nn.Module | torch.optim.Optimizer
    ):
        return True
    package = home.partition(".")[0]
    return package in sys.stdlib_module_names and package not in ("types", "argparse")


@functools.lru_cache(maxsize=4096)
def code_names(code: types.CodeType) -> list[str]:
    nested = (code_names(const) for const in code.co_consts if isinstance(const, types.CodeType))
    return list(dict.fromkeys([*code.co_names, *(name for names in nested for name in names)]))


def _atoms(holder: Any) -> object:
    if isinstance(holder, types.CellType):
        holder = [holder.cell_contents]
    if isinstance(holder, dict):
        return [(key, value) for key, value in holder.items() if isinstance(value, _ATOMS)]
    if isinstance(holder, list | tuple | deque):
        return [value if isinstance(value, _ATOMS) else None for value in holder]
    return None
