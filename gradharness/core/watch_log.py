"""What `watch` tells the processes of a program, and what they write down for it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Final

from gradharness.core.case import WatchedCase
from gradharness.core.result import CheckedCall, Mismatch

# In each process's own folder: its entries as JSON lines, and a 64-bit count of the calls of each
# compiled object. The counts are mapped into memory, so they are right even if it is killed.
LOG_NAME, COUNTS_NAME = "log.jsonl", "counts"
COUNT_TYPE: Final = "q"
OTHER_DRAWS = "its random numbers cannot be shown to be eager's"


@dataclass(frozen=True)
class Orders:
    # Where each process makes its folder.
    folder: str
    every: int = 0
    stop_after: int = 0
    # Whether to save a call that differed.
    saves: bool = True


@dataclass(frozen=True)
class CompiledEntry:
    """Something that the program compiled. `index` is its place among the counts."""

    index: int
    file: str
    line: int
    name: str
    runner: str
    rank: int
    time: float
    versions: dict[str, str]
    # False where a library compiled it as it was imported.
    is_users: bool = True


@dataclass(frozen=True)
class CallEntry:
    """A checked call. A later entry for the same call, as after its backward, replaces this."""

    index: int
    check: CheckedCall
    # The index of the GPU that it ran on, if it did.
    gpu: int | None = None
    mismatches: tuple[Mismatch, ...] = ()
    # Differences that fail nothing.
    noted: tuple[Mismatch, ...] = ()
    # What was not compared, and why.
    notes: tuple[str, ...] = ()
    eager_raised: bool = False
    raised: bool = False
    # The serial numbers of the graphs that it ran, and of those among them that were checked.
    graphs: tuple[int, ...] = ()
    graphs_checked: tuple[int, ...] = ()
    breaks: tuple[str, ...] = ()
    # How many operations eager ran, and how many of those lie in graphs, where both are known.
    operations: tuple[int, int] | None = None
    # For each gradient that was compared, whether eager's is zero.
    is_zero: dict[str, bool] = field(default_factory=dict)
    # The call as a case that a worker can run, if it differed and was saved.
    saved: WatchedCase | None = None


def zero_throughout(checks: Iterable[Mapping[str, bool]]) -> dict[str, bool]:
    """For each gradient, whether it is zero in all of the checks that compared it."""
    is_zero: dict[str, bool] = {}
    for name, zero in (item for check in checks for item in check.items()):
        is_zero[name] = zero and is_zero.get(name, True)
    return is_zero
