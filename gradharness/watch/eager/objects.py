"""Copies the Python objects that a function can reach, its own code and globals among them.

`copy.deepcopy` would not do. It shares functions and classes, and so the globals and closures that
they write to, and it runs the objects' own hooks. Each object here is one of three kinds: a
constant, which is shared; something that a copy cannot stand in for, such as a file or an
iterator, in whose place eager finds an `Untouchable`; or else data, which is copied.
"""

import abc
import builtins
import collections
import contextlib
import copy
import enum
import functools
import random
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

# Private, in 2.6 and later: nothing public says whether a class is registered as a container.
from torch.utils._pytree import SUPPORTED_NODES

from gradharness.core import limits
from gradharness.live.code import global_names
from gradharness.live.unpack import left_out_of_pickle
from gradharness.watch.eager import memory
from gradharness.watch.eager.threads import stop
from gradharness.worker.state import compiled
from gradharness.worker.state.watched import code_names, is_installed

_ATOMS = frozenset({str, bytes, int, float, bool, complex, type(None)})
_CONSTANTS: tuple[Any, ...] = (
    *(*_ATOMS, range, slice, enum.Enum, types.CodeType, types.EllipsisType, types.GenericAlias),
    *(types.UnionType, types.GetSetDescriptorType, types.MemberDescriptorType),
    *(types.WrapperDescriptorType, types.MethodDescriptorType, types.NotImplementedType),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size),
    *(torch.finfo, torch.iinfo),
)
# The modules whose objects are constants too. A logger is muted, and a collective is stopped.
_OF_CONSTANTS = (
    *("typing.", "re.", "pathlib.", "logging.", "datetime.", "decimal.", "fractions.", "inspect."),
    *("operator.", "dataclasses.", "_contextvars.", "numpy.dtypes.", "triton.", "packaging."),
    *("torch._ops.", "torch._library.", "torch._higher_order_ops.", "torch._dynamo."),
    *("torch.fx.graph.", "torch.fx.node.", "torch.utils._pytree.", "torch.cuda.streams."),
    *("torch.distributed.device_mesh.", "torch.distributed.tensor.", "gradharness.watch."),
)
# The only modules of Python's own whose objects hold nothing but data.
_OF_DATA = ("builtins", "types", "argparse", "collections", "functools", "contextlib", "random")
# Their objects talk to other ranks or processes, or keep a compiler's caches.
_OF_MACHINERY = ("torch.distributed.", "torch.utils.data.", "thunder.")
_CACHED: Any = type(functools.cache(abs))
# What Python or autograd gives every new class for itself.
_MADE_WITH_A_CLASS = ("__dict__", "__weakref__", "_abc_impl", "_backward_cls")


class Untouchable:
    """Stops eager at any use of it."""

    __slots__ = ("__cls",)

    def __init__(self, cls: type) -> None:
        object.__setattr__(self, "_Untouchable__cls", cls)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # so that `isinstance` says what it does of the original
        return self.__cls  # type: ignore[no-any-return]

    def __getattr__(self, *_: object, **__: object) -> Any:
        if "distributed" in self.__cls.__module__:
            stop("it runs DDP or FSDP, which would talk to other ranks")
        stop(f"it uses a {self.__cls.__name__}, which cannot be copied")

    __setattr__ = __call__ = __bool__ = __len__ = __iter__ = __next__ = __getattr__
    __getitem__ = __setitem__ = __delitem__ = __contains__ = __enter__ = __exit__ = __getattr__


class _Base:
    """Keeps a new class from its bases' `__init_subclass__`, which may register it somewhere."""

    def __init_subclass__(cls) -> None:
        pass


class Copier:
    """Makes one copy. Objects are made empty and filled later, so depth and cycles do not matter.

    `replace` is asked first about every object, and answers NotImplemented to leave it to this.
    """

    def __init__(self, replace: Callable[["Copier", Any], Any]) -> None:
        self._replace = replace
        # By id: each object that was met, which stays alive so that its id does, and its copy.
        self._memo: dict[int, tuple[Any, Any]] = {}
        self._unfilled: collections.deque[Callable[[], object]] = collections.deque()
        # These hash their items, which must be whole by then.
        self._to_hash: list[Callable[[], object]] = []
        self._to_clear: list[Any] = []
        # The objects that were not looked into, by id; and by module, the globals that were.
        self.uncopied: dict[int, Any] = {}
        self.globals: dict[str, set[str]] = collections.defaultdict(set)
        # The ids of the new globals, and the user's code that runs in them.
        self.namespaces: set[int] = set()
        self.code: list[types.CodeType] = []

    def whole(self, value: Any) -> Any:
        made = self(value)
        while self._unfilled:
            self._unfilled.popleft()()
        for fill in reversed(self._to_hash):
            fill()
        self._memo.clear()
        self._to_hash.clear()
        return made

    def later(self, fill: Callable[[], object]) -> None:
        self._unfilled.append(fill)

    def clear(self) -> None:
        """Empties the copy, whose cycles would keep its tensors until the collector next runs."""
        for holder in self._to_clear:
            if isinstance(holder, types.CellType):
                holder.cell_contents = None
            elif isinstance(holder, type):
                for name in [name for name in vars(holder) if not name.startswith("__")]:
                    type.__delattr__(holder, name)
            else:
                _native(type(holder)).clear(holder)  # type: ignore[attr-defined]
        self._to_clear.clear()

    def __call__(self, value: Any) -> Any:
        if type(value) in _ATOMS and type(value) is not str:
            return value
        if id(value) not in self._memo:
            if len(self._memo) > limits.REACHED_OBJECTS:
                stop(f"it reaches more than {limits.REACHED_OBJECTS:,} objects")
            made = self._replace(self, value)
            made = self._made(value) if made is NotImplemented else made
            if type(value) is not str and (made is value or type(made) is Untouchable):
                self.uncopied[id(value)] = value
            self._memo.setdefault(id(value), (value, made))
        return self._memo[id(value)][1]

    def _made(self, value: Any) -> Any:
        cls = type(value)
        if cls in (dict, collections.OrderedDict, list, set):  # nearly all that a module holds
            return self._instance(value)
        if cls is Untouchable or _is_constant(value):
            return value
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, types.ModuleType):
            return value if is_installed(value.__name__) else self._module(vars(value))
        if cls is types.FunctionType:
            return self._function(value)
        if cls is types.CellType:
            return self._cell(value)
        if (made := self._from_parts(value)) is not NotImplemented:
            return made
        return self._instance(value) if _holds_only_data(cls) else Untouchable(cls)

    def _from_parts(self, value: Any) -> Any:
        """The types of C that are known, each by its own constructor."""
        cls = type(value)
        if cls is types.MethodType:
            return cls(self(value.__func__), self(value.__self__))
        if cls in (types.BuiltinMethodType, types.MethodWrapperType):
            owner = value.__self__
            if _is_global_generator(owner) or (made := self(owner)) is owner:
                return value
            return made if type(made) is Untouchable else getattr(made, value.__name__)
        if cls in (staticmethod, classmethod):
            return cls(self(value.__func__))
        if cls is property:
            return cls(self(value.fget), self(value.fset), self(value.fdel))
        if cls is functools.partial:
            made = cls(self(value.func), *map(self, value.args))
            self.later(lambda: made.keywords.update(self._values(value.keywords)))
            self.later(lambda: vars(made).update(self._values(vars(value))))
            return made
        if cls is _CACHED:
            inner = self(value.__wrapped__)
            is_shared = inner is value.__wrapped__ or is_installed(str(value.__module__))
            return value if is_shared else functools.lru_cache(**value.cache_parameters())(inner)
        if cls is weakref.ref:
            target = self(value())
            self._to_clear.append([target])  # which keeps it alive
            return value if target is None or type(target) is Untouchable else cls(target)
        if cls is types.MappingProxyType:
            return cls(self(dict(value)))
        if cls is torch.Generator:
            return cls(value.device).set_state(value.get_state())
        if cls in (random.Random, bytearray) or cls.__module__.startswith("numpy.random"):
            return copy.deepcopy(value)
        if cls.__module__ == "numpy" and cls.__name__ == "ndarray" and value.dtype != object:
            memory.claim(value.nbytes)
            return value.copy(order="K")
        return NotImplemented

    def _instance(self, value: Any) -> Any:
        cls, native = self(type(value)), _native(type(value))
        if issubclass(native, _SIZED) and native.__len__(value) > limits.COPIED_ITEMS:
            return Untouchable(type(value))
        made: Any
        if issubclass(native, tuple | frozenset):
            made = native.__new__(cls, list(map(self, native.__iter__(value))))
        else:
            try:
                made = native.__new__(cls)
            except TypeError:  # a type of C that cannot be made, such as a generator
                return Untouchable(type(value))
            if issubclass(native, _SIZED):
                self._to_clear.append(made)
                self.later(functools.partial(self._fill_items, value, made, native))
        if type(value) is not native or hasattr(value, "__dict__"):
            self.later(functools.partial(self._fill_attributes, value, made))
        return made

    def _fill_items(self, value: Any, made: Any, native: Any) -> None:
        """By the built-in type's own methods, since a subclass's may do anything."""
        if issubclass(native, dict):
            given = list(native.items(value))
            items = [(key if type(key) is str else self(key), self(item)) for key, item in given]
            self._to_hash.append(lambda: [native.__setitem__(made, *item) for item in items])
            if native is collections.defaultdict:
                made.default_factory = self(value.default_factory)
            return
        copies = list(map(self, list(native.__iter__(value))))
        if native is set:
            self._to_hash.append(lambda: set.update(made, copies))
        else:
            native.__init__(made, copies, *([value.maxlen] if native is collections.deque else []))

    def _fill_attributes(self, value: Any, made: Any) -> None:
        with contextlib.suppress(AttributeError):  # it has only slots
            given, own = (object.__getattribute__(each, "__dict__") for each in (value, made))
            # As a Lightning module its trainer, through which the whole program can be reached.
            for name in left_out_of_pickle(value):
                self.uncopied[id(given[name])] = given[name]
                given = given | {name: Untouchable(type(given[name]))}
            own.update(self._values(given))
            self._to_clear.append(own)
        for cls in type(value).__mro__:
            for name, slot in vars(cls).items() if "__slots__" in vars(cls) else ():
                if isinstance(slot, types.MemberDescriptorType):
                    with contextlib.suppress(AttributeError):  # it is not set
                        object.__setattr__(made, name, self(slot.__get__(value)))

    def _values(self, named: dict[str, Any]) -> dict[str, Any]:
        return {name: self(value) for name, value in list(named.items())}

    def _cell(self, cell: types.CellType) -> types.CellType:
        self._to_clear.append(made := types.CellType())
        if cell != types.CellType():
            self.later(lambda: setattr(made, "cell_contents", self(cell.cell_contents)))
        return made

    def _function(self, fn: Any) -> Any:
        if compiled.is_compiled(fn):
            return self(vars(fn)[compiled.ORIGINAL])
        is_own = not is_installed(fn.__globals__.get("__name__", ""))
        if not is_own and (not fn.__closure__ or _can_be_imported(fn)):
            return fn
        namespace = vars(self._module(fn.__globals__)) if is_own else fn.__globals__
        cells = tuple(map(self, fn.__closure__ or ()))
        made = types.FunctionType(fn.__code__, namespace, fn.__name__, None, cells)
        made.__qualname__, made.__module__ = fn.__qualname__, fn.__module__
        made.__annotations__ = fn.__annotations__

        def fill() -> None:
            made.__defaults__, made.__kwdefaults__ = self(fn.__defaults__), self(fn.__kwdefaults__)
            vars(made).update(self._values(vars(fn)))
            if is_own:
                self.code.append(fn.__code__)
                self._fill_globals(fn.__globals__, global_names(fn.__code__), fn.__code__, set())

        self.later(fill)
        return made

    def _module(self, namespace: dict[str, Any]) -> types.ModuleType:
        """It starts empty, and gets the globals that copied code names."""
        key = -id(namespace)  # apart from that of the dict as plain data
        if key not in self._memo:
            made = types.ModuleType(str(namespace.get("__name__")))
            vars(made).update({name: namespace[name] for name in _OF_A_MODULE if name in namespace})
            vars(made)["__builtins__"] = vars(builtins) | {"__import__": _import}
            self._memo[key] = namespace, made
            self._to_clear.append(vars(made))
            self.namespaces.add(id(vars(made)))
        return self._memo[key][1]  # type: ignore[no-any-return]

    def _fill_globals(
        self, given: dict[str, Any], names: Iterable[str], code: types.CodeType, met: set[int]
    ) -> None:
        own = vars(self._module(given))
        for name in names:
            self.globals[own["__name__"]].add(name)
            if name in given and name != "__builtins__":
                own[name] = self(value := given[name])
                is_copied_module = isinstance(value, types.ModuleType) and own[name] is not value
                if is_copied_module and id(value) not in met:  # as in `config.steps += 1`
                    self._fill_globals(vars(value), code_names(code), code, met | {id(value)})

    def _class(self, cls: Any) -> Any:
        """A class of the user's has methods that name globals, and attributes that they write."""
        is_known_elsewhere = cls in SUPPORTED_NODES or issubclass(
            cls, enum.Enum | BaseException | torch.Tensor | type
        )
        if is_known_elsewhere or all(is_installed(str(base.__module__)) for base in cls.__mro__):
            return cls
        bases, meta = tuple(map(self, cls.__bases__)), type(cls)
        own = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
        own |= {"__slots__": cls.__slots__} if "__slots__" in vars(cls) else {}
        new: Any = abc.ABCMeta.__new__ if issubclass(meta, abc.ABCMeta) else type.__new__
        is_heard = any("__init_subclass__" in vars(base) for base in cls.__mro__[1:-1])
        made = new(meta, cls.__name__, (_Base, *bases) if is_heard else bases, own)
        with contextlib.suppress(TypeError):  # their layouts differ, and `_Base` has to stay
            type.__setattr__(made, "__bases__", bases)
        if issubclass(cls, torch.autograd.Function):  # which makes the class of its node
            meta.__init__(made, cls.__name__, bases, own)

        def fill() -> None:
            for name, member in _members(cls):
                type.__setattr__(made, name, self(member))

        self.later(fill)
        self._to_clear.append(made)
        return made


_SIZED = (dict, list, set, frozenset, tuple, collections.deque)
_OF_A_MODULE = ("__file__", "__package__", "__spec__", "__loader__")


def _members(cls: type) -> Iterator[tuple[str, Any]]:
    for name, member in list(vars(cls).items()):
        if name not in _MADE_WITH_A_CLASS and type(member) is not types.MemberDescriptorType:
            yield name, member


def _native(cls: type) -> type:
    """The type of C that holds an instance's data."""
    if issubclass(cls, collections.OrderedDict):
        return collections.OrderedDict
    if issubclass(cls, collections.defaultdict):
        return collections.defaultdict
    return next(c for c in cls.__mro__ if type(vars(c).get("__new__")) is types.BuiltinMethodType)


def _holds_only_data(cls: type) -> bool:
    native = _native(cls)
    if native not in (object, types.SimpleNamespace) and not issubclass(native, _SIZED):
        return False
    if issubclass(cls, torch.nn.Module | torch.optim.Optimizer):
        return not hasattr(cls, "__del__")
    homes = [f"{base.__module__}." for base in cls.__mro__]
    packages = {home.partition(".")[0] for home in homes} - {*_OF_DATA, "abc", "typing"}
    if packages & sys.stdlib_module_names or any(h.startswith(_OF_MACHINERY) for h in homes):
        return False
    # The end of a copy would close or delete what the original still uses.
    return not hasattr(cls, "__del__")


def _is_constant(value: Any) -> bool:
    cls = type(value)
    if issubclass(cls, _CONSTANTS) or cls is object or _is_global_generator(value):
        return True
    if f"{cls.__module__}.".startswith(_OF_CONSTANTS):
        return not isinstance(value, torch.nn.Module | type)
    is_numpys = cls.__module__ == "numpy" and cls.__name__ not in ("ndarray", "memmap", "matrix")
    is_enum_of_c = hasattr(cls, "__members__")
    return (
        is_numpys or is_enum_of_c or cls.__name__ in ("ProcessGroup", "PyCapsule", "_tuplegetter")
    )


def _is_global_generator(value: object) -> bool:
    """`draws.py` lends those to eager."""
    numpys = getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)
    owners = (torch.default_generator, *torch.cuda.default_generators, random.random.__self__)  # type: ignore[attr-defined]
    return any(value is owner for owner in (*owners, numpys) if owner is not None)


def _can_be_imported(fn: types.FunctionType) -> bool:
    found: Any = sys.modules.get(fn.__module__)
    for name in fn.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is fn and is_installed(fn.__module__)


def _import(*args: Any, **kwargs: Any) -> types.ModuleType:
    module = builtins.__import__(*args, **kwargs)
    if not is_installed(module.__name__):
        stop(f"it imports {module.__name__} as it runs, and would get the program's own globals")
    return module
