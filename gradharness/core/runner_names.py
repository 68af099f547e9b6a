"""The runners by name, and how they stand on one another. Imports no compiler."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from importlib import metadata
from typing import Any, NamedTuple

from gradharness.core.errors import InputError

ENTRY_POINT_GROUP = "gradharness.runners"
COMPILE_PREFIX = "compile:"

_PACKAGE = "gradharness.worker.runners"
_COMPILE_VARIANTS = ("fullgraph", "dynamic")
_EXPORT_VARIANTS = ("decomposed", "saved", "once")


class _BuiltIn(NamedTuple):
    reference: str
    arguments: tuple[str, ...] = ()
    # The runners whose faults this one inherits, lowest first.
    below: tuple[str, ...] = ()
    variants: tuple[str, ...] = ()


# Cheap runners first, so that most results arrive early.
_BUILT_IN = {
    "eager": _BuiltIn("eager:Eager"),
    "script": _BuiltIn("script:Script"),
    "trace": _BuiltIn("script:Trace"),
    "dynamo": _BuiltIn("dynamo:TorchCompile", ("eager",), (), _COMPILE_VARIANTS),
    "export": _BuiltIn("export:Export", (), (), _EXPORT_VARIANTS),
    "reexport": _BuiltIn("export:Reexport", (), ("export",), _EXPORT_VARIANTS),
    "export_strict": _BuiltIn("export:StrictExport", (), ("dynamo", "export"), _EXPORT_VARIANTS),
    "aot_eager": _BuiltIn("dynamo:TorchCompile", ("aot_eager",), ("dynamo",), _COMPILE_VARIANTS),
    "thunder": _BuiltIn("thunder:Thunder"),
    "thunderfx": _BuiltIn("thunder:ThunderFX", (), ("dynamo", "thunder"), _COMPILE_VARIANTS),
    "inductor": _BuiltIn(
        "dynamo:TorchCompile",
        ("inductor",),
        ("dynamo", "aot_eager"),
        (*_COMPILE_VARIANTS, "freezing", "cudagraphs", "cached"),
    ),
}

DEFAULT = tuple(name for name in _BUILT_IN if name != "eager")
# What the standard and deep suites run besides, when no runner is named.
SUITE_VARIANTS = (
    *("aot_eager+fullgraph", "aot_eager+dynamic", "inductor+freezing"),
    *("export+decomposed", "export+saved", "export+once"),
)
CUDA_VARIANTS = ("inductor+cudagraphs",)
DEEP_VARIANTS = ("inductor+cached",)
# A trace runs as a script does, so a fault of both with no context in the program is the script's.
SAME_EXECUTOR = {"trace": "script"}
EXPORTS = ("export", "export_strict", "reexport")
DEVICES = ("cpu", "cuda")
SLOW = frozenset({"inductor", "thunderfx"})


@functools.cache
def _registered() -> dict[str, str]:
    return {point.name: point.value for point in metadata.entry_points(group=ENTRY_POINT_GROUP)}


def names() -> list[str]:
    return list(dict.fromkeys([*_BUILT_IN, *_registered()]))


def split(name: str) -> tuple[str, tuple[str, ...]]:
    """The runner that a name starts with, and the variants that follow it."""
    base, *variants = name.split("+")
    return base, tuple(variants)


def canonical(name: str) -> str:
    """The one spelling of a name that results and ids use. An unknown name is an error."""
    base, typed = split(name)
    # A backend's name is case-sensitive, and the built-in names are not.
    base = base.lower() if base.lower() in _BUILT_IN else base
    offered = () if base in _registered() else _built_in(base).variants
    for variant in typed:
        if variant.lower() not in offered:
            known = ", ".join(f"+{variant}" for variant in offered) or "none"
            raise InputError(f"{base} has no variant {'+' + variant!r}; it has {known}.")
    return _with(base, tuple(variant.lower() for variant in typed), offered)


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(canonical, names)))


def implementation(name: str) -> tuple[str, tuple[str, ...]]:
    """The runner's class as `module:name`, and the arguments to make it with."""
    base, variants = split(canonical(name))
    if base not in _BUILT_IN and base in _registered():
        return _registered()[base], ()
    runner = _built_in(base)
    return f"{_PACKAGE}.{runner.reference}", (*runner.arguments, *variants)


def defaults(suite: str | None, device: str) -> tuple[str, ...]:
    """The runners of a run that names none."""
    if suite not in ("standard", "deep"):
        return DEFAULT
    deep, cuda = DEEP_VARIANTS * (suite == "deep"), CUDA_VARIANTS * (device == "cuda")
    return (*DEFAULT, *SUITE_VARIANTS, *deep, *cuda)


def backend(name: str) -> str:
    """The backend that the runner hands to torch.compile, if it is one of those."""
    base, _ = split(name)
    built_in = base in _BUILT_IN or base.startswith(COMPILE_PREFIX)
    return "".join(_built_in(base).arguments) if built_in else ""


def packages(names: Iterable[str]) -> set[str]:
    """The top-level packages that hold those of these compilers that come from outside."""
    references = (backend(name) or implementation(name)[0] for name in names)
    found = {text.partition(":")[0].partition(".")[0] for text in references if ":" in text}
    return set(filter(str.isidentifier, found)) - {"gradharness", "torch"}


def compile_options(variants: tuple[str, ...]) -> dict[str, Any]:
    return {name: True for name in _COMPILE_VARIANTS if name in variants}


def builds_once_per_mode(name: str) -> bool:
    base, variants = split(name)
    return base in (*EXPORTS, "trace") and "once" not in variants


def below(name: str) -> tuple[str, ...]:
    """Each base compiler, plain and then with those of the variants that it has."""
    base, variants = split(name)
    if base not in _BUILT_IN and not base.startswith(COMPILE_PREFIX):
        return ()
    spellings = [
        spelling
        for lower in (*_built_in(base).below, base)
        for spelling in (lower, _with(lower, variants, _built_in(lower).variants))
    ]
    return tuple(lower for lower in dict.fromkeys(spellings) if lower != name)


def _with(base: str, variants: tuple[str, ...], offered: tuple[str, ...]) -> str:
    return "+".join([base, *(variant for variant in offered if variant in variants)])


def _built_in(base: str) -> _BuiltIn:
    if base in _BUILT_IN:
        return _BUILT_IN[base]
    if base.startswith(COMPILE_PREFIX) and (backend := base.removeprefix(COMPILE_PREFIX)):
        return _BuiltIn("dynamo:TorchCompile", (backend,), ("dynamo",), _COMPILE_VARIANTS)
    raise InputError(
        f"unknown runner {base!r}. The runners are {', '.join(names())}, "
        "compile:BACKEND and compile:package.module:function."
    )
