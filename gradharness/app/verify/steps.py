"""Each step runs a command as a user would, and says what its report must hold."""

import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gradharness.core.finding import Label
from gradharness.core.result import CheckScope, Outcome, Status
from gradharness.core.watch_log import OTHER_DRAWS
from gradharness.report.verdict import unusable
from gradharness.store import journal
from gradharness.store.run import Run

# Of `train.py`: a warm-up, a recording, and then replays.
_FIRST_REPLAY = 2
# The others have a step of their own. Their faults in the suite would take minutes to reduce.
_FOR_THE_SUITE = ("dynamo", "aot_eager", "inductor", "export", "export_strict", "reexport", "trace")


class Failed(Exception):
    pass


@dataclass(frozen=True)
class Step:
    name: str
    device: str
    jobs: int
    folder: Path
    deadline: float

    def python(self, *arguments: str, exits: tuple[int, ...] = (0,)) -> list[str]:
        """Returns the lines that it printed, which are also added to the step's log."""
        log = self.folder / f"{self.name}.log"
        with log.open("a+", errors="replace") as file:
            print("$ python", *arguments, file=file, flush=True)
            start = file.tell()
            try:
                status = subprocess.run(
                    [sys.executable, *arguments],
                    cwd=self.folder,
                    stdout=file,
                    stderr=file,
                    timeout=self.deadline - time.monotonic(),
                ).returncode
            except subprocess.TimeoutExpired:
                raise Failed("it did not end within --minutes") from None
            _expect(status in exits, f"it exited with status {status}; see {log.name}")
            file.seek(start)
            return file.read().splitlines()

    def gradharness(self, command: str, *arguments: str, exits: tuple[int, ...]) -> list[str]:
        own = "-m", "gradharness", command, f"--out={self.name}", "--skip=diagnosis"
        return self.python(*own, *arguments, exits=exits)

    def report(self) -> Run:
        run = journal.read(self.folder / self.name)
        used = {result.target.device for result in run.results.values()}
        _expect(used == {self.device}, f"it has no result on {self.device} alone")
        return run

    def outcomes(self, *statuses: Status) -> list[Outcome]:
        found = [result.outcome for result in self.report().ordered_results]
        for outcome in found:
            _expect(outcome.status in statuses, f"it gave {outcome.status}: {outcome.detail}")
        return found


def suite(step: Step) -> None:
    """Each runner compares something, and all that differs is a known fault."""
    arguments = "--suite=gpu", f"--device={step.device}", f"--jobs={step.jobs}"
    runners = [*_FOR_THE_SUITE, *["inductor+cudagraphs"] * (step.device == "cuda")]
    step.gradharness("run", *arguments, *(f"--runner={name}" for name in runners), exits=(0, 1, 2))
    run = step.report()
    _expect(run.review is not None, "it was interrupted")
    _expect(not (reasons := unusable(run)), "; ".join(reasons))
    unknown = [each.id for each in run.findings if each.known.label is Label.UNKNOWN]
    _expect(not unknown, f"no known difference accounts for {', '.join(unknown)}")


def check(status: Status, step: Step) -> list[Outcome]:
    step.python("check.py", step.name, step.device)
    return step.outcomes(status)


def check_replay(step: Step) -> None:
    (outcome,) = check(Status.AGREE, step)
    _expect(not outcome.uncompared, "; ".join(outcome.uncompared))
    _expect(step.device != "cuda" or outcome.replay.warm_up_calls > 0, "no CUDA graph ran")


def check_full_gpu(step: Step) -> None:
    (outcome,) = check(Status.UNSUPPORTED, step)
    _expect("--memory" in outcome.detail, outcome.detail)


def watch(step: Step) -> None:
    """Replays agree in their gradients too, and the program cannot tell that it was watched."""
    program = "train.py", step.device, "eager_draws"
    alone, watched = step.python(*program), step.gradharness("watch", *program, exits=(0,))
    ends = [[line for line in lines if line.startswith("END")] for lines in (alone, watched)]
    _expect(bool(ends[0]) and ends[0] == ends[1], f"alone {ends[0]}, and watched {ends[1]}")
    (outcome,) = step.outcomes(Status.AGREE)
    checks = outcome.in_program.checks if outcome.in_program else ()
    _expect(any(each.call >= _FIRST_REPLAY for each in checks), "no replay was checked")
    for each in checks:
        is_whole = each.scope is CheckScope.CALL and each.status == Status.AGREE
        has_all = each.has_gradients or not each.ambient.startswith("grad")
        _expect(is_whole and has_all, f"call {each.call} was not all judged: {outcome.detail}")


def watch_own_draws(step: Step) -> None:
    """Inductor's own random numbers are no mismatch, though on a GPU they cannot be judged."""
    step.gradharness("watch", "train.py", step.device, "own_draws", exits=(0, 2))
    (outcome,) = step.outcomes(Status.AGREE, Status.INCONCLUSIVE)
    _expect(outcome.status is Status.AGREE or OTHER_DRAWS in outcome.detail, outcome.detail)


def watch_fault(step: Step) -> None:
    """Gradients that go wrong only in replays are found, and only there."""
    step.gradharness("watch", "--narrow=0", "train.py", step.device, "fault", exits=(1,))
    (outcome,) = step.outcomes(Status.MISMATCH)
    for found in outcome.mismatches:
        _expect(found.aspect == "gradient" and found.call >= _FIRST_REPLAY, found.sentence)


def _expect(holds: bool, problem: str) -> None:
    if not holds:
        raise Failed(problem)


# The longest comes first.
STEPS: dict[str, Callable[[Step], object]] = {
    "suite": suite,
    "check_fault": partial(check, Status.MISMATCH),
    "check_runners": partial(check, Status.AGREE),
    "check_replay": check_replay,
    "check_history": partial(check, Status.AGREE),
    "check_bad_index": partial(check, Status.INCONCLUSIVE),
    "check_full_gpu": check_full_gpu,
    "watch": watch,
    "watch_own_draws": watch_own_draws,
    "watch_fault": watch_fault,
}
NEED_A_GPU = ("check_full_gpu",)
