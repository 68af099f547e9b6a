"""What a runner is given, what it returns, and how one is found."""

from __future__ import annotations

import abc
import contextlib
import enum
import functools
import os
import pkgutil
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from gradharness.core import runner_names
from gradharness.core.options import Options
from gradharness.worker.runners.graphs import Graphs
from gradharness.worker.state.failure import chain, text_of
from gradharness.worker.state.watched import WatchedState

Backend = Callable[[torch.fx.GraphModule, list[Any]], Callable[..., Any]]


class Unavailable(Exception):
    """The compiler is not there. The message is a whole sentence, and is shown as it is."""


class Freezing(enum.Enum):
    """Whether a call's parameters were made constants. The most telling comes first."""

    # It has parameters and runs wholly with grad off, and still was not frozen.
    SKIPPED = "not frozen"
    DONE = "frozen"
    NOT_DUE = "not due"


@dataclass(frozen=True)
class Subject:
    """The function to compile, the first call's inputs, and what the function reaches."""

    fn: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    state: WatchedState
    # The case's, among which are its own keywords for the compilers.
    options: Options = field(default_factory=lambda: Options.read({}))
    # Whether to note a digest of each graph that dynamo makes.
    wants_digests: bool = False

    @classmethod
    def of(cls, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Subject:
        return cls(fn, args, kwargs, WatchedState.of(fn))


@dataclass(frozen=True)
class Compiled:
    call: Callable[..., Any]
    # How often compiled code has run so far. A call that does not raise it did not compile.
    executions: Callable[[], int]
    graph_defects: tuple[str, ...] = ()
    # How often it has compiled so far, for a compiler that can do so again in a later call.
    compiles: Callable[[], int] = lambda: 0
    # Asked once after each call.
    freezing: Callable[[], Freezing] = lambda: Freezing.NOT_DUE
    is_whole: bool = False
    # Entered around each call and each backward; and if it compiles those, how many it has run.
    context: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
    backward_executions: Callable[[], int] | None = None
    # For a compiler with several code generators, the names of those that the last call used.
    executors: Callable[[], frozenset[str]] = frozenset
    # For a compiler that makes no FX graph, the one that the last call ran, to be printed.
    graph: Callable[[], object] = str
    # For a compiler that splits a call into several graphs, with Python between them.
    graphs: Graphs | None = None

    @classmethod
    def whole(cls, call: Callable[..., Any], graph_defects: tuple[str, ...] = ()) -> Compiled:
        """For an artefact with no way to fall back to Python, so that each call is an execution."""
        counter = Counter()
        return cls(counter.wrap(call), counter, graph_defects, is_whole=True)


class Counter:
    """Counts the executions of the functions that it has wrapped."""

    def __init__(self) -> None:
        self._count = 0

    def __call__(self) -> int:
        return self._count

    def wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*args: Any, **kwargs: Any) -> Any:
            self._count += 1
            return function(*args, **kwargs)

        return counted


@dataclass(frozen=True)
class Refusal:
    """An error by which a compiler declines a program, as opposed to failing on it."""

    # A regular expression, searched for in "ExceptionType: message".
    pattern: str
    stages: tuple[str, ...] = ("build", "call")
    # Whether it counts too if the compiler caught it, and raised another error in its place.
    when_caught: bool = False
    # Whether the case's tensors cannot be read after it, so that no later call is made.
    ends_case: bool = False

    def fits(self, error: BaseException, stage: str) -> bool:
        texts = map(text_of, chain(error, self.when_caught))
        return stage in self.stages and any(re.search(self.pattern, t, re.DOTALL) for t in texts)


class Runner(abc.ABC):
    """Made once in each worker. An exception from `__init__` makes the runner `unavailable`."""

    # For tracers, whose result is specialised to the mode that it was built under.
    one_build_per_mode = False
    # Whether compiled code draws the same random numbers as eager from the same seed.
    same_random = True
    # If so, it may take seeds from the generator in place of numbers, as Inductor does.
    may_be_inductor = False
    # If so, repeated calls are profiled, which is the only way to see its guards fall back.
    may_run_torchscript = False
    # Whether `build` only reads the source, so that a refusal leaves nothing behind in the process.
    reads_source = False
    # How often a call must be made before it runs as it does from then on.
    warm_up_calls = 0
    refusals: tuple[Refusal, ...] = ()
    # What had to be patched for the compiler to work here, for the report.
    shims: tuple[str, ...] = ()
    devices: tuple[str, ...] = runner_names.DEVICES

    @property
    def is_tracer(self) -> bool:
        """Whether it runs the Python only as it builds, and so drops its side effects by design."""
        return self.one_build_per_mode

    @abc.abstractmethod
    def build(self, subject: Subject) -> Compiled:
        """Called under the first call's ambient mode."""

    def keywords(self, options: Options) -> dict[str, Any]:
        """Those of TORCH_COMPILE that it follows."""
        return {}

    def reset(self) -> None:  # noqa: B027 - most compilers have nothing to forget
        """Forgets earlier cases."""

    def versions(self) -> dict[str, str]:
        """The versions of the libraries under test, besides torch."""
        return {}

    def is_refusal(self, error: BaseException, stage: str) -> bool:
        return any(refusal.fits(error, stage) for refusal in self.refusals)


def resolve(reference: str) -> Any:
    """The object that `package.module:name` names, looked for in the working directory too."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    return pkgutil.resolve_name(reference)


@functools.cache
def load(name: str) -> Runner:
    spec = runner_names.spec(name := runner_names.canonical(name))
    reference = re.sub(r"^\.", f"{__package__}.", spec.implementation)
    runner = resolve(reference)(*spec.arguments, *name.split("+")[1:])
    if not isinstance(runner, Runner):
        raise TypeError(f"{reference} is not a subclass of gradharness.worker.runners.Runner")
    return runner
