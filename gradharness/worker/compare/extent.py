"""How much of a case ran compiled."""

from gradharness.core.result import Extent
from gradharness.worker.compare.build import Build, Job

_MOST_BREAKS = 100


def measure(job: Job, builds: list[Build]) -> Extent | None:
    """None where no call returned, and for the control."""
    calls = [seen for b in builds for seen in b.actual if seen.returned and not seen.is_end]
    if job.runner == "eager" or not calls:
        return None
    breaks = tuple(dict.fromkeys(place for seen in calls for place in seen.breaks))
    graphs = max(seen.graphs for seen in calls)
    return Extent(graphs, breaks[:_MOST_BREAKS], _share(builds, bool(breaks)))


def _share(builds: list[Build], has_breaks: bool) -> float | None:
    calls = [(b, seen) for b in builds for seen in b.actual if seen.returned and not seen.is_end]
    if not any(seen.compiled for _, seen in calls):
        return 0.0
    # One call in each mode was counted, and stands for the others that were compiled.
    outside = {
        seen.ambient: max(
            0, seen.operations - build.references.wrappers_operations.get(seen.call, 0)
        )
        for build, seen in calls
        if seen.operations is not None
    }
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
