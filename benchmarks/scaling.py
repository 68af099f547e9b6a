"""scaling [RUN]: triage and report for 10,000 and for 100,000 results, with no compiler running.

The results are a real run's, by default one of the smoke suite, replayed in as many environments as
it takes. A larger run is cut down to 10,000 by its cases.
"""

import math
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import GRADHARNESS, judge
from gradharness.core.limits import GIB
from gradharness.core.request import Resources
from gradharness.core.result import Evaluation, Outcome, Status
from gradharness.execute import progress
from gradharness.execute.engine import Engine
from gradharness.execute.pool import Readiness
from gradharness.report.write import write_reports
from gradharness.store import folder, journal
from gradharness.triage import review
from gradharness.triage.find import Finder
from gradharness.triage.recall import Recall

SMALL = 10_000


def main(arguments: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        source = arguments[0] if arguments else f"{scratch}/run"
        if not arguments:
            runners = ["--runner=aot_eager", "--runner=export", "--runner=trace"]
            subprocess.run([*GRADHARNESS, "run", *runners, "--out", source], capture_output=True)
        figures = []
        for times in (1, 10):
            command = [sys.executable, "-m", __name__, source, str(times), f"{scratch}/{times}"]
            results, seconds, peak = map(float, subprocess.check_output(command).split())
            print(
                f"  {results:,.0f} results: {seconds:.1f} CPU s, {peak / GIB:.2f} GiB", flush=True
            )
            figures.append(seconds)
    judge("time for ten times the results", figures[1] / figures[0], most=12)
    judge("the controller's peak, in GB", peak / 1e9, most=1)


class NoWorkers:
    """A pool for the few steps that a cut-down run takes and the whole one did not."""

    def __init__(self) -> None:
        self.environments: dict[str, object] = {}

    def readiness(self, target: object) -> Readiness:
        return Readiness()

    def attempt(self, *request: object) -> Outcome:
        return Outcome(Status.UNAVAILABLE, "not in the journal")


def replay(source: Path, times: int, out: Path) -> None:
    run = journal.read(source)
    share = min(1, SMALL / len(run.results))
    kept = sorted(run.cases, key=lambda name: run.cases[name].digest)[
        : math.ceil(share * len(run.cases))
    ]
    engine = Engine(Resources(jobs=2), NoWorkers())
    with folder.open_run(out, run.header) as written, progress.silenced():
        for name in kept:
            written.add(run.cases[name])
        for copy in range(times * math.ceil(SMALL / len(run.results))):
            # Read anew, so that the copies share no more memory than real results would.
            run, env = journal.read(source), f"copy-{copy}"
            for target, info in run.targets.items():
                written.add(replace(info, target=target._replace(env=env)))
            for (name, target), result in run.results.items():
                there = target._replace(env=env)
                engine.remember([Evaluation(run.cases[name].digest, there, False, result.outcome)])
                if name in written.run.cases:
                    written.add(replace(result, target=there))
            engine.remember(
                e._replace(target=e.target._replace(env=env)) for e in journal.evaluations(source)
            )
        started, expected = time.process_time(), review.Expectations.load(None, [])
        found, _ = Finder(engine, written, Recall(engine, None, False)).findings()
        for finding in review.labelled(written.run, found, expected):
            written.add(finding)
        written.add(review.conclude(written.run, expected, []))
        write_reports(written.run, out)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(len(written.run.results), time.process_time() - started, peak)


if __name__ == "__main__":
    replay(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
