"""How far a watched program's verdicts reach, and whether what differs is rounding or a fault."""

import math
from collections.abc import Iterator

from gradharness.core.result import (
    FAILING,
    CheckedCall,
    CheckScope,
    Outcome,
    Result,
    Status,
    Watched,
    as_in_the_model,
)
from gradharness.core.text import counted, listed, ordinal, percent
from gradharness.store.run import Run

_MOST_NAMES = 5


def watched(run: Run) -> list[tuple[Result, Watched]]:
    found = ((result, result.outcome.in_program) for result in run.ordered_results)
    return [(result, in_program) for result, in_program in found if in_program]


def sentences(outcome: Outcome) -> Iterator[str]:
    """A run from before calls were checked in place has only its detail."""
    found = outcome.in_program
    if found is None or not found.calls_checked:
        yield outcome.detail
        return
    yield _coverage(found)
    if (extent := outcome.extent) and extent.share is not None:
        breaks = counted(len(extent.breaks), "graph break")
        yield f"{percent(extent.share)} of eager's operations ran compiled, with {breaks}."
    if worst := largest(found):
        yield _difference(worst)
    if outcome.resolution:
        yield f"A fault of {share(outcome.resolution)} in any result would have been seen."
    if names := found.zero_gradients:
        zero = listed(map(as_in_the_model, names), _MOST_NAMES)
        yield f"These gradients were zero throughout, so a lost one could not show: {zero}."


def largest(found: Watched) -> CheckedCall | None:
    measured = (check for check in found.checks if check.error is not None)
    return max(measured, key=lambda check: (check.status in FAILING, check.error), default=None)


def share(error: float) -> str:
    """A relative error, in percent while that is short."""
    if not math.isfinite(error):
        return "infinite"
    return f"{float(f'{100 * error:.2g}'):g}%" if error >= 1e-4 else f"{error:.2g}"


def _coverage(found: Watched) -> str:
    text = f"Checked {found.calls_checked:,} of {counted(found.calls_made, 'call')}"
    if found.graphs_run:
        text += f" and {found.graphs_checked:,} of {counted(found.graphs_run, 'graph')}"
    backwards = sum(check.has_gradients for check in found.checks)
    text += f", with gradients in {backwards:,}." if backwards else ". No gradient was compared."
    if by_graphs := sum(check.scope is CheckScope.GRAPHS for check in found.checks):
        text += f" In {counted(by_graphs, 'call')} only the graphs were run again."
    return text


def _difference(worst: CheckedCall) -> str:
    assert worst.error is not None
    if not worst.error:
        return "The numbers are eager's, bit for bit."
    text = f"The largest difference, {share(worst.error)} in {as_in_the_model(worst.where)},"
    text += f" in the {ordinal(worst.call + 1)} call,"
    text += " is a fault" if worst.is_fault else " is rounding"
    if worst.status == Status.INCONCLUSIVE:
        text += ", or is hidden by it"
    if worst.eager_error is None:
        return f"{text}; eager does not run alike in float64."
    return f"{text}: eager's own rounding there is {share(worst.eager_error)}."
