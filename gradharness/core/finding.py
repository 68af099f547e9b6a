"""A finding: one distinct fault, as seen on one device in one environment. Plain values."""

import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gradharness.core.case import Case, WatchedCase
from gradharness.core.result import Mismatch, Outcome, Raised, Symptom, Target, Word
from gradharness.core.runner_specs import as_the_user_named_it
from gradharness.core.text import literal


class Severity(Word):
    """Worst first."""

    CRITICAL = "critical"
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


class State(Word):
    """The most pressing first."""

    # It is back after its fix, or one of its results is worse than the baseline's.
    REGRESSION = "regression"
    NEW = "new"
    # The baseline accepts it on another version or device.
    SPREADING = "spreading"
    ACCEPTED = "accepted"
    FIXED = "fixed"


class Label(Word):
    UNKNOWN = "unknown"
    BUG = "bug"
    # Upstream documents it, so it is not worth a report. It breaks a program as a bug does.
    LIMITATION = "limitation"
    INTENDED = "intended"


class Member(NamedTuple):
    """A mismatch that the finding accounts for: its result, and its place among that result's."""

    case: str
    runner: str
    position: int
    # False where the mismatch has several faults behind it, and its row names another.
    main: bool = True


@dataclass(frozen=True)
class Diagnosis:
    """What further runs of a witness showed."""

    # Whether the compiler warned at the time. None if that was not measured.
    warned: bool | None = None
    # The other runners on which it shows.
    hits: tuple[str, ...] = ()
    # The setting that removes it, as an assignment.
    goes_away_with: str = ""
    # The torch on which those two were sought, if they were.
    tried_on: str = ""
    # Whether they come from a known entry's example, and not from this witness.
    stored: bool = False


@dataclass(frozen=True)
class Change:
    """A workaround that gradharness can try. Exactly one of its four kinds is given."""

    # A setting of torch's, and the value to give it.
    setting: str = ""
    value: bool | int | float | str | None = None
    # A context, and the one to use in its place.
    context: str = ""
    by: str = ""
    # To detach what the block at fault assigns or returns.
    detach: bool = False
    # To export with strict=True.
    strict: bool = False

    def __post_init__(self) -> None:
        if sum(map(bool, (self.setting, self.context, self.detach, self.strict))) != 1:
            raise ValueError("give one of 'setting', 'context', 'detach' and 'strict'")
        if self.context and {self.context, self.by} != {"no_grad", "inference_mode"}:
            raise ValueError("'context' and 'by' must be 'no_grad' and 'inference_mode'")

    @property
    def statement(self) -> str:
        value = literal(self.value) if isinstance(self.value, str) else self.value
        return f"{self.setting} = {value}"

    @property
    def sentence(self) -> str:
        if self.setting:
            return f"Set {self.statement}."
        if self.context:
            return f"Use {self.by} in place of {self.context}."
        return "Detach the results of the block." if self.detach else "Export with strict=True."


@dataclass(frozen=True)
class Known:
    """What a known-differences file says of a finding."""

    name: str = ""
    label: Label = Label.UNKNOWN
    reason: str = ""
    link: str = ""
    evidence: str = ""
    workaround: str = ""
    # Each a library and its version, such as "torch 2.8".
    first_seen: str = ""
    fixed_in: str = ""
    # What was looked through for a report of it.
    searched: str = ""
    # The range of torch outside which the entry says nothing, if it has one.
    torch: str = ""
    # The part of the workaround that can be tried.
    change: Change | None = None
    # A release before `first_seen` that was run, and did not have the fault.
    absent_in: str = ""

    @property
    def history(self) -> str:
        parts = []
        if self.first_seen and self.absent_in:
            parts.append(f"absent in {self.absent_in}, first seen in {self.first_seen}")
        elif self.first_seen:
            parts.append(f"already in {self.first_seen} (no older release is known to be clean)")
        if self.fixed_in:
            parts.append(f"fixed in {self.fixed_in}")
        return ", ".join(parts)


@dataclass(frozen=True)
class Fix:
    """What a user can change so that a fault no longer shows."""

    # Each an instruction that says where the code goes, and the code to paste, if there is any.
    steps: tuple[tuple[str, str], ...]
    # What came of running that very code in a fresh process, as a sentence.
    tried: str = "This was not tried on this program."


class Confirmed(Word):
    YES = "yes"
    NO = "no"
    NOT_RUN = "not run"


@dataclass(frozen=True)
class Repro:
    """A finding's script, and whether it showed the fault when it was run."""

    script: str = ""
    confirmed: Confirmed = Confirmed.NOT_RUN
    # What it did instead.
    problem: str = ""
    # The end of what it printed, and what torch's collect_env printed in the same environment.
    output: str = ""
    environment: str = ""
    # The same as a regression test, if that was run and failed as it should.
    test: str = ""


@dataclass(frozen=True)
class Smaller:
    """A case that shows a witness's fault with less of the user's model in it."""

    witness: Case
    outcome: Outcome
    mismatch: Mismatch


@dataclass(frozen=True)
class Location:
    """Where in a user's code the sides first part, as experiments showed."""

    # As FILE:LINE; and what stands there, which is a context's name, "operation" or "call".
    source: str = ""
    what: str = ""
    # That line and its neighbours, each with its number.
    excerpt: tuple[tuple[int, str], ...] = ()
    # The submodule's path and its class. Nothing if no part of the case shows the fault by itself.
    module: str = ""
    cls: str = ""
    smaller: Smaller | None = None
    # A tiny program that shows the same, and whose known entry the finding has.
    twin: str = ""
    fix: Fix | None = None


@dataclass(frozen=True)
class Finding:
    id: str
    title: str
    # Its runner is the component at fault.
    target: Target
    symptom: Symptom
    # What the smallest program needs to show the fault, or for a file all that the file uses.
    trigger: tuple[str, ...]
    severity: Severity
    grad_related: bool
    # The smallest case that shows it, what that gave in a fresh process, and the telling mismatch.
    witness: Case
    outcome: Outcome
    mismatch: Mismatch
    # What the witness gives on each base compiler and on the one at fault, as (runner, status).
    ladder: tuple[tuple[str, str], ...] = ()
    members: tuple[Member, ...] = ()
    state: State = State.NEW
    known: Known = Known()
    # Orders the witnesses of one fault, so that a merge picks the one that a single run would.
    size: tuple[Any, ...] = ()
    # False if shrinking ran out of steps, so that the id may stand for a fault that has another.
    minimal: bool = True
    repro: Repro = Repro()
    diagnosis: Diagnosis = Diagnosis()
    location: Location = Location()
    # Whether its known entry is a guess from the words in a file, which excuses nothing.
    is_label_guessed: bool = False
    # How its results are worse than the baseline's: the first few, each as a sentence.
    worse: tuple[str, ...] = ()
    # Of a watched call, what the fault led to in a replay with a backward pass from every output.
    consequences: tuple[Mismatch, ...] = ()

    def __post_init__(self) -> None:
        # It names files, and may come from someone else's journal or baseline.
        if not re.fullmatch(r"[\w-]+", self.id):
            raise ValueError(f"{self.id!r:.80} is not a finding's id")

    @property
    def heading(self) -> str:
        """The compiler and the title. A title that an earlier release stored begins with both."""
        return f"{self.compiler}: {self.title.removeprefix(f'{self.target.runner}: ')}"

    @property
    def compiler(self) -> str:
        return as_the_user_named_it(self.target.runner)

    @property
    def smallest(self) -> "Finding":
        """As its repro shows it: in the submodule, if it was narrowed to one."""
        if (smaller := self.location.smaller) is None:
            return self
        shown = {"outcome": smaller.outcome, "mismatch": smaller.mismatch}
        return replace(self, witness=smaller.witness, symptom=smaller.mismatch.symptom, **shown)  # type: ignore[arg-type]

    @property
    def is_watched(self) -> bool:
        """Whether `watch` saw it in a call that the program made, and that is over."""
        return isinstance(self.witness, WatchedCase) and bool(self.witness.name)

    @property
    def has_repro(self) -> bool:
        """A finding of `watch` has one only if a replay has shown it."""
        return not self.is_watched or self.location.smaller is not None

    @property
    def to_run_again(self) -> "Finding":
        """The finding with a witness that a worker can run."""
        return self.smallest if self.is_watched else self

    @property
    def excused(self) -> bool:
        """An intended difference still breaks a user's own model."""
        is_intended = self.known.label is Label.INTENDED and not self.is_label_guessed
        return is_intended and not self.witness.is_users

    @property
    def raised(self) -> Raised | None:
        """Where the compiled side raised, if that is the fault."""
        errors = self.outcome.remarks.errors if self.outcome.remarks else ()
        return next((error for error in errors if error.message == self.mismatch.actual), None)

    @property
    def present(self) -> bool:
        return self.state is not State.FIXED

    @property
    def fails_run(self) -> bool:
        return self.state is State.REGRESSION or (self.state is State.NEW and not self.excused)
