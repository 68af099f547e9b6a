"""A whole standard run: the share of triage, the workers' memory, and whether a verdict changed."""

import argparse
import contextlib
import re
import tempfile
from collections import Counter, defaultdict
from itertools import takewhile
from pathlib import Path
from statistics import median

import psutil

from benchmarks.measure import GRADHARNESS, family, judge, memory, watch
from gradharness.core.limits import MIB
from gradharness.core.task import RunScript
from gradharness.store import journal


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="standard")
    parser.add_argument("--out", type=Path, default=Path("reports/standard"))
    parser.add_argument("--before", type=Path, help="a run made before a change, to compare with")
    parser.add_argument("--suite", default="standard")
    parser.add_argument("--shard", default="1/1")
    parser.add_argument("--baseline", default="reports/baseline.json")
    options = parser.parse_args(arguments)
    run = [
        *GRADHARNESS,
        "run",
        *(f"--{key}={getattr(options, key)}" for key in ("suite", "shard", "baseline")),
    ]
    # For each warmed parent, the resident size of its largest child each time that it had one.
    sizes: dict[int, list[int]] = defaultdict(list)

    def note(pid: int) -> int:
        for root in family(pid)[1:2]:
            with contextlib.suppress(psutil.Error):
                for parent in root.children():
                    if children := parent.children():
                        sizes[parent.pid].append(max(c.memory_info().rss for c in children))
        return memory(pid)

    with tempfile.TemporaryFile("w+") as log:
        cost = watch([*run, "--out", str(options.out)], note, every=10, stderr=log)
        log.seek(0)
        stage = int(re.findall(r"running: (\d+) of \1 in (\d+) s", log.read())[-1][1])
    running = stage * _share_of_results(options.out)
    print(
        f"  {cost.seconds:.0f} s in all, {running:.0f} s of it running; exit status {cost.status}"
    )
    print(f"  {cost.cpu_seconds:.0f} s of CPU time")
    print(f"  peak memory of all processes: {cost.peak_bytes / MIB:,.0f} MiB")
    judge("what triage and the report add, in percent", 100 * (cost.seconds / running - 1), most=35)
    growth = [
        median(seen[-len(seen) // 3 :]) / median(seen[: len(seen) // 3])
        for seen in sizes.values()
        if len(seen) >= 9
    ]
    judge(
        "a runner's worker in its last third over its first, at worst",
        max(growth, default=1),
        most=1.1,
    )
    _graphs(options.out)
    if options.before:
        compare(options.before, options.out)


def _share_of_results(out: Path) -> float:
    """Of the workers' time while cases ran, which is when they are shrunk too."""
    run = journal.read(out)
    results = {(run.cases[r.case].digest, r.target, False): r.outcome for r in run.results.values()}
    ours = sum(outcome.seconds for outcome in results.values())
    # Repros come after that, and follow all else in the journal.
    repros = {RunScript(f.repro.script, f.witness.path).digest for f in run.findings}
    steps = takewhile(lambda step: step.digest not in repros, journal.evaluations(out))
    return ours / (ours + sum(step.outcome.seconds for step in steps if step[:3] not in results))


def _graphs(out: Path) -> None:
    """From what each runner's own backend was given, and not from what picked Inductor's cases."""
    given: dict[str, set[str]] = defaultdict(set)
    for result in journal.read(out).results.values():
        given[result.target.runner].update(filter(None, result.outcome.graph_digests or ()))
    every, run = given["aot_eager"], given["inductor"]
    print(f"  {len(every):,} distinct graphs")
    judge(
        "of those, the percentage that Inductor ran", 100 * len(every & run) / len(every), least=100
    )


def compare(before: Path, after: Path) -> None:
    runs = journal.read(before), journal.read(after)
    old, new = (
        {
            key: (
                result.outcome.status,
                result.outcome.calls,
                [m.site for m in result.outcome.mismatches],
            )
            for key, result in run.results.items()
            if key[0] in runs[1].cases  # so that a shard can be set beside a whole run
        }
        for run in runs
    )
    both = old.keys() & new.keys()
    print(f"  {len(old) - len(both):,} results are gone, and {len(new) - len(both):,} are added")
    changed = [key for key in old if old[key] != new.get(key)]
    print(f"  by runner, of {len(old):,}: {dict(Counter(target.runner for _, target in changed))}")
    for key in sorted(changed)[:20]:
        print(f"  {key[0]} on {key[1].runner}:\n    {old.get(key)}\n    {new.get(key)}")
    judge("results whose status, calls or mismatches changed", len(changed), most=0)
    shared = {(case, target.runner) for case, target in both}
    met = (
        {f.id for f in run.findings if any((m.case, m.runner) in shared for m in f.members)}
        for run in runs
    )
    was, now = met
    print(
        f"  finding ids: {len(was & now)} kept; gone: {sorted(was - now)}; new: {sorted(now - was)}"
    )
