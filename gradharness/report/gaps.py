"""What a run did not test, and why."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from gradharness.core import runner_names
from gradharness.core.result import COMPARED, Target
from gradharness.core.runner_specs import AS_COMPILED
from gradharness.core.text import listed
from gradharness.store.run import Run

OUT_OF_TIME = "--minutes ran out; not_run.csv lists them, and --resume goes on"


class Gap(NamedTuple):
    # The targets that each left `cases` cases untested for this reason.
    targets: list[Target]
    status: str
    reason: str
    cases: int


def scope(run: Run) -> list[str]:
    """What the run was asked to leave out, which no result shows."""
    asked, said = run.header.arguments, []
    if asked.watched:
        return []
    suite = asked.suite_name
    if len({part.suite_hash for part in run.header.parts}) > 1:
        said.append("This merges runs of different cases.")
    elif suite == "smoke":
        said.append("This is the smoke suite, a small sample of `--suite standard`.")
    elif suite:
        said.append(f"This is the suite `{suite}`, and no other suite ran.")
    if asked.shard[1] > 1:
        index, count = asked.shard
        said.append(f"This is only shard {index} of {count}. The other shards' cases did not run.")
    ran = {info.target.runner for info in run.asked}
    missing = [name for name in runner_names.defaults() if name not in ran]
    if "inductor" in missing and AS_COMPILED not in ran:
        said.append("`inductor`, which is plain `torch.compile`, did not run.")
    if others := [f"`{name}`" for name in missing if name != "inductor" and (suite or asked.fuzz)]:
        said.append(f"These compilers did not run: {listed(others, len(others))}.")
    return said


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
