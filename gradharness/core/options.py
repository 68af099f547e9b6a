"""A case's options, which a file sets by name and `check` takes as keywords."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gradharness.core import limits
from gradharness.core.case import AMBIENT_MODES, AUTOCAST, DEFAULT_CALLS
from gradharness.core.text import is_literal, literal

# The options that are dicts, and may hold objects such as a backend.
TABLES = ("torch_config", "torch_compile", "torch_export", "thunder_jit")


@dataclass(frozen=True, repr=False)
class Spelled:
    """An object, as the expression that gives it in its case file."""

    expression: str

    def __repr__(self) -> str:
        return self.expression


@dataclass
class BadOption(Exception):
    name: str
    problem: str


@dataclass(frozen=True)
class Options:
    calls: tuple[str, ...]
    rtol: float | None
    atol: float | None
    ignore: tuple[str, ...]
    backward: bool
    raises: bool = False
    torch_config: dict[str, Any] = field(default_factory=dict)
    # Keywords of torch.compile, torch.export.export and thunder.jit.
    torch_compile: dict[str, Any] = field(default_factory=dict)
    torch_export: dict[str, Any] = field(default_factory=dict)
    thunder_jit: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, names: Mapping[str, Any]) -> Options:
        """From a case file's globals."""
        return cls(
            calls=_calls(names.get("CALLS", DEFAULT_CALLS)),
            rtol=_tolerance("RTOL", names.get("RTOL")),
            atol=_tolerance("ATOL", names.get("ATOL")),
            ignore=_ignore(names.get("IGNORE", ())),
            backward=_switch("BACKWARD", names.get("BACKWARD", True)),
            raises=_switch("RAISES", names.get("RAISES", False)),
            torch_config=_settings(names.get("TORCH_CONFIG", {})),
            torch_compile=_keywords("TORCH_COMPILE", names),
            torch_export=_keywords("TORCH_EXPORT", names),
            thunder_jit=_keywords("THUNDER_JIT", names),
        )

    def portable(self) -> Options:
        """With `Spelled` in place of each object, which only the process that loaded it has."""

        def plain(value: Any, expression: str) -> Any:
            if type(value) is dict and all(type(key) is str for key in value):
                return {k: plain(v, f"{expression}[{literal(k)}]") for k, v in value.items()}
            return value if is_literal(value) else Spelled(expression)

        return replace(self, **{name: plain(getattr(self, name), name.upper()) for name in TABLES})

    def ignores(self, where: str) -> bool:
        """Whether a pattern matches `where` or something that holds it.

        Only `*` and `?` are special, since brackets are part of the names.
        """
        globs = (re.escape(p).replace(r"\*", ".*").replace(r"\?", ".") for p in self.ignore)
        return any(re.fullmatch(rf"{glob}([.\[].*)?", where) for glob in globs)


def _calls(calls: object) -> tuple[str, ...]:
    modes = ", ".join(map(repr, AMBIENT_MODES))
    if not isinstance(calls, list | tuple) or not calls:
        raise BadOption("CALLS", f"must be a non-empty list of {modes}, not {calls!r:.80}")
    if len(calls) > limits.CALLS:
        raise BadOption("CALLS", f"has {len(calls)} calls; the limit is {limits.CALLS}")
    for mode in calls:
        if not isinstance(mode, str) or mode.removesuffix(AUTOCAST) not in AMBIENT_MODES:
            raise BadOption(
                "CALLS",
                f"holds {mode!r:.80}; the modes are {modes}, each with or without {AUTOCAST}",
            )
    return tuple(calls)


def _tolerance(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise BadOption(name, f"must be a finite number, 0 or more, not {value!r:.80}")
    return float(value)


def _ignore(value: object) -> tuple[str, ...]:
    patterns = [value] if isinstance(value, str) else value
    if not isinstance(patterns, list | tuple | set) or not all(
        isinstance(pattern, str) for pattern in patterns
    ):
        raise BadOption("IGNORE", f"must be a list of patterns, not {value!r:.80}")
    return tuple(patterns)


def _settings(value: object) -> dict[str, Any]:
    if not isinstance(value, dict) or not all(
        isinstance(name, str) and re.fullmatch(r"torch(\.\w+){2,}", name) for name in value
    ):
        example = '{"torch._inductor.config.NAME": value}'
        raise BadOption("TORCH_CONFIG", f"must be a dict such as {example}, not {value!r:.80}")
    for name, setting in value.items():
        if not is_setting(setting):
            raise BadOption(
                "TORCH_CONFIG", f"must give {name} a plain value or a pass, not {setting!r:.80}"
            )
    return value


def is_setting(value: object) -> bool:
    plain = isinstance(value, bool | int | float | str | list | tuple | set | dict | None)
    return plain or callable(value)


def _keywords(name: str, names: Mapping[str, Any]) -> dict[str, Any]:
    value = names.get(name, {})
    if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
        raise BadOption(name, f"must be a dict of keywords, not {value!r:.80}")
    return value


def _switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise BadOption(name, f"must be True or False, not {value!r:.80}")
    return value
