"""The aspect `randomness`: how each side's results vary when one call is repeated."""

from __future__ import annotations

import bisect
import statistics
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from gradharness.core.finding import Severity
from gradharness.core.limits import SAMPLED_CALLS
from gradharness.worker.compare.aspects.record import ASPECTS, Aspect, Kind, Reading
from gradharness.worker.compare.difference import Difference, Reached

if TYPE_CHECKING:
    from gradharness.worker.compare.pair import Pair

# The Kolmogorov-Smirnov distance that two samples of one distribution pass once in a billion.
_APART = (21.4 / SAMPLED_CALLS) ** 0.5
# A difference below this share of a statistic's size may be rounding. A tensor that the draws do
# not reach has no spread to hide its rounding in, and so is given more.
_SLACK, _SLACK_IF_FIXED = 0.02, 0.2
_CALLS = f"(f($arguments) for _ in range({SAMPLED_CALLS}))"
# What a repro reads for each statistic, given the repeated results.
_SPELLED = {
    "step": "[{}.diff(dim=0).norm(dim=1).median().item()]",
    "norm": "[{}.norm(dim=1).median().item()]",
    "sum": "[{}.sum(1).median().item()]",
}
_WORDS = {
    "step": "the change from one call to the next",
    "norm": "its norm",
    "sum": "its sum",
    "fit": "how far it strays from the outputs of its own call",
}


def randomness(pair: Pair) -> Iterator[Difference]:
    """The first output or gradient that varies otherwise, since the rest follow from it."""
    for (group, where), want in pair.expected.variation.items():
        got, seen = (
            pair.actual.variation.get((group, where)),
            getattr(pair.expected, group).get(where),
        )
        if got is None or seen is None or pair.options.ignores(where):
            continue
        if name := unlike(want, got, pair.tolerance(seen).rtol):
            one, other = want[name], got[name]
            frozen = any(want.get("step", ())) and not any(got.get("step", ()))
            kind = "constant" if frozen else "distribution"
            medians = statistics.median(one), statistics.median(other)
            first, second = (f"{_WORDS[name]} is typically {median:.4g}" for median in medians)
            repeated = f"torch.stack([{seen.access}.flatten() for output in {_CALLS}]).double()"
            gap = abs(medians[0] - medians[1])
            # No short script samples a gradient. Its repro then shows nothing, and is marked so.
            numbers = _SPELLED[name].format(repeated) if group == "outputs" else "[]"
            yield Difference(kind, where, first, second, seen.access, gap, numbers)
            return


def unlike(want: dict[str, list[float]], got: dict[str, list[float]], rtol: float) -> str:
    """The first statistic that is distributed otherwise in the two samples, or nothing."""
    share = _SLACK if any(want.get("step", ())) else _SLACK_IF_FIXED
    for name in (name for name in _WORDS if name in want and name in got):
        one, other = want[name], got[name]
        size = statistics.median(want["norm" if name != "fit" else "scale"])
        typical = abs(statistics.median(one))
        # The terms of a sum may cancel, and their errors do not.
        basis = {"step": typical, "sum": max(typical, size)}.get(name, size)
        slack = (share if name in ("norm", "sum") else _SLACK) * basis + 4 * rtol * size
        if max(_lead(one, other, slack), _lead(other, one, slack)) >= _APART:
            return name
    return ""


def _lead(lower: Sequence[float], upper: Sequence[float], slack: float) -> float:
    """How far the first sample's distribution function gets ahead of the second's."""
    ranked = sorted(upper)
    return max(
        count / len(lower) - bisect.bisect_right(ranked, value + slack) / len(ranked)
        for count, value in enumerate(sorted(lower), 1)
    )


_READING = Reading("$numbers", in_mode=True)
_FOLLOWS = ("value:wrong", "gradient:wrong", "mutation:wrong")
ASPECTS.add(
    Aspect(
        "randomness",
        randomness,
        Severity.CRITICAL,
        (
            Kind(
                "constant",
                "{subject} loses the randomness of {state}",
                _READING,
                accounts_for=_FOLLOWS,
                harm="{names} [is|are] random in eager, and the same in every call when compiled.",
            ),
            Kind(
                "distribution",
                "{subject} skews the distribution of {state}",
                _READING,
                harm="The random values of {names} have another distribution when compiled than in"
                " eager.",
            ),
        ),
        needs=Reached.RETURN,
    )
)
