"""Whole runs by the clock, triage included, against a fresh interpreter for each case."""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.measure import GRADHARNESS, ONE_THREAD, bare_command, judge, watch
from gradharness.core.case import Case
from gradharness.execute.local import cores
from gradharness.execute.schedule import shard
from gradharness.grammar import suites
from gradharness.grammar.tree import decode
from gradharness.store import journal

RUNNER = "aot_eager"


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="clock")
    parser.add_argument("--shards", type=int, default=4, help="0 leaves that part out")
    parser.add_argument("--files", type=int, default=300, help="0 leaves that part out")
    parser.add_argument("--fresh", type=int, default=16, help="cases in fresh interpreters")
    parser.add_argument("--out", type=Path, default=Path("reports/clock"))
    options = parser.parse_args(arguments)
    suite = suites.build("standard")
    given = [case for case in suite.cases if not suite.leaves_out(case, RUNNER)]
    cases = sorted(shard(given, 1, options.shards or 4), key=lambda case: case.digest)
    with tempfile.TemporaryDirectory() as name:
        each = _fresh(cases, options.fresh, Path(name))
        print(f"  a fresh interpreter for each case, on {cores()} cores: {each:.2f} s a case")
        if options.shards:
            asked = "--suite=standard", f"--shard=1/{options.shards}"
            judge("a shard", each / _ours(asked, options.out / "shard"), least=15)
        if options.files:
            (files := Path(name, "files")).mkdir()
            for case in cases[: options.files]:
                (files / f"case_{case.digest}.py").write_text(case.source)
            judge("as files", each / _ours([str(files)], options.out / "files"), least=5)


def _fresh(cases: Sequence[Case], count: int, folder: Path) -> float:
    def run(case: Case) -> None:
        command = bare_command(RUNNER, [case], folder)
        subprocess.run(command, env=ONE_THREAD, capture_output=True, check=True)

    plain = [case for case in cases if not decode(case.program).has_history][:count]
    started = time.monotonic()
    with ThreadPoolExecutor(cores()) as threads:
        list(threads.map(run, plain))
    return (time.monotonic() - started) / len(plain)


def _ours(asked: Sequence[str], out: Path) -> float:
    """Seconds for each result."""
    command = [*GRADHARNESS, "run", *asked, f"--runner={RUNNER}", f"--out={out}"]
    cost = watch(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    run = journal.read(out)
    assert run.is_triaged, f"the run in {out} did not end"
    running = sum(result.outcome.seconds for result in run.results.values()) / cores()
    print(
        f"  {len(run.results):,} results and {len(run.findings)} findings in {cost.seconds:.0f} s,"
        f" of which the cases themselves took {running:.0f} s"
    )
    return cost.seconds / len(run.results)
