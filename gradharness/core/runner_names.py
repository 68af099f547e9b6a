"""From a name such as `inductor+freezing` to the records behind it. Imports no compiler."""

import functools
from collections.abc import Iterable
from importlib import metadata

from gradharness.core.errors import InputError
from gradharness.core.runner_specs import (
    RUNNERS,
    WRAPPERS,
    RunnerSpec,
    Variant,
    from_plugin,
    on_dynamo,
)

ENTRY_POINT_GROUP = "gradharness.runners"
COMPILE_PREFIX = "compile:"
DEVICES = ("cpu", "cuda")
# Those that take an operator apart, and export. The others pass it on, or know few operators.
_FOR_OPERATORS = ("export", "aot_eager", "inductor")


@functools.cache
def _registered() -> dict[str, str]:
    return {point.name: point.value for point in metadata.entry_points(group=ENTRY_POINT_GROUP)}


def names() -> list[str]:
    return list(dict.fromkeys([*RUNNERS.names, *_registered()]))


@functools.cache
def spec(name: str) -> RunnerSpec:
    """That of a canonical name, which a stored run may have from a plugin that is not here."""
    base = name.partition("+")[0]
    if base in RUNNERS:
        return RUNNERS[base]
    if base.startswith(COMPILE_PREFIX):
        return on_dynamo(base, base.removeprefix(COMPILE_PREFIX))
    return from_plugin(base, _registered().get(base, ""))


def variants(name: str) -> tuple[Variant, ...]:
    return tuple(variant for variant in spec(name).variants if variant.name in name.split("+")[1:])


def wrapper(name: str) -> str:
    """The variant that wraps the module, or nothing."""
    return next((variant.name for variant in variants(name) if variant in WRAPPERS), "")


def canonical(name: str) -> str:
    """The one spelling of a name that results and ids use. An unknown name is an error."""
    base, *typed = name.split("+")
    # A backend's name is case-sensitive, and the built-in names are not.
    base = base.lower() if base.lower() in RUNNERS else base
    if base not in names() and base.removeprefix(COMPILE_PREFIX) in ("", base):
        raise InputError(
            f"unknown runner {base!r}. The runners are {', '.join(names())}, "
            "compile:BACKEND and compile:package.module:function."
        )
    offered = [variant.name for variant in spec(base).variants]
    for variant in typed:
        if variant.lower() not in offered:
            known = ", ".join(f"+{variant}" for variant in offered) or "none"
            raise InputError(f"{base} has no variant {'+' + variant!r}; it has {known}.")
    if {variant.name for variant in WRAPPERS} <= {variant.lower() for variant in typed}:
        raise InputError(f"{name} would wrap the module twice; name a runner for each wrapper.")
    return _with(base, [variant.lower() for variant in typed])


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(canonical, names)))


def defaults(suite: str | None = None, device: str = "cpu") -> tuple[str, ...]:
    """The runners of a run that names none."""
    if suite in ("operators", "deep"):
        return _FOR_OPERATORS
    varied = (
        f"{runner.name}+{variant.name}"
        for runner in RUNNERS
        for variant in runner.by_default
        if suite in variant.suites and device in variant.devices
    )
    return (*(runner.name for runner in RUNNERS if runner.default), *varied)


def packages(names: Iterable[str]) -> set[str]:
    """The top-level packages that hold those of these compilers that come from outside."""
    references = (text for s in map(spec, names) for text in (s.implementation, *s.arguments))
    found = {text.partition(":")[0].partition(".")[0] for text in references if ":" in text}
    return set(filter(str.isidentifier, found)) - {"gradharness", "torch"}


@functools.cache
def bases(name: str, backend: str = "") -> tuple[str, ...]:
    """Each base compiler, plain and then with those of the variants that it has.

    `backend` is the runner whose backend `as_compiled` was given.
    """
    base, *varied = name.split("+")
    below = (*spec(backend).bases, backend) if backend else spec(name).bases
    lower = (s for each in (*below, base) for s in (each, _with(each, varied)))
    return tuple(spelling for spelling in dict.fromkeys(lower) if spelling != name)


def _with(base: str, varied: list[str]) -> str:
    return "+".join([base, *(v.name for v in spec(base).variants if v.name in varied)])
