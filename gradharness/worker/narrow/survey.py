"""Runs a case eagerly, and lists the modules, contexts and statements that its calls go through."""

import ast
import contextlib
import functools
import inspect
import linecache
import sys
import types
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from gradharness.core.survey import Line, ModuleCall, Survey
from gradharness.worker.narrow import edits
from gradharness.worker.narrow.standalone import standalone
from gradharness.worker.setup.load import LoadedCase
from gradharness.worker.state import calling, modes
from gradharness.worker.state.watched import WatchedState

# Each with the method by which it takes effect.
_CONTEXTS = {
    "no_grad": "__enter__",
    "enable_grad": "__enter__",
    "inference_mode": "__enter__",
    "autocast": "__enter__",
    "set_grad_enabled": "__init__",
}
_DECORATORS = ("decorate_context", "generator_context", "decorate_autocast")
_NEIGHBOURS = 2
# Past these, the search that uses them would have run out of steps.
_MOST_PARTS = 2000
_MOST_STATEMENTS = 2000

_Where = tuple[str, int]


class Surveyor:
    def __init__(self, loaded: LoadedCase, is_private: bool) -> None:
        self._loaded, self._is_private = loaded, is_private
        self._calls = 0
        self._modes: dict[tuple[str, int], list[tuple[int, str]]] = defaultdict(list)
        # All of the last call.
        self._parts: list[ModuleCall] = []
        self._contexts: dict[_Where, str] = {}
        self._computing: dict[_Where, None] = {}
        self._again: Callable[[], Any] = lambda: None
        self._standalone = ""

    def call(self, *args: Any, **kwargs: Any) -> Any:
        fn, self._frame = self._loaded.fn, sys._getframe()
        state = WatchedState.of(fn, self._loaded.named(args, kwargs))
        self._places = {id(module): place for place, module in state.modules.items()}
        self._parts, self._contexts, self._computing = [], {}, {}
        self._open: list[int] = []
        self._entries: Counter[int] = Counter()
        self._again = functools.partial(_in_mode, modes.current(), fn, args, kwargs)
        self._standalone = standalone(fn, args, kwargs, self._loaded.options, self._is_private)
        with contextlib.ExitStack() as stack:
            stack.enter_context(calling.around_modules(self._in_module))
            stack.enter_context(_Operations(self._note_operation))
            for name, method in _CONTEXTS.items():
                cls = getattr(torch, name)
                noting = self._noting_context(name, getattr(cls, method))
                stack.enter_context(mock.patch.object(cls, method, noting))
            try:
                return fn(*args, **kwargs)
            finally:
                self._calls += 1

    def survey(self) -> Survey:
        parts = (replace(p, modes=tuple(self._modes[p.access, p.earlier])) for p in self._parts)
        contexts = tuple((_with_statement(*where), name) for where, name in self._contexts.items())
        return Survey(tuple(parts), contexts, self._statements(), self._standalone)

    @contextlib.contextmanager
    def _in_module(self, module: torch.nn.Module, *_: object) -> Iterator[None]:
        place, earlier = self._places.get(id(module)), self._entries[id(module)]
        self._entries[id(module)] += 1
        if place is None or module is self._loaded.fn or len(self._parts) == _MOST_PARTS:
            yield
            return
        self._note_operation()
        sites = (_line(f.f_code.co_filename, f.f_lineno) for f in calling.callers(self._frame))
        parent, cls = next(reversed(self._open), None), type(module).__qualname__
        self._modes[place.access, earlier].append((self._calls, modes.current()))
        self._open.append(len(self._parts))
        self._parts.append(ModuleCall(*place, cls, parent, earlier, next(sites, None)))
        try:
            yield
        finally:
            self._open.pop()

    def _note_operation(self) -> None:
        for frame in () if self._open else calling.callers(self._frame):
            self._computing[frame.f_code.co_filename, frame.f_lineno] = None

    def _noting_context(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def noting(*args: Any, **kwargs: Any) -> Any:
            if where := _user_of_context(sys._getframe(1)):
                self._contexts.setdefault(where, name)
            return method(*args, **kwargs)

        return noting

    def _statements(self) -> tuple[Line, ...]:
        """By a second call, with a tap on each statement that computed in the first."""
        starts: dict[_Where, None] = {}
        for file, number in self._computing:
            with contextlib.suppress(LookupError, SyntaxError):  # its source is gone or changed
                if edits.can_be_tapped(node := edits.statement_at(file, number)):
                    starts[file, node.lineno] = None
        lines, ended = [_line(*where) for where in starts], list[Line]()
        try:
            edits.tap(list(starts), lambda index, _: ended.append(lines[index]))
            self._again()
        except Exception:  # noqa: BLE001 - it is the case's code, and what ran before still counts
            pass
        return tuple(ended[:_MOST_STATEMENTS])


class _Operations(TorchFunctionMode):
    def __init__(self, note: Callable[[], None]) -> None:
        super().__init__()
        self._note = note

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        first = result[0] if isinstance(result, tuple | list) and result else result
        if isinstance(first, torch.Tensor) or func is torch.Tensor.__setitem__:
            self._note()
        return result


def _in_mode(mode: str, fn: Callable[..., Any], args: Any, kwargs: Any) -> None:
    with modes.ambient(mode, "cuda" if torch.cuda.is_initialized() else "cpu"):
        fn(*args, **kwargs)


def _user_of_context(frame: types.FrameType) -> _Where | None:
    """None where torch enters one for itself."""
    # Past an ExitStack, and a subclass such as torch.cpu.amp.autocast.
    while frame.f_back and (
        frame.f_globals.get("__name__") == "contextlib"
        or str(frame.f_globals.get("__name__")).endswith(".amp.autocast_mode")
    ):
        if frame.f_code.co_name in _DECORATORS:
            break
        frame = frame.f_back
    if frame.f_code.co_name in _DECORATORS:
        return _decorator(frame.f_locals.get("func"))
    file = frame.f_code.co_filename
    return (file, frame.f_lineno) if calling.is_models(file) else None


def _decorator(function: Any) -> _Where | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or not calling.is_models(code.co_filename):
        return None
    try:
        node = edits.statement_at(code.co_filename, code.co_firstlineno)
    except (LookupError, SyntaxError):
        return None
    decorators = getattr(node, "decorator_list", ())
    named = (d.lineno for d in decorators if any(name in ast.unparse(d) for name in _CONTEXTS))
    return code.co_filename, next(named, code.co_firstlineno)


def _with_statement(file: str, number: int) -> Line:
    try:
        return replace(_line(file, number), statement=edits.lines_of_statement(file, number))
    except (LookupError, SyntaxError):  # its source is gone or changed
        return _line(file, number)


@functools.cache
def _line(file: str, number: int) -> Line:
    around = range(max(1, number - _NEIGHBOURS), number + _NEIGHBOURS + 1)
    texts = ((at, linecache.getline(file, at)) for at in around)
    return Line(file, number, tuple((at, text.rstrip()) for at, text in texts if text))
