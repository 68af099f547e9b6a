"""How many one-line edits of torch turn the gate red, on `standard` and on the smoke suite.

It needs the folder that `lines` leaves, to run only the cases that reach an edit.
"""

import argparse
import functools
import json
import os
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import edits, lines, marks
from benchmarks.measure import judge
from gradharness import gate
from gradharness.core import runner_names
from gradharness.core.case import Case
from gradharness.core.request import Resources
from gradharness.core.result import COMPARED, Outcome, Result, Status, Target
from gradharness.execute.engine import Engine
from gradharness.execute.local import LocalPool, cores
from gradharness.grammar import suites
from gradharness.store import baseline_file, journal
from gradharness.store.baseline import Baseline

# In the folder of `lines`: for each edit, what became of it.
TRIED = "edits.jsonl"
UNREACHED, UNCHANGED, PASSED = "no case reaches it", "no result changed", "changed, and green"
SMOKE, STANDARD = "red on smoke", "red on standard only"


class Job(NamedTuple):
    """A result of `standard`."""

    case: Case
    runner: str
    reached: frozenset[int]
    status: Status
    seconds: float


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="regressions", description=__doc__)
    parser.add_argument("--lines", type=Path, default=lines.OUT)
    parser.add_argument("--baseline", type=Path, default=Path("reports/baseline.json"))
    parser.add_argument("--edits", type=int, default=100)
    parser.add_argument("--after", type=int, default=0, help="skips that many edits of the draw")
    parser.add_argument("--most", type=int, help="of each suite's results, for one edit")
    parser.add_argument("--jobs", type=int, default=cores())
    options = parser.parse_args(arguments)
    if not (options.lines / lines.REACHED).exists():
        parser.error(f"{options.lines} lacks the output of the benchmark `lines`; run that first")
    root, jobs = marks.torch_folder(), results_of(options.lines)
    counted = marks.grad_state_lines(root)
    random.Random(0).shuffle(drawn := edits.every_edit(counted))
    copy, in_smoke = edits.Copy(root, options.lines / "copy"), _in_smoke(jobs)
    baseline, verdicts = baseline_file.load(options.baseline), Counter()
    with _engine(options.jobs) as plain:
        for number, edit in list(enumerate(drawn))[options.after :][: options.edits]:
            reaching = [job for job in jobs if edit.line in job.reached]
            own = counted[edit.line].file, counted[edit.line].function
            near = {at for at, line in enumerate(counted) if (line.file, line.function) == own}
            first = _most_varied_first([job for job in reaching if job in in_smoke], near)
            rest = _most_varied_first([job for job in reaching if job not in in_smoke], near)
            verdict, by, how = UNREACHED, None, ""
            if reaching:
                with copy.edited(edit), _engine(options.jobs, copy.folder) as edited:
                    tried = functools.partial(_tried, edited, plain, baseline)
                    verdict, by, how = tried(first[: options.most], rest[: options.most])
                    # Before the smoke suite is said to miss it, all of that suite has its turn.
                    if verdict == STANDARD:
                        verdict, by, how = tried(first, [by])
            verdicts[verdict] += 1
            place = f"{edit.file.relative_to(root)}:{edit.span[0]}"
            caught = [by.case.id, by.runner] if by else []
            print(f"  {number} {place}, {edit.kind}: {verdict}", *caught, how, flush=True)
            with open(options.lines / TRIED, "a", encoding="utf-8") as file:
                print(json.dumps([number, place, edit.kind, verdict, *caught]), file=file)
    print(f"  of {verdicts.total()} edits, drawn from {len(drawn)}: {dict(verdicts)}")
    changed = verdicts[SMOKE] + verdicts[STANDARD] + verdicts[PASSED] or 1
    judge("edits that change a result and leave the gate green", verdicts[PASSED], most=0)
    judge("percent of those changes that smoke catches", 100 * verdicts[SMOKE] / changed, least=85)


def results_of(folder: Path) -> list[Job]:
    run, reached = journal.read(folder / lines.RUN), marks.read(folder / lines.REACHED)

    def job(result: Result) -> Job:
        case, runner, outcome = run.cases[result.case], result.target.runner, result.outcome
        ran = frozenset(reached[case.digest, runner])
        return Job(case, runner, ran, outcome.status, outcome.seconds)

    return list(map(job, run.ordered_results))


def _in_smoke(jobs: Sequence[Job]) -> set[Job]:
    smoke = suites.build("smoke")
    ids = {case.id for case in smoke.cases}
    own = (j for j in jobs if j.case.id in ids and j.runner in runner_names.defaults("smoke"))
    return {job for job in own if not smoke.leaves_out(job.case, job.runner, named=False)}


def _most_varied_first(jobs: Sequence[Job], near: set[int]) -> list[Job]:
    """One for each path through the lines `near` the edit, then a second for each, and so on.

    Of those with one such path, the ones that differ in other lines come first in the same way.
    """
    ordered = sorted(jobs, key=lambda job: job.case.digest)
    for path in (lambda job: job.reached, lambda job: job.reached & near):
        turns: Counter[frozenset[int]] = Counter()
        turn = {}
        for job in ordered:
            turns[path(job)] += 1
            turn[job] = turns[path(job)]
        ordered.sort(key=turn.__getitem__)
    return ordered


def _engine(jobs: int, torch: Path | None = None) -> Engine:
    path = os.pathsep.join(map(str, filter(None, [torch, os.environ.get("PYTHONPATH")])))
    engine = Engine(Resources(jobs), LocalPool(Resources(jobs), {"PYTHONPATH": path}))
    engine.add_environments([])
    return engine


def _tried(
    edited: Engine, plain: Engine, baseline: Baseline, first: list[Job], rest: list[Job]
) -> tuple[str, Job | None, str]:
    """The verdict, the result that gave it, and how. It stops at the first that is red."""
    passed = None
    for verdict, jobs in ((SMOKE, first), (STANDARD, rest)):
        for job, before, now in _changes(edited, plain, baseline, jobs):
            if why := _why_red(edited, baseline, job, now):
                return verdict, job, why
            passed = passed or (PASSED, job, f"{before.detail} -> {now.detail}")
    return passed or (UNCHANGED, None, f"in {len(first) + len(rest)} results")


def _changes(
    edited: Engine, plain: Engine, baseline: Baseline, jobs: list[Job]
) -> Iterator[tuple[Job, Outcome, Outcome]]:
    """What differs from the baseline is run on the installed torch too, to blame the edit alone."""
    (env,) = edited.environments

    def outcome_of(job: Job) -> Outcome:
        return edited.evaluate(job.case, Target(job.runner, "cpu", env))

    # By runner, since each has its start to pay for.
    for job, now in edited.map(outcome_of, sorted(jobs, key=lambda job: job.runner)):
        key = job.case.lasting_id, (target := Target(job.runner, "cpu", env))
        accepted = {each.site for each in baseline.results.get(key, ())}
        is_same = {(m.call, str(m.symptom), m.where) for m in now.mismatches} == accepted
        is_same &= (now.status in COMPARED) == (key in baseline.coverage)
        if not is_same or _why_red(edited, baseline, job, now):
            before = plain.evaluate(job.case, target)
            if not _why_red(plain, baseline, job, before):
                yield job, before, now


def _why_red(engine: Engine, baseline: Baseline, job: Job, outcome: Outcome) -> str:
    ((env, described),) = engine.environments.items()
    result = Result(job.case.id, Target(job.runner, "cpu", env), outcome)
    if outcome.status in (Status.INTERNAL, Status.INVALID) or gate.is_lost(
        baseline, job.case, result
    ):
        return f"{outcome.status}: {outcome.detail[:200]}"
    judged = gate.judge(baseline, job.case, result, described.versions["torch"], spread=False)
    return next(filter(None, judged.worse), "") if judged else ""
