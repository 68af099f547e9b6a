"""Runs a case's source as a fresh module, and checks it against the case format."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import re
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import torch

from gradharness.core.case import Case
from gradharness.core.options import BadOption, Options
from gradharness.worker.state.failure import describe

_INDEX = re.compile(
    r"(?i)i|it|iter|iteration|(call|step)(_?(number|num|no))?|((call|step|batch)_?)?(index|idx)"
)


class InvalidCase(Exception):
    """The message gives the file, the line and the cause."""


@dataclass(frozen=True)
class Inputs:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # Each argument as (name, expression, value).
    named: tuple[tuple[str, str, Any], ...]
    namespace: bool = False

    @classmethod
    def of(cls, names: list[str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Inputs:
        named = [(names[i], f"args[{i}]", value) for i, value in enumerate(args)]
        named += [(str(key), f"kwargs[{key!r}]", value) for key, value in kwargs.items()]
        return cls(args, kwargs, tuple(named))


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
        self._make_inputs = self._callable("make_inputs")
        self._names = functools.cache(self._argument_names)
        self.takes_index = _takes_index(self._make_inputs)
        try:
            self.options = Options.read(vars(self.module))
        except BadOption as bad:
            raise self._invalid(bad.name, bad.problem) from None

    def inputs(self, call: int) -> Inputs:
        with self._case_code("make_inputs failed"), torch.enable_grad():
            made = self._make_inputs(call) if self.takes_index else self._make_inputs()
        args: tuple[Any, ...]
        if isinstance(made, dict):
            args, kwargs = (), made
        elif isinstance(made, tuple | list):
            args, kwargs = tuple(made), {}
        elif isinstance(made, types.SimpleNamespace) and vars(made).keys() == {"args", "kwargs"}:
            args, kwargs = tuple(made.args), dict(made.kwargs)
        else:
            raise self._invalid(
                "make_inputs",
                f"must return a tuple of arguments or a dict of keywords, not {type(made).__name__}"
                " (for one argument, write `return (x,)`)",
            )
        inputs = Inputs.of(self._names(len(args), tuple(kwargs)), args, kwargs)
        return replace(inputs, namespace=isinstance(made, types.SimpleNamespace))

    def _argument_names(self, count: int, keywords: tuple[str, ...]) -> list[str]:
        if _is_plain(self.fn) and not _accepts(self.fn, count, keywords):
            given = f"{count} arguments" if count or not keywords else f"keywords {list(keywords)}"
            raise self._invalid(
                "make_inputs", f"returned {given}, which fn{inspect.signature(self.fn)} cannot take"
            )
        return argument_names(self.fn, count)

    @contextlib.contextmanager
    def _case_code(self, what: str) -> Iterator[None]:
        # A default device is a torch function mode, which turns off eager fast paths.
        on_device = (
            contextlib.nullcontext() if self._device == "cpu" else torch.device(self._device)
        )
        try:
            with on_device:
                yield
        except BaseException as error:
            raise InvalidCase(f"{self._place(error)}: {what}: {describe(error)}") from error

    def _place(self, error: BaseException) -> str:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == self._filename]
        if isinstance(error, SyntaxError) and error.filename == self._filename:
            lines.append(error.lineno)
        return f"{self._filename}:{(lines and lines[-1]) or 1}"

    def _invalid(self, name: str, problem: str) -> InvalidCase:
        line = 1
        for node in ast.parse(self._case.source).body:
            targets = getattr(node, "targets", None) or [getattr(node, "target", node)]
            if any(getattr(t, "id", getattr(t, "name", None)) == name for t in targets):
                line = node.lineno
        return InvalidCase(f"{self._filename}:{line}: {name} {problem}")

    def _callable(self, name: str) -> Callable[..., Any]:
        if not hasattr(self.module, name):
            raise self._invalid(name, "is not defined; a case needs both fn and make_inputs")
        value: Callable[..., Any] = getattr(self.module, name)
        if not callable(value):
            raise self._invalid(name, f"must be callable, not {type(value).__name__}")
        if isinstance(value, type) and issubclass(value, torch.nn.Module):
            raise self._invalid(name, f"is a module class; write `{name} = {value.__name__}()`")
        return value


def _is_plain(fn: Callable[..., Any]) -> bool:
    """Whether its signature can be trusted: a decorator or a hook may change the arguments."""
    return inspect.isfunction(fn) and not hasattr(fn, "__wrapped__")


def _takes_index(make_inputs: Callable[..., Any]) -> bool:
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
