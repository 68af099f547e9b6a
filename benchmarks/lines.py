"""How many of the compiler's own grad-state lines a suite runs, and which it misses."""

import argparse
import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from unittest import mock

from benchmarks import marks
from benchmarks.measure import cpu_seconds, judge
from gradharness.collect.cases import requested
from gradharness.core import runner_names
from gradharness.core.case import Case
from gradharness.core.request import Request, Resources
from gradharness.core.result import Target
from gradharness.execute.engine import Engine
from gradharness.execute.local import cores
from gradharness.execute.progress import track
from gradharness.execute.schedule import shard

COMPILERS = ("dynamo", "aot_eager", "inductor", "export", "reexport", "export_strict")

Work = tuple[Case, str]


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="lines")
    parser.add_argument("--suite", default="standard")
    parser.add_argument("--shard", default="1/1")
    parser.add_argument("--runner", action="append", default=[])
    parser.add_argument("--only", action="append", metavar="PATTERN", help="a glob of case ids")
    parser.add_argument("--hits", type=Path, metavar="FILE", help="adds to earlier runs' hits")
    parser.add_argument("--jobs", type=int, default=cores())
    parser.add_argument("--check", action="store_true", help="also runs unmarked, and compares")
    options = parser.parse_args(arguments)
    work, lines = _work(options), marks.grad_state_lines(marks.torch_folder())
    with tempfile.TemporaryDirectory() as folder:
        hits = options.hits or Path(folder, "hits")
        if not hits.exists():
            hits.write_bytes(bytes(len(lines)))
        if len(before := hits.read_bytes()) != len(lines):
            parser.error(f"{hits} holds no hits of this torch; name another file")
        marks.install(lines, hits, Path(folder))
        path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        with mock.patch.dict(os.environ, PYTHONPATH=path):
            verdicts = _run(work, options.jobs)
        after = hits.read_bytes()
    _list_missed(lines, after)
    if options.check:
        plain = _run(work, options.jobs)
        changed = [key for key in plain if plain[key] != verdicts[key]]
        for key in changed:
            print(f"  {key}:\n    unmarked: {plain[key]}\n    marked: {verdicts[key]}")
        judge("results that the marks changed", len(changed), most=0)
    print(f"  {sum(after)} of {len(lines)} lines ran, {sum(after) - sum(before)} of them new")
    if options.suite == "standard":
        judge("grad-state lines that ran, in percent", 100 * sum(after) / len(lines), least=70)


def _work(options: argparse.Namespace) -> list[Work]:
    suite = requested(Request(suite=options.suite))
    patterns = options.only or ["*"]
    cases = [case for case in suite.cases if any(fnmatchcase(case.id, p) for p in patterns)]
    cases = shard(cases, *map(int, options.shard.split("/")))
    named = runner_names.distinct(options.runner)
    defaults = (r for r in runner_names.defaults(options.suite) if r.partition("+")[0] in COMPILERS)
    return [
        (case, runner)
        for runner in named or defaults
        for case in cases
        if not suite.leaves_out(case, runner, named=bool(named))
    ]


def _run(work: Sequence[Work], jobs: int) -> dict[tuple[str, str], tuple]:
    started, verdicts = cpu_seconds(), {}
    with Engine(Resources(jobs)) as engine:
        engine.add_environments([])
        (env,) = engine.environments
        outcomes = engine.map(lambda job: engine.evaluate(job[0], Target(job[1], "cpu", env)), work)
        for (case, runner), outcome in track("running", outcomes, len(work)):
            sites = [mismatch.site for mismatch in outcome.mismatches]
            verdicts[case.id, runner] = str(outcome.status), outcome.calls, sites
        seconds = cpu_seconds() - started
    statuses = Counter(status for status, *_ in verdicts.values())
    print(f"  {len(work):,} results in {seconds:.0f} CPU seconds: {dict(statuses)}", flush=True)
    return verdicts


def _list_missed(lines: Sequence[marks.Line], hits: bytes) -> None:
    root = marks.torch_folder()
    missed = [line for line, hit in zip(lines, hits, strict=True) if not hit]
    for line in missed:
        print(f"  {line.file.relative_to(root)}:{line.number}  {line.function}  {line.text}")
    totals = Counter(line.file for line in lines)
    for file, count in Counter(line.file for line in missed).most_common():
        print(f"  {count:>3} of {totals[file]:>3} missed in {file.relative_to(root)}")
