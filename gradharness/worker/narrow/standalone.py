"""Writes a live module or function as a case file that needs nothing else of its program.

Its code is copied and its large tensors are drawn anew, so only a run can say whether it is alike.
"""

import ast
import builtins
import inspect
import keyword
import linecache
import math
import re
import sys
import types
from typing import Any

import torch

from gradharness.core.options import TABLES, Options
from gradharness.core.text import is_literal
from gradharness.worker.state import modes
from gradharness.worker.state.compiled import is_compiled, original
from gradharness.worker.state.watched import is_installed

_MOST_LINES = 300
_WRITTEN_OUT = 16
# The methods that torch or Python calls, so that no line names them.
_CALLED = {
    "forward",
    "backward",
    "setup_context",
    "jvp",
    "vmap",
    "__call__",
    "__enter__",
    "__exit__",
}
_MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))
_REBUILT = """\
def rebuilt(cls, **attributes):  # as it was, whatever its __init__ takes
    torch.nn.Module.__init__(module := cls.__new__(cls))
    for name, value in attributes.items():
        setattr(module, name, value)
    return module"""


class _Unspellable(Exception):
    pass


def standalone(
    fn: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    options: Options,
    is_private: bool = False,
) -> str:
    """Nothing if some of it cannot be written as code. It has no CALLS.

    With `is_private`, even the smallest tensors are drawn anew.
    """
    writer = _Writer(getattr(fn, "__name__", ""), is_private)
    try:
        with modes.random_state_kept(), torch.no_grad():
            return writer.case(fn, args, kwargs, options)
    except (_Unspellable, RecursionError, SyntaxError):
        return ""


class _Writer:
    def __init__(self, entry: str, is_private: bool) -> None:
        self._is_private = is_private
        self._imports = {"import torch": None}
        self._code: list[str] = []
        self._objects: list[str] = []
        # What each global name of the file stands for, and the name of each object that has one.
        self._meanings: dict[str, Any] = {"torch": torch}
        self._names: dict[int, str] = {}
        # The attributes that the code copied so far names.
        self._read = {*_CALLED, entry}

    def case(self, fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any], options: Options) -> str:
        called, inputs = self._spell(fn, "model"), self._spell(args)
        if kwargs and args:
            self._imports["import types"] = None
            inputs = f"types.SimpleNamespace(args={inputs}, kwargs={self._spell(kwargs)})"
        elif kwargs:
            inputs = self._spell(kwargs)
        default = vars(Options.read({}))
        settings = [
            f"{name.upper()} = {self._spell(value)}"
            for name, value in vars(options).items()
            if name != "calls" and value != default[name] and (value or name not in TABLES)
        ]
        if self._meanings.get("fn", fn) is not fn or "make_inputs" in self._meanings:
            raise _Unspellable
        objects = [*self._objects, *[f"fn = {called}"] * (called != "fn"), *settings]
        parts = ["\n".join(self._imports), *self._code, "\n".join(objects)]
        text = "\n\n\n".join([*filter(None, parts), f"def make_inputs():\n    return {inputs}\n"])
        return text if text.count("\n") <= _MOST_LINES else ""

    def _spell(self, value: Any, hint: str = "part") -> str:
        if is_literal(value) or isinstance(value, torch.dtype | torch.Size):
            return repr(value)
        if isinstance(value, float):
            return f"float({str(value)!r})"
        if isinstance(value, torch.device):  # with no index, as the case's tensors are made
            return f"torch.device({value.type!r})"
        if id(value) in self._names:
            return self._names[id(value)]
        if isinstance(value, torch.Tensor):
            return _tensor(value, self._is_private)
        if isinstance(value, torch.nn.Module):
            return self._named(value, hint, self._module(value))
        if isinstance(value, types.MethodType):
            return f"{self._spell(value.__self__, hint)}.{value.__name__}"
        if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
            return self._code_of(value)
        if type(value) in (list, tuple):
            items = "".join(f"{self._spell(item, hint)}, " for item in value)
            return (
                f"[{items[:-2]}]" if type(value) is list else f"({items[: -2 + (len(value) < 2)]})"
            )
        if type(value) is dict:
            pairs = (f"{self._spell(key)}: {self._spell(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if callable(value) or not hasattr(value, "__dict__"):
            raise _Unspellable
        # A configuration, of which the code only reads some fields.
        self._imports["import types"] = None
        return f"types.SimpleNamespace({', '.join(self._keywords(vars(value), everything=False))})"

    def _module(self, module: torch.nn.Module) -> str:
        if is_compiled(module) and original(module) is not module:
            return self._spell(original(module))
        if type(module) in (torch.nn.Sequential, torch.nn.ModuleList):
            layers = ", ".join(self._spell(layer, "layer") for layer in module._modules.values())
            layers = layers if type(module) is torch.nn.Sequential else f"[{layers}]"
            return f"torch.nn.{type(module).__name__}({layers})"
        if made := _constructor(module):
            return made
        cls = self._code_of(type(module))
        if _REBUILT not in self._code:
            self._claim("rebuilt", _REBUILT)
            self._code.append(_REBUILT)
        held = {
            name: self._spell(v, name) for name, v in (module._modules | module._parameters).items()
        }
        for name, buffer in module._buffers.items():
            held[name] = "None" if buffer is None else f"torch.nn.Buffer({self._spell(buffer)})"
        plain = {name: v for name, v in vars(module).items() if name not in _MODULE_INTERNALS}
        # What a library's code reads is not known.
        bases = type(module).__mro__[:-2]
        given = [_keyword(*item) for item in held.items()]
        given += self._keywords(plain, any(is_installed(base.__module__) for base in bases))
        return f"rebuilt({', '.join([cls, *given, *['training=False'] * (not module.training)])})"

    def _keywords(self, attributes: dict[str, Any], everything: bool) -> list[str]:
        found = []
        for name, value in attributes.items():
            if (everything or name in self._read) and not is_compiled(value):
                try:
                    found.append(_keyword(name, self._spell(value, name)))
                except _Unspellable:
                    continue  # it may never be read in these calls
        return found

    def _code_of(self, value: Any) -> str:
        if id(value) in self._names:
            return self._names[id(value)]
        home = str(value.__module__)
        name = str(value.__name__)
        for public in ("torch", "torch.nn", "torch.nn.functional"):
            if id(getattr(sys.modules[public], name, None)) == id(value):
                return f"{public}.{name}"
        if is_installed(home):
            if id(getattr(sys.modules.get(home), name, None)) != id(value):
                raise _Unspellable
            self._imports[f"import {home}"] = None
            return f"{home}.{name}"
        members = vars(value).values() if isinstance(value, type) else [value]
        unwrapped = (inspect.unwrap(getattr(m, "__func__", getattr(m, "fget", m))) for m in members)
        functions = [f for f in unwrapped if isinstance(f, types.FunctionType)]
        node = _definition(value, functions)
        if isinstance(node, ast.Lambda):
            self._bind(node, functions)
            return f"({ast.unparse(node)})"
        self._claim(node.name, value)
        self._names[id(value)] = node.name
        if isinstance(node, ast.ClassDef):
            node.bases = [ast.parse(self._code_of(b), mode="eval").body for b in value.__bases__]
            node.body = self._needed(node.body, issubclass(value, torch.nn.Module)) or [ast.Pass()]
            self._bind(ast.Module([*node.body, *map(ast.Expr, node.decorator_list)], []), functions)
        else:
            node.decorator_list = [
                d for d in node.decorator_list if "compile" not in ast.unparse(d)
            ]
            self._bind(node, functions)
        self._code.append(ast.unparse(node))
        return name

    def _needed(self, body: list[ast.stmt], is_module: bool) -> list[ast.stmt]:
        """Of a module's methods, those that a call can lead to."""
        kept: list[ast.stmt] = []
        while more := [
            node
            for node in body
            if node not in kept
            and (not (is_module and isinstance(node, ast.FunctionDef)) or node.name in self._read)
        ]:
            kept += more
            self._read |= {
                n.attr for m in more for n in ast.walk(m) if isinstance(n, ast.Attribute)
            }
        return [node for node in body if node in kept]

    def _bind(self, tree: ast.AST, functions: list[types.FunctionType]) -> None:
        """Gives the file what the code names outside itself."""
        for node in ast.walk(tree):  # annotations would need imports of their own
            if isinstance(node, ast.arg | ast.FunctionDef):
                setattr(node, "annotation" if isinstance(node, ast.arg) else "returns", None)
        self._read |= {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        scope: dict[str, Any] = {}
        for function in functions:
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            filled = {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
            scope |= function.__globals__ | filled
        names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
        local = {node.id for node in names if not isinstance(node.ctx, ast.Load)}
        local |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        for name in dict.fromkeys(node.id for node in names):
            if (
                name in scope
                and name not in local
                and self._meanings.get(name, self) is not scope[name]
            ):
                self._define(name, scope[name])

    def _define(self, name: str, value: Any) -> None:
        if isinstance(value, types.ModuleType):
            if not is_installed(value.__name__):
                raise _Unspellable
            self._imports[f"import {value.__name__}" + f" as {name}" * (name != value.__name__)] = (
                None
            )
        elif (spelled := self._spell(value, name)) != name:
            is_code = isinstance(value, type | types.FunctionType)
            (self._code if is_code else self._objects).append(f"{name} = {spelled}")
        self._claim(name, value)

    def _named(self, value: Any, hint: str, expression: str) -> str:
        name = re.sub(r"\W|^(?=\d)", "_", hint)
        while name in self._meanings or keyword.iskeyword(name) or hasattr(builtins, name):
            name += "_"
        self._meanings[name], self._names[id(value)] = value, name
        self._objects.append(f"{name} = {expression}")
        return name

    def _claim(self, name: str, value: Any) -> None:
        if self._meanings.setdefault(name, value) is not value:
            raise _Unspellable


def _definition(value: Any, functions: list[types.FunctionType]) -> Any:
    """By the place of its code, since a script's or a notebook's class has no module to ask."""
    for code in (function.__code__ for function in functions):
        nodes = ast.walk(ast.parse("".join(linecache.getlines(code.co_filename))))
        kind = ast.ClassDef if isinstance(value, type) else ast.FunctionDef | ast.Lambda
        found = [
            node
            for node in nodes
            if isinstance(node, kind) and getattr(node, "name", "<lambda>") == value.__name__
            if node.lineno - len(getattr(node, "decorator_list", ())) <= code.co_firstlineno
            if code.co_firstlineno <= (node.end_lineno or 0)
        ]
        if found:
            return found[-1]
    raise _Unspellable


def _constructor(module: torch.nn.Module) -> str:
    """For one of torch's layers, its repr, if that builds one with the same settings and shapes."""
    if getattr(torch.nn, type(module).__name__, None) is not type(module) or module._modules:
        return ""

    def form(layer: torch.nn.Module) -> object:
        plain = {k: v for k, v in vars(layer).items() if k not in _MODULE_INTERNALS}
        return str(plain), {name: tensor.shape for name, tensor in layer.state_dict().items()}

    try:
        with torch.device("meta"):
            if form(eval(repr(module), vars(torch.nn).copy())) != form(module):
                return ""
    except Exception:  # noqa: BLE001 - a repr need not be Python
        return ""
    parameters = list(module.parameters())
    text = f"torch.nn.{module!r}" + ".eval()" * (not module.training)
    if parameters and parameters[0].dtype != torch.float32:
        text += f".to({parameters[0].dtype})"
    return text + ".requires_grad_(False)" * any(not p.requires_grad for p in parameters)


def _tensor(tensor: torch.Tensor, is_private: bool) -> str:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout is not torch.strided:
        raise _Unspellable
    if tensor.is_nested or tensor.is_quantized or tensor.is_complex() or tensor.is_meta:
        raise _Unspellable
    shape, dtype = list(tensor.shape), f", dtype={tensor.dtype}" * (tensor.dtype != torch.float32)
    if not tensor.numel():
        text = f"torch.empty({shape}{dtype})"
    elif tensor.numel() <= _WRITTEN_OUT and tensor.isfinite().all() and not is_private:
        rounded = re.sub(
            r"\d+\.\d+", lambda number: f"{float(number[0]):#.4g}", str(tensor.tolist())
        )
        text = f"torch.tensor({rounded}{dtype})"
    elif tensor.is_floating_point():
        low, high = (float(end) for end in tensor.float().nan_to_num().clamp(-1e4, 1e4).aminmax())
        if is_private:  # the ends of a range are two of its numbers
            size = 10.0 ** math.ceil(math.log10(max(-low, high) or 1))
            low, high = -size if low < 0 else size / 10, size if high >= 0 else -size / 10
        text = f"torch.empty({shape}{dtype}).uniform_({low:.3g}, {high:.3g})"
    else:
        first = min(0, int(tensor.min())) if is_private else int(tensor.min())
        text = f"torch.randint({first}, {int(tensor.max()) + 1}, {shape}{dtype})"
    if isinstance(tensor, torch.nn.Parameter):
        return f"torch.nn.Parameter({text}{', requires_grad=False' * (not tensor.requires_grad)})"
    return text + (".requires_grad_()" + ".clone()" * (not tensor.is_leaf)) * tensor.requires_grad


def _keyword(name: str, text: str) -> str:
    is_plain = name.isidentifier() and not keyword.iskeyword(name) and name != "cls"
    return f"{name}={text}" if is_plain else f"**{{{name!r}: {text}}}"
