"""What running one case on one runner gave. Plain values, shared with the worker."""

import functools
from dataclasses import dataclass
from enum import Enum
from pathlib import PurePath
from typing import Any, NamedTuple

from gradharness.core.survey import Survey
from gradharness.core.text import counted, headline, ordinal, percent

_SHOWN_BREAKS = 5


def fields_of(value: Any) -> Any:
    """For `json.dumps`. `dataclasses.asdict` copies every value, and is ten times slower."""
    if isinstance(value, PurePath):
        return str(value)
    return {name: getattr(value, name) for name in value.__dataclass_fields__}


class Word(str, Enum):
    """`enum.StrEnum`, which a worker on Python 3.10 lacks."""

    def __str__(self) -> str:
        return str(self.value)


class Status(Word):
    """In order of precedence: a result has the first that applies."""

    UNAVAILABLE = "unavailable"
    INTERNAL = "internal"
    INVALID = "invalid"
    CRASH = "crash"
    TIMEOUT = "timeout"
    FLAKY = "flaky"
    ERROR = "error"
    MISMATCH = "mismatch"
    UNSUPPORTED = "unsupported"
    NOT_COMPILED = "not_compiled"
    INCONCLUSIVE = "inconclusive"
    AGREE = "agree"


FAILING = frozenset({Status.CRASH, Status.TIMEOUT, Status.ERROR, Status.MISMATCH})
COMPARED = FAILING | {Status.AGREE}
UNTESTED = frozenset(
    {Status.UNSUPPORTED, Status.NOT_COMPILED, Status.INCONCLUSIVE, Status.UNAVAILABLE}
)


# The kind of a crash or timeout that the case caused by itself, before any compiler ran.
IN_EAGER = "in_eager"
# In place of an ambient mode, for what a history does outside its calls.
END_OF_HISTORY = "history"
# How the detail of a result begins that this machine could not have given, whatever the compiler.
LACKS_HARDWARE = "This CPU has no AVX2"
# Stands for the type of an exception by which autograd rejects a use of a tensor.
AUTOGRAD_CHECK = "autograd_check"


_MODES = {
    "grad": "with grad enabled",
    "no_grad": "under no_grad",
    "inference": "under inference_mode",
    "autocast": "autocast",
}
# For each aspect, what differs, in words. The braces stand for a mismatch's `where`.
_THINGS = {
    "requires_grad": "requires_grad of {}",
    "is_inference": "is_inference() of {}",
    "observed_flag": "the True or False returned as {}",
    "value": "the value of {}",
    "gradient": "the gradient of {}",
    "mutation": "{} after the call",
    "aliasing": "the memory of {}",
    "layout": "the strides of {}",
    "randomness": "the random variation of {}",
    "exception": "whether the {} raises",
    "mode_after": "the caller's {} afterwards",
    "process_state": "{} after the call",
    "graph": "the exported graph",
    "optimisation": "the optimisation ({})",
    "crash": "whether the process survives",
    "timeout": "whether the call ends",
}


def as_in_the_model(where: str) -> str:
    """A parameter as `named_parameters` has it. `fn` is only gradharness's name for the model."""
    return where.removeprefix("fn.")


def thing(aspect: str, names: str) -> str:
    return _THINGS.get(aspect, f"the {aspect} of {{}}").format(names)


class Symptom(NamedTuple):
    """How something differs, with no message text, place or number in it."""

    aspect: str
    kind: str

    def __str__(self) -> str:
        return f"{self.aspect}:{self.kind}"


@dataclass(frozen=True)
class Mismatch:
    call: int
    ambient: str
    aspect: str
    kind: str
    where: str
    expected: str
    actual: str
    # A Python expression for the thing that `where` names, for repro scripts.
    access: str = ""
    # For wrong numbers: the largest difference among those shown, and an expression for them.
    gap: float = 0.0
    numbers: str = ""
    # And of the whole tensor: its relative distance from eager's where both are finite, and the
    # number of its other elements that differ.
    error: float | None = None
    not_finite: int = 0
    # For an error that the compiler raised: the file and the function, and the error's first words.
    origin: str = ""
    # For wrong numbers in a generated program, whether they fail dynamo's own `same` when it is
    # given the float64 result. PyTorch's maintainers ask that of a fuzzer's report.
    fails_same: bool | None = None

    @property
    def symptom(self) -> Symptom:
        return Symptom(self.aspect, self.kind)

    @property
    def moment(self) -> str:
        if self.ambient == END_OF_HISTORY:
            return "the history"
        modes = " and ".join(_MODES.get(mode, mode) for mode in self.ambient.split("+"))
        return f"the {ordinal(self.call + 1)} call ({modes})"

    @property
    def subject(self) -> str:
        """What differs, and when."""
        return f"{thing(self.aspect, as_in_the_model(self.where))}, in {self.moment}"

    @property
    def sentence(self) -> str:
        return f"{self.subject}: eager {headline(self.expected)}, compiled {headline(self.actual)}"

    @property
    def site(self) -> tuple[int, Symptom, str]:
        """Equal for the same difference in another run, whose numbers and wording may vary."""
        return self.call, self.symptom, self.where


@dataclass(frozen=True)
class CallResult:
    call: int
    ambient: str
    eager_raised: bool
    raised: bool
    compiled: bool


class Draws(Word):
    """How the two sides are given the same random numbers."""

    # They are left alone.
    OWN = "own"
    # Eager is given Inductor's numbers; or Inductor is given eager's, by `fallback_random`.
    INDUCTORS = "inductor"
    EAGERS = "eager"
    # Both have fixed patterns in place of the random operations.
    PINNED = "pinned"


@dataclass(frozen=True)
class Replay:
    """What a repro needs in order to call a case as the worker did."""

    calls: tuple[str, ...] = ()
    one_build_per_mode: bool = False
    warm_up_calls: int = 0
    # Of `make_inputs`: whether it takes the call's index, the number of its positional arguments,
    # its keywords, and whether it returns them in a namespace.
    takes_index: bool = False
    positional: int = 1
    keywords: tuple[str, ...] = ()
    namespace: bool = False
    # Expressions for what `fn` reaches: modules, and the parameters and tensors that none holds.
    modules: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()
    buffers: tuple[str, ...] = ()
    elements: int = 0
    drew: bool = False
    # How the numbers of the first call that differed were compared.
    draws: Draws = Draws.OWN
    # Whether the case compiles something itself, and whether eager takes cotangents that are not
    # contiguous.
    has_compiled_parts: bool = False
    strided: bool = True
    returns_tensors: bool = True
    # The outputs that backward starts from, as (seed, expression). None if no call returned.
    outputs: tuple[tuple[int, str], ...] | None = None
    # The name of the function that makes the calls, if the case has one.
    history: str = ""
    # TORCH_CONFIG, as assignments.
    settings: tuple[str, ...] = ()
    # What the runner took from TORCH_COMPILE, as keywords in a call; and for `as_compiled`, the
    # built-in backend that it stood on.
    compile_keywords: tuple[str, ...] = ()
    backend: str = ""


@dataclass(frozen=True)
class Extent:
    """How much of a case ran compiled."""

    # The most that one call ran.
    graphs: int
    # Each place once, as `FILE:LINE: reason`.
    breaks: tuple[str, ...] = ()
    # Of the operations of eager's forward calls. None where that was not measured.
    share: float | None = None

    @property
    def shortfall(self) -> list[str]:
        """A sentence unless all of it ran compiled in one graph, or none of it did."""
        if not self.graphs or not (self.breaks or self.share not in (None, 1)):
            return []
        graphs = counted(self.graphs, "graph")
        text = f"it ran as {graphs}"
        if self.share is not None:
            text = f"{percent(self.share)} of eager's operations ran compiled, in {graphs}"
        if self.breaks:
            shown = [f"{at} ({why})" for at, _, why in (b.partition(": ") for b in self.breaks)]
            places = ", ".join(shown[:_SHOWN_BREAKS] + ["..."] * (len(shown) > _SHOWN_BREAKS))
            text += f", with {counted(len(self.breaks), 'graph break')}: {places}"
        return [text]


class Raised(NamedTuple):
    """An error of the compiled side."""

    # As a mismatch has it.
    message: str
    # The innermost one in the compiler, as FILE:LINE in FUNCTION.
    frame: str
    traceback: str


@dataclass(frozen=True)
class Remarks:
    """What the compiled side showed besides its results."""

    # Those that eager does not give.
    warnings: tuple[str, ...] = ()
    # As the compiler captured them, if they are short.
    graphs: tuple[str, ...] = ()
    errors: tuple[Raised, ...] = ()
    # Those that the program did not ask for.
    graph_breaks: int = 0


class CheckScope(Word):
    """What `watch` ran again in eager."""

    CALL = "call"
    GRAPHS = "graphs"


# The status of a checked call for which eager could not be run.
UNCHECKED = "unchecked"


@dataclass(frozen=True)
class CheckedCall:
    """A call of a watched program that was due for a check."""

    call: int
    ambient: str
    # The ambient mode with "train" or "eval", by which a finding is known.
    state: str
    # Why it was due.
    reason: str
    scope: CheckScope
    # A `Status`, or `UNCHECKED`.
    status: str
    # The worst tensor, its relative distance from eager, and eager's own from a float64 run.
    where: str = ""
    error: float | None = None
    eager_error: float | None = None
    # Whether that distance is a mismatch.
    is_fault: bool = False
    resolution: float | None = None
    has_gradients: bool = False


@dataclass(frozen=True)
class Watched:
    """How far the verdict on something that a watched program compiled reaches."""

    rank: int = 0
    calls_made: int = 0
    checks: tuple[CheckedCall, ...] = ()
    graphs_run: int = 0
    graphs_checked: int = 0
    # Those that eager gave as zeros in every check, and in which a lost gradient cannot show.
    zero_gradients: tuple[str, ...] = ()

    @property
    def calls_checked(self) -> int:
        skipped = (UNCHECKED, Status.NOT_COMPILED, Status.UNSUPPORTED)
        return sum(check.status not in skipped for check in self.checks)


@functools.lru_cache(maxsize=1 << 14)
def _shared(value: Any) -> Any:
    """A run holds few distinct ones, hundreds of thousands of times."""
    return value


@dataclass(frozen=True)
class Outcome:
    status: Status
    detail: str
    calls: tuple[CallResult, ...] = ()
    mismatches: tuple[Mismatch, ...] = ()
    # The first exception that eager raised, if any.
    eager_error: str = ""
    replay: Replay = Replay()
    seconds: float = 0.0
    # The smallest relative error of a whole output or gradient that would have been reported.
    resolution: float | None = None
    # What was left out of the comparison, and why.
    uncompared: tuple[str, ...] = ()
    # Where gradharness itself failed.
    traceback: str = ""
    # For a compiler with several code generators, those that it used.
    executors: tuple[str, ...] = ()
    extent: Extent | None = None
    # Many warnings are given once in a process, so only a fresh one's list is whole.
    remarks: Remarks | None = None
    # Of a generated case, the graphs that dynamo gave the backend. None where that is not known,
    # and an empty one for a graph that may be unlike any other.
    graph_digests: tuple[str, ...] | None = None
    # Only from `watch`. Not named `watched`, by which an outcome of journal format 1 is known.
    in_program: Watched | None = None
    # Differences that are only notes, as strides are in a user's own code. They fail nothing.
    noted: tuple[Mismatch, ...] = ()
    # The answers to `ListParts` and to `Grow`, whose program is as `grammar.tree.encode` writes it.
    survey: Survey | None = None
    grown: str = ""

    def __post_init__(self) -> None:
        shared = ("calls", "replay", "extent")
        vars(self).update({name: _shared(getattr(self, name)) for name in shared})

    @property
    def call_states(self) -> dict[int, str]:
        """Of a watched program, the state of each checked call, by its number."""
        checks = self.in_program.checks if self.in_program else ()
        return {check.call: check.state for check in checks}


class Target(NamedTuple):
    """Where a case runs."""

    runner: str
    device: str
    env: str


class Evaluation(NamedTuple):
    """What the engine has run: the task's digest, and whether it had a process to itself."""

    digest: str
    target: Target
    fresh: bool
    outcome: Outcome


@dataclass(frozen=True)
class Result:
    case: str
    target: Target
    outcome: Outcome
