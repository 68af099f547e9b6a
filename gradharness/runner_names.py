"""The runners by name, and how they stand on one another. Imports no compiler."""

from __future__ import annotations

import functools
from importlib import metadata
from typing import NamedTuple

from gradharness.errors import InputError

ENTRY_POINT_GROUP = "gradharness.runners"
COMPILE_PREFIX = "compile:"

_PACKAGE = "gradharness.worker.runners"


class _BuiltIn(NamedTuple):
    reference: str
    arguments: tuple[str, ...] = ()
    # The runners whose faults this one inherits, lowest rung first.
    below: tuple[str, ...] = ()


# Cheap runners first, so that most results arrive early.
_BUILT_IN = {
    "eager": _BuiltIn("eager:Eager"),
    "script": _BuiltIn("script:Script"),
    "dynamo": _BuiltIn("dynamo:TorchCompile", ("eager",)),
    "export": _BuiltIn("export:Export"),
    "reexport": _BuiltIn("export:Reexport", below=("export",)),
    "export_strict": _BuiltIn("export:StrictExport", below=("dynamo", "export")),
    "aot_eager": _BuiltIn("dynamo:TorchCompile", ("aot_eager",), ("dynamo",)),
    "thunder": _BuiltIn("thunder:Thunder"),
    "thunderfx": _BuiltIn("thunder:ThunderFX", below=("dynamo", "thunder")),
    "inductor": _BuiltIn("dynamo:TorchCompile", ("inductor",), ("dynamo", "aot_eager")),
}

DEFAULT = tuple(name for name in _BUILT_IN if name != "eager")
DEVICES = ("cpu", "cuda")
SLOW = frozenset({"inductor", "thunderfx"})


@functools.cache
def _registered() -> dict[str, str]:
    return {point.name: point.value for point in metadata.entry_points(group=ENTRY_POINT_GROUP)}


def names() -> list[str]:
    return list(dict.fromkeys([*_BUILT_IN, *_registered()]))


def implementation(name: str) -> tuple[str, tuple[str, ...]]:
    """The runner's class as `module:name`, and the arguments to make it with."""
    if name in _BUILT_IN:
        return f"{_PACKAGE}.{_BUILT_IN[name].reference}", _BUILT_IN[name].arguments
    if name.startswith(COMPILE_PREFIX) and name != COMPILE_PREFIX:
        return f"{_PACKAGE}.dynamo:TorchCompile", (name.removeprefix(COMPILE_PREFIX),)
    if name in _registered():
        return _registered()[name], ()
    raise InputError(
        f"unknown runner {name!r}. The runners are {', '.join(names())}, "
        "compile:BACKEND and compile:package.module:function."
    )


def below(name: str) -> tuple[str, ...]:
    if name.startswith(COMPILE_PREFIX):
        return ("dynamo",)
    return _BUILT_IN[name].below if name in _BUILT_IN else ()
