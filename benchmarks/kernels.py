"""The cost of an operator's case on Inductor, from an empty kernel cache, beside `aot_eager`."""

import argparse
import os
import tempfile
from unittest import mock

from benchmarks.measure import cpu_seconds, judge
from gradharness.collect import operators
from gradharness.core.request import Resources
from gradharness.core.result import Target
from gradharness.execute.engine import Engine
from gradharness.execute.local import cores


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="kernels")
    parser.add_argument("--cases", type=int, default=400)
    count = parser.parse_args(arguments).cases
    cases = sorted(operators.suite([]).cases, key=lambda case: case.digest)[:count]
    seconds = {}
    for runner in ("aot_eager", "inductor"):
        with (
            tempfile.TemporaryDirectory() as cache,
            mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=cache),
            Engine(Resources(cores())) as engine,
        ):
            engine.add_environments([])
            # The self-test precompiles torch's header, which is done once in a run of any size.
            engine.pool.readiness(target := Target(runner, "cpu", *engine.environments))
            started = cpu_seconds()
            list(engine.map(lambda case, target=target: engine.evaluate(case, target), cases))
            seconds[runner] = (cpu_seconds() - started) / len(cases)
        print(f"  {runner}: {seconds[runner]:.3f} CPU seconds for each case", flush=True)
    judge("Inductor over aot_eager", seconds["inductor"] / seconds["aot_eager"], most=3)
