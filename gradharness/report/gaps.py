"""What a run did not test, and why."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from gradharness.core.result import COMPARED, Target
from gradharness.store.run import Run

OUT_OF_TIME = "--minutes ran out; not_run.csv lists them, and --resume goes on"


class Gap(NamedTuple):
    # The targets that each left `cases` cases untested for this reason.
    targets: list[Target]
    status: str
    reason: str
    cases: int


def gaps(run: Run) -> list[Gap]:
    counts: dict[Target, Counter[tuple[str, str]]] = defaultdict(Counter)
    done = Counter(target for _, target in run.results)
    for result in run.results.values():
        status, detail = result.outcome.status, result.outcome.detail
        if status not in COMPARED:
            counts[result.target][status, reason(status, detail)] += 1
        else:
            counts[result.target].update(
                ("partly compared", why) for why in result.outcome.uncompared
            )
    late = Counter(target for _, target in run.not_run)
    for info in run.asked:
        if number := late[info.target]:
            counts[info.target]["not run", OUT_OF_TIME] = number
        for why, number in info.left_out.items():
            counts[info.target]["left out", why] = number
        if missing := info.planned - done[info.target] - late[info.target]:
            counts[info.target]["not run", "the run was interrupted"] = missing
    targets = defaultdict(list)
    for info in run.asked:
        for (kind, why), number in counts[info.target].items():
            targets[str(kind), why, number].append(info.target)
    return [Gap(alike, *key) for key, alike in sorted(targets.items())]


def reason(status: str, detail: str) -> str:
    """A refusal's first sentence, which is the same for all the cases that it refuses."""
    if status != "unsupported":
        return detail
    return re.split(r'\. |:? File "| Explanation: |:?; values were not compared', detail)[0][:160]
