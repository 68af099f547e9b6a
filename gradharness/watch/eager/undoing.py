"""Puts back what an eager run changes in globals that it shares with the program.

An installed package's code is not copied, so its globals and its classes are the program's own.
Those that running code names are noted before that code starts.
"""

import collections
import types
from collections.abc import Callable, Iterable
from typing import Any

from gradharness.core import limits
from gradharness.live.code import global_names
from gradharness.worker.state.watched import code_names, is_installed, is_library

_CONTAINERS = (dict, list, set, collections.deque)


class Undo:
    def __init__(self) -> None:
        # Each says whether it had anything to put back.
        self._steps: dict[object, Callable[[], bool]] = {}

    def note(self, frame: types.FrameType, is_copied: bool) -> None:
        """Copied code reaches the program's only through modules, as in `tracker.run.log`."""
        code, names = frame.f_code, frame.f_globals
        attributes = code_names(code)
        for name in filter(names.__contains__, global_names(code)):
            if not is_copied:
                self._note_binding(names, name, names.__setitem__)
                self._note_value(names[name], attributes)
            elif type(names[name]) is types.ModuleType and is_installed(names[name].__name__):
                self._note_value(names[name], attributes)
        if not is_copied:
            for name in code.co_freevars:
                self._note_value(frame.f_locals.get(name), attributes)
            for first in code.co_varnames[: min(1, code.co_argcount)]:
                owner = frame.f_locals.get(first)
                self._note_value(
                    owner if issubclass(type(owner), type) else type(owner), attributes
                )

    def run(self) -> bool:
        """Returns whether anything had been changed."""
        return bool(sum(step() for step in self._steps.values()))

    def _note_value(self, value: Any, attributes: list[str]) -> None:
        if type(value) is types.MethodType:
            value = value.__self__
        if issubclass(type(value), type):
            for cls in value.__mro__:
                if not is_library(cls.__module__):
                    self._note_members(cls, attributes)
        elif type(value) is types.ModuleType:
            if not is_library(value.__name__):
                self._note_members(value, attributes)
        else:
            is_plain = is_library(type(value).__module__)
            fields = {} if is_plain else getattr(value, "__dict__", {})
            self._note_contents((value, fields, *fields.values()))

    def _note_members(self, owner: Any, attributes: list[str]) -> None:
        members = vars(owner)
        for name in filter(members.__contains__, attributes):
            if self._note_binding(members, name, lambda key, was: setattr(owner, key, was), owner):
                self._note_value(members[name], attributes)

    def _note_binding(
        self, holder: Any, name: str, bind: Callable[[str, Any], None], owner: Any = None
    ) -> bool:
        """Returns whether it is new here."""
        if (key := (id(holder if owner is None else owner), name)) in self._steps:
            return False
        was = holder[name]

        def put_back() -> bool:
            if has_changed := holder.get(name) is not was:
                bind(name, was)
            return has_changed

        self._steps[key] = put_back
        return True

    def _note_contents(self, values: Iterable[Any]) -> None:
        for holder in values:
            is_container = issubclass(type(holder), _CONTAINERS)
            if (
                is_container
                and id(holder) not in self._steps
                and len(holder) <= limits.REACHED_OBJECTS
            ):
                self._steps[id(holder)] = _restorer(holder)


def _restorer(holder: Any) -> Callable[[], bool]:
    def items() -> list[Any]:
        """By the built-in type's own methods, since a lazy mapping's would import things."""
        return [*dict.keys(holder), *dict.values(holder)] if isinstance(holder, dict) else [*holder]

    were = items()

    def put_back() -> bool:
        if has_changed := list(map(id, items())) != list(map(id, were)):
            holder.clear()
            if isinstance(holder, dict):
                for key, value in zip(were, were[len(were) // 2 :], strict=False):
                    holder[key] = value
            else:
                (holder.update if isinstance(holder, set) else holder.extend)(were)
        return has_changed

    return put_back
