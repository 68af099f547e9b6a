"""What a side is asked to do, and what it records. Both cross between processes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gradharness.core.case import Case
from gradharness.core.options import Options
from gradharness.core.result import END_OF_HISTORY, Draws, Remarks, Replay
from gradharness.core.survey import Survey
from gradharness.worker.runners.base import Freezing
from gradharness.worker.state.failure import Failure
from gradharness.worker.state.snapshot import Snapshot


class SideLost(Exception):
    """The process of a run that only measures rounding has died."""


class Unfit(Exception):
    """The case cannot be put to this runner. The message says why."""


class Nudge(NamedTuple):
    seed: int
    # By as much as 16 bits round, and not in the last place of a float32.
    coarse: bool = False


@dataclass(frozen=True)
class Side:
    """One fresh load of a case, and the calls to make on it."""

    case: Case
    runner: str
    device: str
    # Only the calls under this ambient mode; "first" stands for the first call's. None for all.
    only: str | None = None
    # Leave out the calls with grad on, and every backward.
    for_inference: bool = False
    # How often each call is made before the one that is recorded.
    warm_up_calls: int = 0
    # Convert the state and inputs to float64, and with `wide_default` what factories make too.
    wide: bool = False
    wide_default: bool = False
    # How the state and inputs are moved before that.
    nudge: Nudge | None = None
    draws: Draws = Draws.OWN
    # Run as eager what the case compiles itself.
    uncompiled: bool = False
    # Whether every other call's cotangents are laid out otherwise than contiguously.
    strided: bool = True
    # Whether backward also starts from what the call left in the state; and if eager has found
    # them already, from which of those in each call.
    from_state: bool = True
    state_roots: Mapping[int, tuple[str, ...]] | None = None
    # For a compiled side, the internals that the case itself changes when it runs eagerly.
    own_changes: frozenset[str] | None = None
    # In place of the case's calls, only the one with this index, and under this mode.
    single_call: tuple[int, str] | None = None
    # In place of the case's calls, each of these many times over, to see how its results vary.
    sampled: tuple[tuple[int, str], ...] = ()
    # The descriptor of the file in which all the sides keep their large tensors.
    spill: int | None = None
    # False where the case was recorded, and turns out to run its own.
    backward: bool = True
    # The variant that wraps the module; and whether DDP and FSDP are left off, the case's own too.
    wrapper: str = ""
    bare: bool = False
    # Whether to count the operations of each forward call.
    counted: bool = False
    # Whether to note its warnings, graphs and tracebacks.
    listens: bool = False
    # The compiler's settings to turn off.
    turned_off: tuple[str, ...] = ()
    # Whether to list the parts of the case that run, in place of recording what they give.
    surveys: bool = False

    @property
    def measures_rounding(self) -> bool:
        return self.wide or self.nudge is not None


@dataclass
class Observation:
    """What one call did."""

    call: int
    ambient: str
    failure: Failure | None = None
    compiled: bool = False
    # None unless a backward ran that the compiler was to compile.
    backward_compiled: bool | None = None
    executors: frozenset[str] = frozenset()
    # Whether it ran a CUDA graph otherwise than by a replay: to warm it up, or to record it.
    missed_replay: bool = False
    # How many graphs it ran; and how many operations outside them, if those were counted.
    graphs: int = 0
    operations: int | None = None
    # Where the compiler has broken a graph so far, and why.
    breaks: tuple[str, ...] = ()
    outputs: dict[str, Snapshot] = field(default_factory=dict)
    state: dict[str, Snapshot] = field(default_factory=dict)
    gradients: dict[str, Snapshot] = field(default_factory=dict)
    # The plain Python state that this call or an earlier one changed.
    values: dict[str, Snapshot] = field(default_factory=dict)
    # For two outputs or tensors of the state, whether they are one object or only share memory.
    aliases: dict[tuple[str, str], str] = field(default_factory=dict)
    # The names in `state` that the next call will see again; those whose version counter rose;
    # those that were given anew or written to; and those from which backward started.
    persistent: frozenset[str] = frozenset()
    bumped: frozenset[str] = frozenset()
    written: frozenset[str] = frozenset()
    state_roots: tuple[str, ...] = ()
    # By (group, where) and then by statistic, its value in each repeat of the call.
    variation: dict[tuple[str, str], dict[str, list[float]]] = field(default_factory=dict)
    modes_before: dict[str, bool] = field(default_factory=dict)
    modes_after: dict[str, bool] = field(default_factory=dict)
    internals_before: dict[str, str] = field(default_factory=dict)
    changed_internals: dict[str, str] = field(default_factory=dict)
    graph_defects: tuple[str, ...] = ()
    freezing: Freezing = Freezing.NOT_DUE
    # What this call hit when it was repeated after warm-up.
    cache_miss: str = ""
    # A digest of the random state after the call, or nothing if the call drew no numbers.
    drew: str = ""
    # Whether, drawing as Inductor does, it could have reached that state with other numbers.
    drew_ambiguously: bool = False
    # The names in `state` that a lazy module had yet to initialise when the call began.
    were_lazy: frozenset[str] = frozenset()
    # Whether a later call in the same process would give false mismatches.
    broke_process: bool = False
    failed_when_repeated: bool = False
    # At the end of a history, whether it made more calls than are recorded.
    unrecorded: bool = False

    @property
    def is_end(self) -> bool:
        return self.ambient == END_OF_HISTORY

    @property
    def returned(self) -> bool:
        return self.failure is None or self.failure.stage == "backward"

    @property
    def skipped_freezing(self) -> bool:
        return self.freezing is Freezing.SKIPPED

    @property
    def left_process_clean(self) -> bool:
        failed = (self.failure and not self.failure.harmless) or self.failed_when_repeated
        return not (failed or self.changed_internals or self.modes_after != self.modes_before)


@dataclass(frozen=True)
class Transcript:
    options: Options
    observations: list[Observation]
    replay: Replay
    # Whether the case called torch.compile or TorchScript itself.
    has_compiled_parts: bool = False
    remarks: Remarks | None = None
    survey: Survey | None = None
    is_distributed: bool = False
    graph_digests: tuple[str, ...] | None = None

    @property
    def failures(self) -> list[Failure]:
        return [seen.failure for seen in self.observations if seen.failure]


def in_step(
    expected: Sequence[Observation], actual: Sequence[Observation]
) -> Iterator[tuple[Observation, Observation]]:
    """Each call with the other side's. A history's only until the sides go different ways."""
    if not expected[-1].is_end:
        yield from zip(expected, actual, strict=False)
        return
    for want, got in zip(expected[:-1], actual[:-1], strict=False):
        yield want, got
        if want.returned != got.returned or (got.failure and got.failure.stage == "build"):
            return
    yield expected[-1], actual[-1]
