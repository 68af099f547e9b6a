"""How much of a case ran compiled, and the words for what did not."""

import math

from gradharness.core.result import Extent
from gradharness.core.text import counted
from gradharness.worker.compare.build import Build, Job

_MOST_BREAKS = 100
_SHOWN_BREAKS = 5


def measure(job: Job, builds: list[Build]) -> Extent | None:
    """None where no call returned, and for the control."""
    calls = [seen for b in builds for seen in b.actual if seen.returned and not seen.is_end]
    if job.runner == "eager" or not calls:
        return None
    breaks = tuple(dict.fromkeys(place for seen in calls for place in seen.breaks))
    graphs = max(seen.graphs for seen in calls)
    return Extent(graphs, breaks[:_MOST_BREAKS], _share(builds, bool(breaks)))


def shortfall(extent: Extent) -> list[str]:
    """A sentence unless all of it ran compiled in one graph, or none of it did."""
    if not extent.graphs or not (extent.breaks or extent.share not in (None, 1)):
        return []
    text = f"it ran as {counted(extent.graphs, 'graph')}"
    if extent.share is not None:
        percent = f"{math.floor(100 * extent.share)}%" if extent.share >= 0.01 else "under 1%"
        text = f"{percent} of eager's operations ran compiled, in {counted(extent.graphs, 'graph')}"
    if extent.breaks:
        shown = (f"{at} ({why})" for at, _, why in (b.partition(": ") for b in extent.breaks))
        places = ", ".join(list(shown)[:_SHOWN_BREAKS]) + ", ..." * (
            len(extent.breaks) > _SHOWN_BREAKS
        )
        text += f", with {counted(len(extent.breaks), 'graph break')}: {places}"
    return [text]


def _share(builds: list[Build], has_breaks: bool) -> float | None:
    calls = [(b, seen) for b in builds for seen in b.actual if seen.returned and not seen.is_end]
    if not any(seen.compiled for _, seen in calls):
        return 0.0
    # One call in each mode was counted, and stands for the others that were compiled.
    outside = {seen.ambient: seen.operations for _, seen in calls if seen.operations is not None}
    if all(seen.compiled for _, seen in calls) and not any(outside.values()):
        return 1.0 if outside or not has_breaks else None
    if not outside:
        return None
    total = compiled = 0
    for build, seen in calls:
        if seen.ambient in outside or not seen.compiled:
            total += (eager := build.references.operations.get(seen.call, 0))
            compiled += max(0, eager - outside[seen.ambient]) if seen.compiled else 0
    return compiled / total if total else None
