"""CPU time for each case: against a fresh interpreter for each, and against a bare loop."""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean

from benchmarks.measure import (
    ONE_THREAD,
    RUNNERS,
    SMALL_CASE,
    bare_command,
    cpu_seconds,
    judge,
    sample,
)
from gradharness.core.case import Case
from gradharness.core.request import Resources
from gradharness.core.result import Target
from gradharness.core.task import Compare
from gradharness.execute.engine import Engine
from gradharness.execute.local import cores


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="throughput")
    parser.add_argument("--fresh", type=int, default=8, help="cases against fresh interpreters")
    parser.add_argument("--floor", type=int, default=40, help="cases against the bare loop")
    options = parser.parse_args(arguments)
    print("CPU seconds for each case, as the other way / gradharness = ratio")
    ratios: dict[str, list[float]] = {"one call": [], "standard": [], "floor": []}

    def note(kind: str, runner: str, count: int, theirs: float, ours: float) -> None:
        ratios[kind].append(theirs / ours)
        figures = f"{theirs / count:.3f} / {ours / count:.3f} = {theirs / ours:.2f}"
        print(f"  {runner:<10} {kind:<9} {count:>3} cases  {figures}", flush=True)

    with Engine(Resources(jobs=1)) as engine, tempfile.TemporaryDirectory() as folder:
        engine.add_environments([])
        targets = (Target(runner, "cpu", *engine.environments) for runner in RUNNERS)
        benches = {target.runner: Bench(engine, target, Path(folder)) for target in targets}
        for kind in ("one call", "standard"):
            cases = sample(options.fresh, one_call=kind == "one call")
            for runner, bench in benches.items():
                engine.pool.forget_eager_runs()  # so each runner pays as if it were the only one
                note(kind, runner, *bench.against_fresh(cases))
        cases = sample(options.floor)
        given = {
            runner: bench.not_raising(cases[: len(cases) // (4 if runner == "inductor" else 1)])
            for runner, bench in benches.items()
        }
        # In turns, and the best of each side, since a shared machine's speed drifts.
        turns = []
        for _ in range(2):
            engine.pool.forget_eager_runs()  # within a turn the runners share them, as in a run
            turns.append([bench.against_floor(given[runner]) for runner, bench in benches.items()])
        for runner, *both in zip(benches, *turns, strict=True):
            note("floor", runner, len(given[runner]), *map(min, zip(*both, strict=True)))
    judge("times a fresh interpreter, one-call cases", geometric_mean(ratios["one call"]), least=50)
    judge("times a fresh interpreter, standard cases", geometric_mean(ratios["standard"]), least=25)
    judge("CPU time over the floor's", 1 / geometric_mean(ratios["floor"]), most=1.25)


class Bench:
    def __init__(self, engine: Engine, target: Target, folder: Path) -> None:
        self.engine, self.target, self.folder = engine, target, folder
        # Not among the measured cases. It stands for those that a worker has served before them.
        engine.evaluate(SMALL_CASE, target)

    def against_fresh(self, cases: Sequence[Case]) -> tuple[int, float, float]:
        self._fill_kernel_cache(cases)
        ours = self._harness(cases)
        commands = [bare_command(self.target.runner, [case], self.folder) for case in cases]
        before = sum(os.times()[2:4])
        with ThreadPoolExecutor(cores()) as threads:
            list(threads.map(self._bare, commands))
        return len(cases), sum(os.times()[2:4]) - before, ours

    def not_raising(self, cases: Sequence[Case]) -> list[Case]:
        def raises(case: Case) -> bool:
            outcome = self.engine.evaluate_fresh(case, self.target)
            return any(call.raised or call.eager_raised for call in outcome.calls)

        return [case for case in cases if not raises(case)]

    def against_floor(self, cases: Sequence[Case]) -> tuple[float, float]:
        bare = bare_command(self.target.runner, [SMALL_CASE, *cases], self.folder)
        return float(self._bare(bare).split()[-1]), self._harness(cases)

    def _fill_kernel_cache(self, cases: Sequence[Case]) -> None:
        for case in cases if self.target.runner == "inductor" else ():
            self.engine.evaluate_fresh(case, self.target)

    def _harness(self, cases: Sequence[Case]) -> float:
        """With the controller's time, and the forks that replace a child."""
        pool, resources = self.engine.pool, Resources(jobs=1)
        pool.retire_idle()
        pool.attempt(Compare(SMALL_CASE), self.target, False, resources)
        before = cpu_seconds()
        for case in cases:
            pool.attempt(Compare(case), self.target, False, resources)
        return cpu_seconds() - before

    @staticmethod
    def _bare(command: list[str]) -> str:
        done = subprocess.run(command, env=ONE_THREAD, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout
