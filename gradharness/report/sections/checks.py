"""What the page shows of a watched program: each verdict, and the difference over the run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gradharness.core.result import FAILING, CheckedCall, Result, as_in_the_model
from gradharness.core.text import ordinal
from gradharness.report import checked
from gradharness.store.run import Run

# The drawing's size, and the edges of the plot in it.
WIDTH, HEIGHT = 560, 200
LEFT, RIGHT, TOP, BOTTOM = 56, 545, 12, 165
_MOST_PLOTS = 50
_MOST_POINTS = 400
_MOST_TICKS = 6
# Between the row for "no difference", or that for "infinite", and the logarithmic scale.
_GAP = 18


class Point(NamedTuple):
    x: float
    y: float
    label: str
    differs: bool = False


@dataclass(frozen=True)
class Plot:
    differences: list[Point]
    roundings: list[Point]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


class ChecksCard(NamedTuple):
    result: Result
    name: str
    sentences: list[str]
    plot: Plot | None


def cards(run: Run) -> list[ChecksCard]:
    """What differs comes first."""
    found = sorted(checked.watched(run), key=lambda each: each[0].outcome.status not in FAILING)
    return [
        ChecksCard(
            result,
            run.cases[result.case].lasting_id.rpartition(": ")[2],
            list(checked.sentences(result.outcome)),
            plot(watched.checks) if at < _MOST_PLOTS else None,
        )
        for at, (result, watched) in enumerate(found)
    ]


def plot(checks: Sequence[CheckedCall]) -> Plot | None:
    """Both axes are logarithmic, since checks thin out and errors span many powers of ten."""
    measured = [check for check in checks if check.error is not None]
    if not measured:
        return None
    size = math.ceil(len(measured) / _MOST_POINTS)
    runs = (measured[at : at + size] for at in range(0, len(measured), size))
    measured = [max(run, key=lambda check: (check.is_fault, check.error)) for run in runs]
    errors = [error for check in measured for error in (check.error, check.eager_error)]
    powers = [math.log10(error) for error in errors if error and math.isfinite(error)] or [-7.0]
    low = math.floor(min(powers))
    high, last = max(math.ceil(max(powers)), low + 1), max(measured[-1].call, 1)

    def x(call: int) -> float:
        return round(LEFT + 10 + (RIGHT - LEFT - 20) * math.log1p(call) / math.log1p(last), 1)

    def y(error: float) -> float:
        if not error or math.isinf(error):
            return TOP if error else BOTTOM
        height = BOTTOM - TOP - 2 * _GAP
        return round(BOTTOM - _GAP - height * (math.log10(error) - low) / (high - low), 1)

    def point(check: CheckedCall, error: float, what: str, differs: bool = False) -> Point:
        place = (
            f"the {ordinal(check.call + 1)} call ({check.state}), {as_in_the_model(check.where)}"
        )
        label = f"{place}: {what} {checked.share(error)}"
        return Point(x(check.call), y(error), label, differs)

    decades = range(low, high + 1, math.ceil((high - low + 1) / _MOST_TICKS))
    calls = [
        0,
        *(10**power - 1 for power in range(1, len(str(last))) if 10**power < last / 2),
        last,
    ]
    return Plot(
        [point(c, c.error or 0, "differs by", c.is_fault) for c in measured],
        [point(c, c.eager_error, "eager rounds by") for c in measured if c.eager_error is not None],
        [(x(call), f"{call + 1:,}") for call in calls],
        [(BOTTOM, "0"), *((y(10.0**power), f"1e{power}") for power in decades)]
        + ([(TOP, "∞")] if math.inf in errors else []),
    )
