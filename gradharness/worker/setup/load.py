"""Runs a case's source as a fresh module, and checks it against the case format."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import pkgutil
import re
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
from unittest import mock

import torch

from gradharness.core.case import NAMED_HISTORY, Case
from gradharness.core.errors import InvalidCase
from gradharness.core.options import BadOption, Options
from gradharness.core.text import headline
from gradharness.worker.state.failure import describe
from gradharness.worker.state.inputs import Inputs

_INDEX = re.compile(
    r"(?i)i|it|iter|iteration|(call|step)(_?(number|num|no))?|((call|step|batch)_?)?(index|idx)"
)
_NOT_IN_TORCH = re.compile(r"(?:module|from|named) 'torch[.']")


class TorchLacks(InvalidCase):
    """The case names something that this version of torch does not have."""

    @property
    def cause(self) -> str:
        return str(self).split(": ", 1)[-1].partition(" (/")[0]


class LoadedCase:
    def __init__(self, case: Case, device: str) -> None:
        self._case = case
        self._device = device
        self.module = case.new_module()
        self._filename = self.module.__file__
        # Bytecode of a neighbour would outlive an edit that is made within the same second.
        uncached = mock.patch.object(sys, "dont_write_bytecode", True)
        with self._case_code("the file does not load"), uncached:
            case.execute(self.module)
        self.fn: Callable[..., Any] = self._callable("fn")
        self.history_name = _history_name(vars(self.module))
        # The one of the two by which the case is called.
        self._caller = self._callable(self.history_name or "make_inputs")
        if self.history_name and not _accepts(self._caller, 1, ()):
            raise self.invalid(self.history_name, "must take one argument, the `fn` to call")
        self._names = functools.cache(self._argument_names)
        self.takes_index = not self.history_name and takes_index(self._caller)
        try:
            self.options = Options.read(vars(self.module))
        except BadOption as bad:
            raise self.invalid(bad.name, bad.problem) from None
        if self.history_name:
            self.options = replace(self.options, calls=("grad",))

    @contextlib.contextmanager
    def configured(self) -> Iterator[None]:
        """With TORCH_CONFIG in force."""
        with contextlib.ExitStack() as undo:
            for name, value in self.options.torch_config.items():
                holder, _, key = name.rpartition(".")
                try:
                    owner = pkgutil.resolve_name(holder)
                    undo.callback(setattr, owner, key, getattr(owner, key))
                except (ImportError, AttributeError):
                    problem = self.invalid("TORCH_CONFIG", f"names {name}, which torch lacks")
                    raise TorchLacks(str(problem)) from None
                setattr(owner, key, value)
            yield

    def check_keywords(self) -> None:
        """A slip in TORCH_COMPILE is the case's, and must not be taken for a compiler's error."""
        if keywords := self.options.torch_compile:
            try:
                # It takes some of the options out of the dict that it is given.
                torch.compile(lambda: None, **{k: _own(value) for k, value in keywords.items()})
            except Exception as error:  # noqa: BLE001 - it has no one type for a bad argument
                problem = f"is not for torch.compile: {headline(describe(error))}"
                raise self.invalid("TORCH_COMPILE", problem) from None

    def run_history(self, fn: Callable[..., Any]) -> Any:
        with self._on_device():
            return self._caller(fn)

    def named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Inputs:
        return Inputs.of(argument_names(self.fn, len(args)), args, kwargs)

    def inputs(self, call: int) -> Inputs:
        with self._case_code("make_inputs failed"), torch.enable_grad():
            made = self._caller(call) if self.takes_index else self._caller()
        if (given := arguments(made)) is None:
            raise self.invalid(
                "make_inputs",
                f"must return a tuple of arguments or a dict of keywords, not {type(made).__name__}"
                " (for one argument, write `return (x,)`)",
            )
        args, kwargs = given
        inputs = Inputs.of(self._names(len(args), tuple(kwargs)), args, kwargs)
        return replace(inputs, namespace=isinstance(made, types.SimpleNamespace))

    def _argument_names(self, count: int, keywords: tuple[str, ...]) -> list[str]:
        if _is_plain(self.fn) and not _accepts(self.fn, count, keywords):
            given = f"{count} arguments" if count or not keywords else f"keywords {list(keywords)}"
            raise self.invalid(
                "make_inputs", f"returned {given}, which fn{inspect.signature(self.fn)} cannot take"
            )
        return argument_names(self.fn, count)

    def _on_device(self) -> contextlib.AbstractContextManager[object]:
        # A default device is a torch function mode, which turns off eager fast paths.
        return contextlib.nullcontext() if self._device == "cpu" else torch.device(self._device)

    @contextlib.contextmanager
    def _case_code(self, what: str) -> Iterator[None]:
        try:
            with self._on_device():
                yield
        except BaseException as error:
            raise self.failed(what, error) from error

    def failed(self, what: str, error: BaseException) -> InvalidCase:
        lacks = isinstance(error, ImportError | AttributeError) and _NOT_IN_TORCH.search(str(error))
        kind = TorchLacks if lacks else InvalidCase
        return kind(f"{self._place(error)}: {what}: {describe(error)}")

    def _place(self, error: BaseException) -> str:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == self._filename]
        if isinstance(error, SyntaxError) and error.filename == self._filename:
            lines.append(error.lineno)
        return f"{self._filename}:{(lines and lines[-1]) or 1}"

    def invalid(self, name: str, problem: str) -> InvalidCase:
        line = 1
        for node in ast.parse(self._case.source).body:
            targets = getattr(node, "targets", None) or [getattr(node, "target", node)]
            if any(getattr(t, "id", getattr(t, "name", None)) == name for t in targets):
                line = node.lineno
        return InvalidCase(f"{self._filename}:{line}: {name} {problem}")

    def _callable(self, name: str) -> Callable[..., Any]:
        if not hasattr(self.module, name):
            raise self.invalid(
                name, "is not defined; a case needs both fn and make_inputs, or fn and history"
            )
        value: Callable[..., Any] = getattr(self.module, name)
        if not callable(value):
            raise self.invalid(name, f"must be callable, not {type(value).__name__}")
        if isinstance(value, type) and issubclass(value, torch.nn.Module):
            raise self.invalid(name, f"is a module class; write `{name} = {value.__name__}()`")
        return value


def arguments(made: Any) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """What `make_inputs` returned, by position and by keyword. None if it is neither."""
    if isinstance(made, dict):
        return (), made
    if isinstance(made, tuple | list):
        return tuple(made), {}
    if isinstance(made, types.SimpleNamespace) and vars(made).keys() == {"args", "kwargs"}:
        return tuple(made.args), dict(made.kwargs)
    return None


def _own(value: Any) -> Any:
    return dict(value) if isinstance(value, dict) else value


def _history_name(names: dict[str, Any]) -> str:
    if NAMED_HISTORY in names:
        return NAMED_HISTORY
    return "history" if "history" in names and "make_inputs" not in names else ""


def _is_plain(fn: Callable[..., Any]) -> bool:
    """Whether its signature can be trusted: a decorator or a hook may change the arguments."""
    return inspect.isfunction(fn) and not hasattr(fn, "__wrapped__")


def takes_index(make_inputs: Callable[..., Any]) -> bool:
    """A parameter such as `batch=8` is a setting, and keeps its default."""
    if not _accepts(make_inputs, 1, ()):
        return False
    first, *_ = inspect.signature(make_inputs).parameters.values()
    unset = first.default is first.empty or first.default is None
    return (
        unset
        or (type(first.default) is int and first.default == 0)
        or bool(_INDEX.fullmatch(first.name))
    )


def _accepts(fn: Callable[..., Any], count: int, keywords: tuple[str, ...]) -> bool:
    try:
        inspect.signature(fn).bind(*range(count), **dict.fromkeys(keywords))
    except (TypeError, ValueError):
        return False
    return True


def argument_names(fn: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = inspect.signature(getattr(fn, "forward", fn)).parameters.values()
    except (TypeError, ValueError):
        return [f"args[{i}]" for i in range(count)]
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names + [f"args[{i}]" for i in range(len(names), count)]
