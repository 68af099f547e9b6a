"""Lends eager the program's random generators, set as they were before the call.

Each is taken only once eager is about to use it. One that only the program's other threads draw
from, as a data loader's may, is never touched.
"""

import pickle
import random
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import torch

# By generator.
RandomStates = dict[str, Any]

TORCH, PYTHON = "torch", "python"


def states() -> RandomStates:
    return {name: read() for name, (read, _) in _generators().items()}


def moved(before: RandomStates, after: RandomStates) -> set[str]:
    """The generators whose state differs, among those that both have."""

    def is_same(one: Any, other: Any) -> bool:
        if isinstance(one, torch.Tensor):
            return one.equal(other)
        return pickle.dumps(one) == pickle.dumps(other)  # numpy's holds an array

    return {name for name in before.keys() & after.keys() if not is_same(before[name], after[name])}


def has_moved_on_a_gpu(before: RandomStates, after: RandomStates) -> bool:
    """There a state counts the kernels that have drawn, and says little of what each one drew."""
    return any(name.startswith(f"{TORCH} cuda") for name in moved(before, after))


def has_generator_of_python(values: Iterable[Any]) -> bool:
    """Whether any is `random`, `numpy.random`, or one of their functions."""

    def home(value: Any) -> str:
        if type(value) is types.ModuleType:
            return value.__name__
        is_method = type(value).__name__.endswith("method")
        return str(type(getattr(value, "__self__", None)).__module__) if is_method else ""

    return any("random" in home(value).split(".") for value in values)


class Loan:
    """For one eager run."""

    def __init__(self, start: RandomStates) -> None:
        self._start = start
        self._theirs: RandomStates = {}
        self._kinds: set[str] = set()

    def take(self, kind: str) -> None:
        if kind in self._kinds:
            return
        self._kinds.add(kind)
        for name, (read, write) in _generators().items():
            if name.startswith(kind):
                self._theirs[name] = read()
                write(self._start.get(name, self._theirs[name]))

    def states(self) -> RandomStates:
        """Of those that were taken."""
        return {name: read() for name, (read, _) in _generators().items() if name in self._theirs}

    def give_back(self) -> None:
        for name, (_, write) in _generators().items():
            if name in self._theirs:
                write(self._theirs[name])


def _generators() -> dict[str, tuple[Callable[[], Any], Callable[[Any], object]]]:
    found: dict[str, Any] = {PYTHON: (random.getstate, random.setstate)}
    for generator in (torch.default_generator, *torch.cuda.default_generators):
        found[f"{TORCH} {generator.device}"] = generator.get_state, generator.set_state
    if hasattr(numpys := sys.modules.get("numpy.random"), "set_state"):
        found[f"{PYTHON} numpy"] = numpys.get_state, numpys.set_state  # type: ignore[union-attr]
    return found
