"""`check`, `assert_agrees` and `load`."""

import functools
import inspect
import math
import os
import re
import tempfile
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gradharness.app import session
from gradharness.collect.histories import refuse_unknown
from gradharness.core import limits, runner_names
from gradharness.core.case import DEFAULT_CALLS, Case
from gradharness.core.errors import InputError
from gradharness.core.options import BadOption, Options
from gradharness.core.request import SKIPPABLE, Request
from gradharness.core.result import Status
from gradharness.core.runner_specs import AS_COMPILED
from gradharness.report import advice
from gradharness.report.result import Report
from gradharness.store import folder, journal
from gradharness.triage.review import Expectations

PathLike = str | os.PathLike[str]


def check(
    fn: Callable[..., Any] | Case,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    runners: str | Sequence[str] | None = None,
    calls: Sequence[str] = DEFAULT_CALLS,
    rtol: float | None = None,
    atol: float | None = None,
    ignore: str | Sequence[str] = (),
    backward: bool = True,
    raises: bool = False,
    histories: str | Sequence[str] = (),
    name: str | None = None,
    timeout: float | None = None,
    memory: float = limits.DEFAULT_MEMORY_GIB,
    jobs: int = 1,
    known: PathLike | Sequence[PathLike] = (),
    out: PathLike | None = None,
    compile: Mapping[str, Any] | None = None,
    config: Mapping[str, Any] | None = None,
    skip: str | Sequence[str] = (),
) -> Report:
    """Runs `fn(*args, **kwargs)` eagerly and on each runner, and reports what differs.

    Everything runs on copies in other processes, so nothing of the caller's is changed.

    Args:
        fn: A module, function, closure or bound method, compiled or not; or a case from
            `gradharness.strategies`.
        args: A tuple of arguments, one tensor, a dict of keywords, or a `make_inputs` function.
        kwargs: Keywords beside a tuple of arguments.
        runners: Their names, as for `--runner`. By default "as_compiled" for what is compiled
            already or is given a backend, and otherwise "inductor".
        calls: The ambient mode of each call: "grad", "no_grad" or "inference", with or
            without "+autocast".
        rtol, atol: Tolerances, in place of the dtype's.
        ignore: Patterns of `where` to leave out, such as "output[1]".
        backward: False for a function that runs its own.
        raises: True for one that is meant to raise in every call.
        histories: Names of histories, or "all". Each adds a row, `NAME@HISTORY`.
        name: The case's name in the tables and in finding ids. By default the callable's.
        timeout, memory: Seconds and GiB, for each runner.
        jobs: Runners at once. Each holds a copy of the model.
        known: Your own known-differences files.
        out: A folder for the HTML report, the CSV files and the repro scripts.
        compile: Keywords for torch.compile, as TORCH_COMPILE.
        config: Settings beside those in force, as {"torch._inductor.config.NAME": value}.
        skip: Steps to leave out, to save time: "narrowing", "diagnosis" or "repros".

    Raises:
        InputError: An argument is bad, or an object cannot be sent to the worker. It is named.
    """
    options = _options(calls, rtol, atol, ignore, backward, raises, compile, config)
    request = Request(
        runners=_runners(("inductor",) if runners is None else runners),
        histories=_histories(histories),
        skip=_steps(skip),
        jobs=_positive("jobs", jobs, limits.JOBS, (int,)),
        timeout=timeout if timeout is None else _positive("timeout", timeout),
        memory=_positive("memory", memory),
        known=tuple(map(Path, [known] if isinstance(known, str | os.PathLike) else known)),
    )
    expected = Expectations.load(None, request.known)
    target = None if out is None else Path(out)
    if target is not None:
        folder.check_run_folder(target)
    if isinstance(fn, Case):
        if args != () or kwargs or options != Options.read({}):
            raise InputError("a drawn case has its own inputs, calls and tolerances")
        return Report(session.run(fn, request, expected, target))
    with tempfile.TemporaryDirectory(prefix="gradharness-") as scratch:
        # Imported here because it needs torch, which `load` does not.
        from gradharness.live.case import live_case, taken_apart

        inputs = _inputs(args, kwargs)
        fn, options, is_own = taken_apart(_callable(fn), inputs, options)
        if runners is None and is_own:
            request = replace(request, runners=(AS_COMPILED,))
        live = live_case(fn, inputs, options, name or _name(fn), Path(scratch), target)
        for warning in (*live.case.omitted, *_unheeded_mode(calls)):
            warnings.warn(warning, stacklevel=2)
        request = replace(request, devices=(live.device,))
        run = session.run(live.case, request, expected, target, live.deliver, live.gpu)
    for result in run.results.values():
        if result.outcome.status is Status.INVALID:
            cause = result.outcome.detail.removeprefix(live.case.path).split(": ", 1)[-1]
            raise InputError(f"{live.case.id} cannot be run in the worker: {cause}")
    for warning in advice.eager_errors(run):
        warnings.warn(warning, stacklevel=2)
    return Report(run)


def assert_agrees(
    fn: Callable[..., Any] | Case,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Report:
    """As `check`, but raises AssertionError unless every runner's status is `agree`."""
    __tracebackhide__ = True
    report = check(fn, args, kwargs, **options)
    if not report.agrees:
        raise AssertionError(str(report))
    return report


def load(path: PathLike) -> Report:
    """The report of a run's folder, whether `run`, `report` or `check` wrote it."""
    return Report(journal.read(Path(path)))


def _options(*values: Any) -> Options:
    try:
        names = ("CALLS", "RTOL", "ATOL", "IGNORE", "BACKWARD", "RAISES")
        given = dict(zip(names, values, strict=False))
        for name, table in zip(
            ("TORCH_COMPILE", "TORCH_CONFIG"), values[len(names) :], strict=True
        ):
            given[name] = dict(table or {}) if isinstance(table, Mapping | None) else table
        return Options.read(given)
    except BadOption as bad:
        raise InputError(f"{bad.name.removeprefix('TORCH_').lower()} {bad.problem}") from None


def _unheeded_mode(calls: Sequence[str]) -> list[str]:
    import torch

    is_unheeded = calls is DEFAULT_CALLS and not torch.is_grad_enabled()
    return [
        "grad is off around check, but its calls run in every mode unless `calls` names them"
    ] * is_unheeded


def _runners(runners: str | Sequence[str]) -> tuple[str, ...]:
    names = [runners] if isinstance(runners, str) else list(runners)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(
            f"runners must be one or more names, such as ['inductor'], not {runners!r}"
        )
    return runner_names.distinct(names)


def _histories(histories: Any) -> tuple[str, ...]:
    names = [histories] if isinstance(histories, str) else histories
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"histories must be a list of names, or 'all', not {histories!r:.80}")
    refuse_unknown(names)
    return tuple(names)


def _steps(skip: Any) -> tuple[str, ...]:
    names = [skip] if isinstance(skip, str) else skip
    if not isinstance(names, list | tuple) or any(name not in SKIPPABLE for name in names):
        raise InputError(f"skip must be some of {', '.join(SKIPPABLE)}, not {skip!r:.80}")
    return tuple(names)


def _positive(
    name: str, value: Any, most: float = math.inf, kinds: tuple[type, ...] = (int, float)
) -> Any:
    if type(value) not in kinds or not 0 < value < math.inf or value > most:
        limit = f" of at most {most}" if most < math.inf else ""
        raise InputError(f"{name} must be a positive number{limit}, not {value!r:.80}")
    return value


def _callable(fn: Any) -> Callable[..., Any]:
    if isinstance(fn, type):
        raise InputError(f"{fn.__name__} is a class; pass an instance, as in {fn.__name__}()")
    if not callable(fn):
        raise InputError(f"fn must be callable, not {type(fn).__name__}")
    return fn  # type: ignore[no-any-return]


def _inputs(args: Any, kwargs: Mapping[str, Any] | None) -> Any:
    import torch

    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise InputError(f"kwargs must be a dict of keywords, not {type(kwargs).__name__}")
    keywords = dict(kwargs or {})
    if inspect.isfunction(args) and not keywords:
        return args
    if isinstance(args, Mapping):
        args, keywords = (), {**args, **keywords}
    elif isinstance(args, torch.Tensor):
        args = (args,)
    if not isinstance(args, tuple | list) or not all(isinstance(key, str) for key in keywords):
        raise InputError(
            f"args must be a tuple of arguments or a dict of keywords, not {type(args).__name__}"
            " (for one argument, write `(x,)`)"
        )
    return types.SimpleNamespace(args=tuple(args), kwargs=keywords)


def _name(fn: Any) -> str:
    fn = getattr(fn, "func", fn) if isinstance(fn, functools.partial) else fn
    name = fn.__qualname__ if inspect.isroutine(fn) else type(fn).__name__
    return re.sub(r".*<locals>\.|[<>]", "", name)
