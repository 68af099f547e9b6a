"""Chooses the smoke suite's further programs, and writes them to `cases/smoke.txt`.

It takes from `standard` whatever adds most for its time: grad-state lines that the suite lacks,
programs written for one construct, and the edits that only `standard` has caught in `regressions`.
"""

import argparse
import functools
import json
from collections import defaultdict
from pathlib import Path

from benchmarks import lines
from benchmarks.regressions import STANDARD, TRIED, Job, results_of
from gradharness.core import runner_names
from gradharness.core.case import GeneratedCase
from gradharness.core.result import COMPARED, Status
from gradharness.grammar import dataflow, enumeration, pairwise, suites
from gradharness.grammar.constructs import PAIRED
from gradharness.grammar.naming import case_id

# What a line or a program is worth is 1, since it only may catch something.
_WORTH_OF_AN_EDIT = 10
# A result that differs also costs the runs of its findings' witnesses, and may hide a new fault.
_SECONDS_IF_IT_DIFFERS = 0.5


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="smoke", description=__doc__)
    parser.add_argument("--lines", type=Path, default=lines.OUT)
    parser.add_argument("--seconds", type=float, default=110, help="of one core, for all of them")
    options = parser.parse_args(arguments)
    jobs, caught = list(filter(_can_be_chosen, results_of(options.lines))), _caught(options.lines)
    own = set(map(case_id, enumeration.for_smoke()))
    gains = {job: _gains(job) | caught[job.case.id, job.runner] for job in jobs}
    had = set().union(*(gains[job] for job in jobs if job.case.id in own and "+" not in job.runner))
    gains = {job: gain for job, gain in gains.items() if job.case.id not in own}
    chosen, left = [], options.seconds
    while gains := {job: new for job in gains if _cost(job) <= left and (new := gains[job] - had)}:
        chosen.append(best := max(gains, key=lambda job: len(gains[job]) / _cost(job)))
        had, left = had | gains[best], left - _cost(best)
    listed = sorted(f"{job.runner} {job.case.id}\n" for job in chosen)
    suites.CHOSEN_FOR_SMOKE.write_text("".join(listed), encoding="utf-8")
    every = set().union(*(job.reached for job in jobs))
    print(f"  {len(chosen)} results, of {options.seconds - left:.0f} seconds")
    print(f"  smoke reaches {len(had & every)} of the {len(every)} lines that it could")


def _can_be_chosen(job: Job) -> bool:
    """Its id must spell it out, and it must run wherever the smoke suite does."""
    case = job.case
    is_plain = isinstance(case, GeneratedCase) and "~" not in case.id
    is_portable = "triton" not in case.source and "flex_attention" not in case.source
    is_default = job.runner in runner_names.defaults("smoke")
    is_default &= not runner_names.spec(job.runner).scriptable
    return is_plain and is_portable and is_default and job.status in COMPARED


def _gains(job: Job) -> set[object]:
    # A construct can go wrong in lines of any kind, most of them dynamo's and AOTAutograd's.
    is_telling = job.runner == "aot_eager" and job.case.id in _written_for_a_construct()
    return {*job.reached, *[job.case.id] * is_telling}


@functools.cache
def _written_for_a_construct() -> set[str]:
    programs = [each for c in PAIRED for each in (c.plainest(), *pairwise.at_work(c)) if each]
    return set(map(case_id, (*programs, *enumeration.backward_passes(), *dataflow.state_updated())))


def _cost(job: Job) -> float:
    return job.seconds + _SECONDS_IF_IT_DIFFERS * (job.status is not Status.AGREE)


def _caught(folder: Path) -> dict[tuple[str, str], set[object]]:
    caught = defaultdict(set)
    tried = (folder / TRIED).read_text(encoding="utf-8") if (folder / TRIED).exists() else ""
    for number, _, _, verdict, *by in map(json.loads, tried.splitlines()):
        if verdict == STANDARD:
            caught[tuple(by)].update((number, share) for share in range(_WORTH_OF_AN_EDIT))
    return caught
