"""The arguments of one call, each with the name by which a report knows it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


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
