"""Pickles functions, modules and classes so that they mean in the worker what they mean here.

What the worker can import, it imports, which also registers the module's operators. The rest, such
as a script's or a notebook's code, goes by value into a stand-in for its module. cloudpickle would
give such a function a bare dict for globals, but dynamo's guards look globals up in `sys.modules`.
"""

from __future__ import annotations

import dis
import functools
import importlib
import linecache
import marshal
import pkgutil
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch.library import CustomOpDef  # type: ignore[attr-defined]

from gradharness.core.errors import InputError

Reduced = tuple[Any, ...]

_CACHED: Any = type(functools.cache(abs))
_ATTRIBUTES = (
    *("__name__", "__qualname__", "__module__", "__doc__"),
    *("__defaults__", "__kwdefaults__", "__annotations__", "__dict__"),
)


def is_installed(module: types.ModuleType | None) -> bool:
    """Whether it is part of Python or lies among the installed packages, and so is no user's."""
    if module is None or module.__name__ == "__main__":
        return False
    if module.__name__.partition(".")[0] in (*sys.stdlib_module_names, "torch", "gradharness"):
        return True
    return str(vars(module).get("__file__")).startswith(installed_folders())


@functools.cache
def installed_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    return (
        paths["stdlib"],
        paths["platstdlib"],
        *site.getsitepackages(),
        site.getusersitepackages(),
    )


class CodePickler:
    """Serves one pickle."""

    def __init__(self, with_source: bool = True) -> None:
        self._with_source = with_source
        self.functions: list[types.FunctionType] = []
        self._stand_ins: dict[int, _StandIn] = {}
        self._importable: dict[str, bool] = {}
        self._lines: dict[str, list[str]] = {}

    def is_importable(self, module: types.ModuleType | None) -> bool:
        if module is None:
            return False
        if module.__name__ not in self._importable:
            self._importable[module.__name__] = is_installed(module) or (
                not _is_plain_test_file(module) and _is_on_path(module)
            )
        return self._importable[module.__name__]

    def reduce(self, value: Any) -> Reduced | None:
        """As `__reduce__` would give, or None to leave the value to cloudpickle."""
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, _CACHED) and not self._can_be_imported(value, value):
            return _new_cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, CustomOpDef):
            return self._operator(value)
        if isinstance(value, types.CodeType):
            # cloudpickle drops the file's name, by which the compilers find the source.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, types.CellType):
            # Its contents come after it, since they may be the function that holds it.
            return _new_cell, (), _contents(value), None, None, _fill_cell
        if isinstance(value, types.ModuleType) and not self.is_importable(value):
            names = {k: v for k, v in vars(value).items() if not k.startswith("__")}
            return _same, (self._home(vars(value)),), names, None, None, _fill_module
        if isinstance(value, types.ModuleType) and sys.modules.get(value.__name__) is value:
            # cloudpickle knows only plain modules, and torch's configs are of a subclass.
            return importlib.import_module, (value.__name__,)
        return None

    def _can_be_imported(self, value: object, named_as: Any) -> bool:
        module = sys.modules.get(named_as.__module__ or "")
        name = getattr(named_as, "__qualname__", "")
        return self.is_importable(module) and _look_up(module, name) is value

    def _operator(self, operator: CustomOpDef) -> Reduced:
        # Private, in 2.6 and later: the function that it was made of, whose name it has taken.
        fn = operator._init_fn
        if not self._can_be_imported(operator, fn):
            raise InputError(
                f"the operator {operator._qualname} cannot be sent to the worker. "
                "Define it at the top level of a module, and import it from there."
            )
        return pkgutil.resolve_name, (f"{fn.__module__}:{fn.__qualname__}",)

    def _function(self, fn: types.FunctionType) -> Reduced | None:
        module = sys.modules.get(fn.__module__ or "")
        # A closure or a default may have changed since its module was imported.
        has_state = fn.__closure__ or fn.__defaults__ or fn.__kwdefaults__
        if (is_installed(module) or not has_state) and self._can_be_imported(fn, fn):
            return None
        self.functions.append(fn)
        code, home = fn.__code__, self._home(fn.__globals__)
        named = {k: fn.__globals__[k] for k in global_names(code) if k in fn.__globals__}
        if not isinstance(home, _StandIn):
            # Its import gives the rest. pytest's rewritten asserts name modules that it does not.
            named = {k: value for k, value in named.items() if isinstance(value, types.ModuleType)}
        if code.co_filename not in self._lines:
            lines = linecache.getlines(code.co_filename, fn.__globals__)
            self._lines[code.co_filename] = lines if self._with_source else []
        attributes = {name: getattr(fn, name) for name in _ATTRIBUTES}
        state = attributes, named, _packages_used(code, named), self._lines[code.co_filename]
        return _new_function, (code, home, fn.__closure__), state, None, None, _fill_function

    def _home(self, namespace: dict[str, Any]) -> types.ModuleType | _StandIn:
        name = namespace.get("__name__", "")
        module = sys.modules.get(name)
        own = module is not None and vars(module) is namespace
        if module is not None and own and self.is_importable(module):
            return module
        name = name if own else f"gradharness_live_{len(self._stand_ins)}"
        return self._stand_ins.setdefault(id(namespace), _StandIn(name, namespace.get("__file__")))


@dataclass(frozen=True, eq=False)
class _StandIn:
    name: str
    file: str | None

    def __reduce__(self) -> Reduced:
        return _new_module, (self.name, self.file)


def _is_plain_test_file(module: types.ModuleType) -> bool:
    """One that pytest has rewritten is slow to import again, which only its operators are worth."""
    homes = (str(type(value).__module__) for value in list(vars(module).values()))
    defines_operators = any(home.startswith(("torch.library", "torch._library")) for home in homes)
    return "@pytest_ar" in vars(module) and not defines_operators


def _is_on_path(module: types.ModuleType) -> bool:
    """Whether importing its name finds the same file, and would not call `check` again."""
    spec = vars(module).get("__spec__")
    if spec is None or module.__name__ == "__main__" or getattr(spec, "_initializing", False):
        return False
    top = module.__name__.partition(".")[0]
    # pytest can load a test file under a name that only its own import hook knows.
    finders = (f for f in sys.meta_path if not type(f).__module__.startswith("_pytest"))
    found = next(filter(None, (finder.find_spec(top, None) for finder in finders)), None)
    return found is not None and found.origin == getattr(sys.modules.get(top), "__file__", None)


def _look_up(module: object, qualified_name: str) -> object:
    return functools.reduce(
        lambda o, name: getattr(o, name, None), qualified_name.split("."), module
    )


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


@functools.lru_cache(maxsize=4096)
def global_names(code: types.CodeType) -> list[str]:
    return [
        instruction.argval
        for inner in _codes(code)
        for instruction in dis.get_instructions(inner)
        if instruction.opname.endswith("_GLOBAL") or instruction.opname == "LOAD_NAME"
    ]


def _packages_used(code: types.CodeType, named: dict[str, Any]) -> list[types.ModuleType]:
    """Submodules that the code reaches by attribute, which importing their package may not load."""
    words = {name for inner in _codes(code) for name in inner.co_names}
    found = [value for value in named.values() if isinstance(value, types.ModuleType)]
    for package in found:
        inner = (sys.modules.get(f"{package.__name__}.{word}") for word in sorted(words))
        found += [m for m in inner if isinstance(m, types.ModuleType) and m not in found]
    return found


def _contents(cell: types.CellType) -> tuple[Any] | None:
    try:
        return (cell.cell_contents,)
    except ValueError:
        return None


def _same(value: Any) -> Any:
    return value


def _new_cached(fn: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(fn)


def _new_cell() -> types.CellType:
    return types.CellType()


def _fill_cell(cell: types.CellType, contents: tuple[Any]) -> None:
    (cell.cell_contents,) = contents


def _new_module(name: str, file: str | None) -> types.ModuleType:
    earlier = sys.modules.get(name)
    if earlier and "__displaced__" in vars(earlier) and getattr(earlier, "__file__", None) == file:
        return earlier  # it came in an earlier file of the same recording
    module = types.ModuleType(name)
    # The `__main__` that it displaces is still running.
    vars(module).update(__builtins__=__builtins__, __displaced__=sys.modules.get(name))
    if file:
        module.__file__ = file
    sys.modules[name] = module
    return module


def _fill_module(module: types.ModuleType, names: dict[str, Any]) -> None:
    vars(module).update(names)


def _new_function(
    code: types.CodeType, home: types.ModuleType, closure: tuple[types.CellType, ...] | None
) -> types.FunctionType:
    return types.FunctionType(code, vars(home), closure=closure)


def _fill_function(fn: types.FunctionType, state: tuple[Any, ...]) -> None:
    attributes, named, _, lines = state
    for name, value in attributes.items():
        setattr(fn, name, value)
    fn.__globals__.update(named)
    # TorchScript and Thunder read the source, and a notebook's is in no file.
    if lines:
        file = fn.__code__.co_filename
        linecache.cache[file] = (0, None, lines, file)
