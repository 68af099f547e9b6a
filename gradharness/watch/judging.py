"""Sets the program's observation of a call against eager's, and says how far apart they are."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import torch

from gradharness.core.options import Options
from gradharness.core.result import Mismatch
from gradharness.watch.eager import draws
from gradharness.watch.reference import EagerRun, Reference
from gradharness.worker.compare import resolution
from gradharness.worker.compare.aspects import without_notes
from gradharness.worker.compare.mismatches import mismatches
from gradharness.worker.compare.pair import Pair
from gradharness.worker.observe.inductor_stream import is_ambiguous
from gradharness.worker.observe.side import Observation
from gradharness.worker.state.snapshot import Snapshot, aligned

_GROUPS = ("outputs", "gradients", "state", "values")
# These hold whatever numbers a call had.
_OF_FLAGS = ("requires_grad", "is_inference", "mode_after", "process_state", "graph")
_CHUNK = 1 << 18
_NO_FLOAT64 = "the GPU draws other random numbers in float64, so their rounding is not known"


@dataclass(frozen=True)
class Distance:
    where: str
    error: float
    # None where there was no float64 run.
    eager_error: float | None
    is_mismatch: bool


@dataclass(frozen=True)
class Verdict:
    """Of a call's forward, or of one backward through it."""

    mismatches: tuple[Mismatch, ...] = ()
    # What was not compared, and why.
    notes: tuple[str, ...] = ()
    worst: Distance | None = None
    # None if no number was judged.
    resolution: float | None = None
    has_numbers: bool = False
    # Whether some numbers differ that cannot be held against the compiler.
    is_in_doubt: bool = False
    is_zero: dict[str, bool] = field(default_factory=dict)
    # Differences that fail nothing.
    noted: tuple[Mismatch, ...] = ()


@dataclass(eq=False)
class Progress:
    """What one check has found so far: its forward's verdict first. It holds no tensor."""

    # Why eager could not be run.
    problem: str = ""
    verdicts: tuple[Verdict, ...] = ()
    has_gradients: bool = False
    eager_raised: bool = False
    operations: int | None = None
    gpu: int | None = None
    # Set once another check has made this one needless.
    is_dropped: bool = False


def has_same_draws(
    run: EagerRun, before: draws.RandomStates, after: draws.RandomStates, may_take_seeds: bool
) -> bool:
    """Whether eager, which has drawn, has had the random numbers of the program's call.

    A generator that ends in the same state has given the same numbers. It has given them to the
    same operators too, unless some took a seed from it, as Inductor's do, and others their numbers.
    """
    used = draws.moved(before, run.random)
    if used and not draws.moved(before, after):
        return True  # the compiled call has left its draws out, so no stream could excuse it
    is_unsure = may_take_seeds and is_ambiguous(run.drawn, run.drawn_as_inductor)
    return bool(used) and not (is_unsure or used & draws.moved(run.random, after))


def judge(reference: Reference, actual: Observation, options: Options, doubt: str) -> Verdict:
    """A `doubt` is a reason why the two may rightly differ. If they agree anyway, that stands."""
    pair = Pair(reference.eager.seen, actual, options, reference)
    (found, noted), notes = without_notes(mismatches(pair)), []
    doubt = doubt or reference.eager.doubt
    doubted = [m for m in found if not _is_certain(m)] if doubt else []
    if found and not doubt:
        again = mismatches(Pair(reference.eager.seen, reference.again().seen, options))
        varying = {_holder(mismatch.where) for mismatch in again}
        doubted = [m for m in found if _holder(m.where) in varying]
        doubt = "it varies from one eager run to the next"
        if reference.has_other_mask_in_float64 and not doubted:
            doubted, doubt = [m for m in found if m.numbers], _NO_FLOAT64
    found = [mismatch for mismatch in found if mismatch not in doubted]
    has_numbers = resolution.has_numbers(pair) or bool(pair.expected.written)
    # A time or an address that is kept in Python says nothing about the tensors.
    in_python = {m.where for m in doubted if _is_pythons(pair, m)}
    if any(m.where not in in_python for m in doubted):
        notes.append(f"numbers were not compared: {doubt}")
        return Verdict(tuple(found), tuple(notes), has_numbers=True, is_in_doubt=True)
    if in_python:
        notes.append(f"{min(in_python)} was not compared: {doubt}")
        pair = replace(pair, options=replace(options, ignore=(*options.ignore, *in_python)))
    sensitivity = resolution.measure([pair])
    wrong = {mismatch.where for mismatch in found if mismatch.numbers}
    distances = [
        _distance(pair, group, where, where in wrong)
        for group, where, _ in resolution.judged(pair, _GROUPS)
        if where in wrong or (group, where) not in sensitivity.noise
    ]
    is_zero = {where: want.is_zero for _, where, want in resolution.judged(pair, ["gradients"])}
    worst = worst_of(distances)
    verdict = Verdict(tuple(found), tuple(notes), worst, sensitivity.resolution, has_numbers)
    return replace(verdict, is_zero=is_zero, noted=tuple(noted))


def worst_of(distances: Iterable[Distance | None]) -> Distance | None:
    def size(distance: Distance) -> tuple[bool, float, float]:
        return distance.is_mismatch, distance.error, distance.eager_error or 0

    return max(filter(None, distances), key=size, default=None)


def _is_certain(mismatch: Mismatch) -> bool:
    return mismatch.aspect in _OF_FLAGS or mismatch.kind.startswith("raises")


def _is_pythons(pair: Pair, mismatch: Mismatch) -> bool:
    groups = (getattr(side, group) for side in (pair.expected, pair.actual) for group in _GROUPS)
    kinds = {group[mismatch.where].kind for group in groups if mismatch.where in group}
    return bool(kinds) and "tensor" not in kinds


def _holder(where: str) -> str:
    return where if where.startswith("output") else where.rpartition("[")[0] or where


def _distance(pair: Pair, group: str, where: str, is_mismatch: bool) -> Distance | None:
    want, got = (getattr(side, group)[where] for side in (pair.expected, pair.actual))
    if not (want.fits(got) and (want.dtype.is_floating_point or is_mismatch)):
        return None
    exact = pair.in_float64(group, where)
    own = _relative(exact, want) if exact and exact.fits(want) else None
    return Distance(where, _relative(want, got), own, is_mismatch)


def _relative(expected: Snapshot, actual: Snapshot) -> float:
    """Infinite if a number is finite on one side only."""
    if expected.is_identical(actual):
        return 0.0
    size = gap = 0.0
    for want, got in zip(
        *(t.reshape(-1).split(_CHUNK) for t in aligned([expected, actual])), strict=True
    ):
        # Two numbers that are close have an exact difference in their own precision.
        dtype = torch.promote_types(
            want.dtype if want.is_floating_point() or want.is_complex() else torch.float64,
            torch.float32,
        )
        want, difference = want.to(dtype), got.to(dtype) - want.to(dtype)
        if not math.isfinite(part := float(difference.norm())):
            is_same = (want == got) | (want.isnan() & got.isnan())
            want = want.where(want.isfinite(), 0)
            part = float(difference.masked_fill_(is_same, 0).norm().nan_to_num(math.inf, math.inf))
        size, gap = math.hypot(size, float(want.norm())), math.hypot(gap, part)
    return gap / size if size else math.inf if gap else 0.0
