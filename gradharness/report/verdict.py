"""Whether a run passes, and the reasons if it does not."""

from dataclasses import dataclass

from gradharness.core.finding import State
from gradharness.core.result import COMPARED, Status, Target
from gradharness.core.runner_names import spec
from gradharness.core.text import counted
from gradharness.report import checked
from gradharness.report.grouped import causes
from gradharness.store.run import Run

TRACEBACKS = "tracebacks.txt"

INTERRUPTED = 130
UNUSABLE = 2
FAILED = 1


@dataclass(frozen=True)
class RunVerdict:
    exit_status: int
    reasons: list[str]


def judge(run: Run) -> RunVerdict:
    own = _of_the_run(run)
    if status := run.header.arguments.watched_status:
        return RunVerdict(status, [f"the program ended with status {status}", *own.reasons])
    return own


def _of_the_run(run: Run) -> RunVerdict:
    if run.review is None:
        planned = sum(info.planned for info in run.asked)
        done = f"{len(run.results):,} of {counted(planned, 'result')}"
        return RunVerdict(INTERRUPTED, [f"interrupted after {done}"])
    problems, failed = unusable(run), []
    failing = [group.first for group in causes(run) if group.first.fails_run]
    if back := sum(finding.state is State.REGRESSION for finding in failing):
        failed.append(counted(back, "regression"))
    if len(failing) > back:
        failed.append(counted(len(failing) - back, "new finding"))
    if loose := unexplained(run):
        failed.append(f"no finding accounts for {counted(len(loose), 'differing result')}")
    if lost := run.review.lost_coverage:
        failed.append(f"lost coverage: {counted(len(lost), 'result')} that the baseline compared")
    status = UNUSABLE if problems else FAILED if failed else 0
    left = len(run.not_run)
    late = [f"--minutes left out {counted(left, 'result')}"] * bool(left)
    return RunVerdict(status, (problems + failed or [_passed(run)]) + late)


def _passed(run: Run) -> str:
    if any(finding.present for finding in run.findings) or not (found := checked.watched(run)):
        return "nothing new"
    made = counted(sum(watched.calls_made for _, watched in found), "call")
    checks = sum(watched.calls_checked for _, watched in found)
    return f"checked {checks:,} of {made}, and found no fault"


def unexplained(run: Run) -> set[tuple[str, Target]]:
    """Triage leaves none, but a run of an earlier release may have some."""
    members = ((m, f.target) for f in run.findings for m in f.members)
    explained = {(m.case, target._replace(runner=m.runner), m.position) for m, target in members}
    return {
        key
        for key, result in run.results.items()
        if any((*key, at) not in explained for at in range(len(result.outcome.mismatches)))
    }


def unusable(run: Run) -> list[str]:
    reasons = run.shortfalls
    results = run.results.values()
    if broken := {result.case for result in results if result.outcome.status is Status.INVALID}:
        reasons.append(counted(len(broken), "broken case file"))
    if failed := sum(result.outcome.status is Status.INTERNAL for result in results):
        reasons.append(f"gradharness failed in {counted(failed, 'result')}; see {TRACEBACKS}")
    compared = {result.target for result in results if result.outcome.status in COMPARED}
    asked = run.header.arguments
    runners = list(asked.runners)
    if asked.suite == "gpu":  # which is there to show that they work
        runners += (i.target.runner for i in run.asked if not spec(i.target.runner).optional)
    for field, named in (("runner", dict.fromkeys(runners)), ("device", asked.devices)):
        used = {getattr(target, field) for target in compared}
        reasons += [f"{field} {name} compared nothing" for name in named if name not in used]
    if asked.watched and not run.cases:
        reasons.append("the program compiled nothing")
    if unchecked := run.review.unchecked if run.review else []:
        more = f" and {len(unchecked) - 3:,} more" if len(unchecked) > 3 else ""
        reasons.append(f"compiled and called, but not judged: {', '.join(unchecked[:3])}{more}")
    if any(r.outcome.in_program and r.outcome.in_program.calls_made for r in results):
        return reasons  # the baseline accepts whatever else went unchecked
    return reasons or ([] if compared else ["nothing was compared"])
