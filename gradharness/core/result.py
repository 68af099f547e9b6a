"""What running one case on one runner gave. Plain values, shared with the worker."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple


def fields_of(value: Any) -> dict[str, Any]:
    """For `json.dumps`. `dataclasses.asdict` copies every value, and is ten times slower."""
    return {name: getattr(value, name) for name in value.__dataclass_fields__}


class Word(str, Enum):
    """`enum.StrEnum`, which a worker on Python 3.10 lacks."""

    def __str__(self) -> str:
        return str(self.value)


class Status(Word):
    """In order of precedence: a result has the first that applies."""

    UNAVAILABLE = "unavailable"
    INVALID = "invalid"
    CRASH = "crash"
    TIMEOUT = "timeout"
    FLAKY = "flaky"
    ERROR = "error"
    MISMATCH = "mismatch"
    UNSUPPORTED = "unsupported"
    NOT_COMPILED = "not_compiled"
    AGREE = "agree"


FAILING = frozenset({Status.CRASH, Status.TIMEOUT, Status.ERROR, Status.MISMATCH})
COMPARED = FAILING | {Status.AGREE}
UNTESTED = frozenset({Status.UNSUPPORTED, Status.NOT_COMPILED, Status.UNAVAILABLE})


class Aspect(Word):
    REQUIRES_GRAD = "requires_grad"
    IS_INFERENCE = "is_inference"
    OBSERVED_FLAG = "observed_flag"
    MODE_AFTER = "mode_after"
    VALUE = "value"
    GRADIENT = "gradient"
    MUTATION = "mutation"
    EXCEPTION = "exception"
    PROCESS_STATE = "process_state"
    CRASH = "crash"
    TIMEOUT = "timeout"
    OPTIMISATION = "optimisation"
    GRAPH = "graph"


# The kind of a crash or timeout that the case caused by itself, before any compiler ran.
IN_EAGER = "in_eager"
# Stands for the type of an exception by which autograd rejects a use of a tensor.
AUTOGRAD_CHECK = "autograd_check"


class Symptom(NamedTuple):
    """How something differs, with no message text, place or number in it."""

    aspect: Aspect
    kind: str

    def __str__(self) -> str:
        return f"{self.aspect}:{self.kind}"


@dataclass(frozen=True)
class Mismatch:
    call: int
    ambient: str
    aspect: Aspect
    kind: str
    where: str
    expected: str
    actual: str
    # A Python expression for the thing that `where` names, for repro scripts.
    access: str = ""
    # For wrong numbers, the largest difference.
    gap: float = 0.0

    @property
    def symptom(self) -> Symptom:
        return Symptom(self.aspect, self.kind)

    @property
    def site(self) -> tuple[int, Symptom, str]:
        """Equal for the same difference in another run, whose numbers and wording may vary."""
        return self.call, self.symptom, self.where

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Mismatch:
        return cls(**{**data, "aspect": Aspect(data["aspect"])})


@dataclass(frozen=True)
class CallResult:
    call: int
    ambient: str
    eager_raised: bool
    raised: bool
    compiled: bool


# A run holds few distinct ones, hundreds of thousands of times.
_shared_call = functools.cache(CallResult)


@dataclass(frozen=True)
class Outcome:
    status: Status
    detail: str
    calls: tuple[CallResult, ...] = ()
    mismatches: tuple[Mismatch, ...] = ()
    # The first exception that eager raised, if any.
    eager_error: str = ""
    # Expressions for the modules and tensors that `fn` reaches, which an export repro registers.
    watched: tuple[str, ...] = ()
    # Where there are mismatches, the outputs that backward starts from, as (seed, expression).
    outputs: tuple[tuple[int, str], ...] = ()
    seconds: float = 0.0

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Outcome:
        parsed = {
            "status": Status(data["status"]),
            "calls": tuple(_shared_call(**call) for call in data["calls"]),
            "mismatches": tuple(map(Mismatch.from_json, data["mismatches"])),
            "watched": tuple(data["watched"]),
            "outputs": tuple(map(tuple, data["outputs"])),
        }
        return cls(**{**data, **parsed})


class Target(NamedTuple):
    """Where a case runs."""

    runner: str
    device: str
    env: str


class Evaluation(NamedTuple):
    """What the engine has run: the case's digest, and whether it had a process to itself."""

    digest: str
    target: Target
    fresh: bool
    outcome: Outcome


@dataclass(frozen=True)
class Result:
    case: str
    target: Target
    outcome: Outcome
