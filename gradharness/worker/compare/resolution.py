"""How small a fault would have been seen: the judge is given perturbed copies of eager's result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gradharness.worker.compare.aspects.variation import unlike
from gradharness.worker.compare.difference import Reached
from gradharness.worker.compare.numerics import Judge
from gradharness.worker.compare.pair import Pair
from gradharness.worker.state.snapshot import Snapshot, aligned

# One sample of the error says little of a tensor with fewer elements than this.
_FEW = 16
# Above this, eager's error may be far from what one sample shows.
_INEXACT = 1e-6
_RESULTS = ("outputs", "gradients")
_SAMPLED = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0)

# Generated programs give the same few tiny tensors again and again.
_known: dict[object, float | None] = {}


@dataclass
class Sensitivity:
    # On the worst tensor that is more than noise, if there is one. None if no fault could show.
    resolution: float | None = None
    # The outputs and gradients that are only noise, as (group, where).
    noise: set[tuple[str, str]] = field(default_factory=set)


def measure(pairs: Sequence[Pair]) -> Sensitivity:
    """Of the pairs whose numbers were compared."""
    found = Sensitivity()
    for groups in (_RESULTS, ("state", "values")):
        tensors = [(pair, *entry) for pair in pairs for entry in judged(pair, groups)]
        for pair, group, where, want in tensors:
            runs = pair.references
            unsampled = runs and not (runs.level or runs.is_large or runs.is_generated)
            few = unsampled and want.dtype.is_floating_point and want.elements < _FEW
            if runs and few and _INEXACT < pair.judge(group, where)[0].noise < 1:
                runs.sample_more()
        for pair, group, where, want in tensors:
            resolution = _resolution(pair, group, where, want, found.resolution or 0.0)
            if resolution is not None:
                found.resolution = max(resolution, found.resolution or 0.0)
            elif not want.is_zero:
                found.noise.add((group, where))
        # What the call changed stands in only where it gave nothing else to go by.
        if found.resolution is not None:
            return found
    # Even amid noise, a gross fault may show.
    coarse = (
        pair.judge(group, where)[0].resolution()
        for pair in pairs
        for group, where, _ in judged(pair, _RESULTS)
        if (group, where) in found.noise
    )
    found.resolution = max(filter(None, coarse), default=None)
    return found


def of_samples(pairs: Sequence[Pair]) -> float | None:
    """Of the pairs whose numbers could only be sampled: eager's own samples are scaled."""

    def smallest(want: dict[str, list[float]], rtol: float) -> float | None:
        def reports(error: float) -> bool:
            scaled = {name: [v * (1 - error) for v in series] for name, series in want.items()}
            return bool(unlike(want, scaled, rtol))

        return next(filter(reports, _SAMPLED), None)

    found = (
        smallest(want, pair.tolerance(getattr(pair.expected, group)[where]).rtol)
        for pair in pairs
        for (group, where), want in pair.expected.variation.items()
        if (group, where) in pair.actual.variation and where in getattr(pair.expected, group)
        if not (pair.numbers or pair.options.ignores(where))
    )
    return max(filter(None, found), default=None)


def has_numbers(pair: Pair) -> bool:
    given = (*pair.expected.outputs.values(), *pair.expected.gradients.values())
    return any(
        seen.elements or seen.kind == "opaque" or (seen.kind == "tensor" and seen.numbers is None)
        for seen in given
    )


def judged(pair: Pair, groups: Sequence[str]) -> Iterator[tuple[str, str, Snapshot]]:
    """The tensors whose numbers are compared, each as its group, its name and eager's."""
    for group in groups:
        if pair.numbers and pair.reached >= (
            Reached.BACKWARD if group == "gradients" else Reached.RETURN
        ):
            for where, want, _ in pair.paired(group):
                untouched = group == "state" and where not in pair.expected.written
                if want.elements and not untouched and not pair.options.ignores(where):
                    yield group, where, want


def _resolution(pair: Pair, group: str, where: str, want: Snapshot, least: float) -> float | None:
    if not (want.dtype.is_floating_point or want.dtype.is_complex):
        return None if want.is_zero else 0.0
    runs = pair.references
    if not (runs and runs.is_generated and not runs.level and want.data is not None):
        return _unless_noise(pair.judge(group, where)[0], least)
    exact = getattr(runs.exact.get(pair.expected.call), group, {}).get(where)
    key = want.dtype, str([data.tolist() for data in aligned([*filter(None, (want, exact))])])
    if key not in _known:
        _known[key] = _unless_noise(pair.judge(group, where)[0])
    return _known[key]


def _unless_noise(judge: Judge, least: float = 0.0) -> float | None:
    return None if judge.is_noise else judge.resolution(least)
