"""Two workers against one, by the clock. It needs two idle cores."""

import functools
import time
from statistics import median

from benchmarks.measure import judge, sample
from gradharness.core.request import Resources
from gradharness.core.result import Target
from gradharness.execute.engine import Engine


def main(arguments: list[str]) -> None:
    ratios = []
    for _ in range(int(arguments[0]) if arguments else 3):
        one, two = seconds(1), seconds(2)
        ratios.append(one / two)
        print(f"  150 cases on aot_eager: {one:.1f} s / {two:.1f} s", flush=True)
    judge("two workers over one", median(ratios), least=1.8)


def seconds(jobs: int) -> float:
    with Engine(Resources(jobs)) as engine:
        engine.add_environments([])
        target, cases = Target("aot_eager", "cpu", *engine.environments), sample(150)
        engine.pool.readiness(target)
        started = time.monotonic()
        list(engine.map(functools.partial(engine.evaluate, target=target), cases))
        return time.monotonic() - started
