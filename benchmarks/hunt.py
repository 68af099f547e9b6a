"""Hunts for faults beyond the standard suite, a shard at a time. Run again, it goes on."""

import argparse
import itertools
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import GRADHARNESS, watch
from gradharness.core.finding import Finding, Label
from gradharness.core.result import Status
from gradharness.store import journal
from gradharness.store.run import Run
from gradharness.triage import labels
from gradharness.triage.review import Expectations

# The maintained compilers. A fault of dynamo's shows through aot_eager.
_QUICK = ("--runner=aot_eager", "--runner=export")
_ALL = (*_QUICK, "--runner=inductor")
_DEEP, _OPERATORS, _VARIATIONS = 100, 16, 8
_LEDGER = "cpu_seconds.txt"


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="hunt")
    parser.add_argument("python", help="that of the torch to hunt on")
    parser.add_argument("--core-hours", type=float, default=4, help="in all; 0 only reports")
    parser.add_argument("--out", type=Path, default=Path("reports/hunt"))
    options, rest = parser.parse_known_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    (ledger := options.out / _LEDGER).touch()
    for name, asked in _shards():
        if _hours(ledger) >= options.core_hours:
            break
        if not ((out := options.out / name).exists() and journal.read(out).is_triaged):
            print(f"  {name}", flush=True)
            where = f"--python=torch-newest={options.python}", f"--out={out}", "--resume"
            cost = watch([*GRADHARNESS, "run", *asked, *where, *rest], stdout=subprocess.DEVNULL)
            with ledger.open("a") as file:
                file.write(f"{name} {cost.cpu_seconds:.0f}\n")
            if not journal.read(out).is_triaged:
                break
    runs = [journal.read(path.parent) for path in sorted(options.out.glob("*/journal.jsonl"))]
    _report(runs, _hours(ledger), Expectations.load(None, []))


def _shards() -> Iterator[tuple[str, tuple[str, ...]]]:
    for n in itertools.count(1):
        yield f"fuzz-{n}", ("--fuzz=100", f"--seed={n}", *_ALL)
        part = f"--shard={(n - 1) % _VARIATIONS + 1}/{_VARIATIONS}"
        yield f"variations-{n}", ("--suite=reported", "--vary=4", f"--seed={n}", part, *_QUICK)
        if n <= _OPERATORS:
            yield f"operators-{n}", ("--suite=operators", f"--shard={n}/{_OPERATORS}", *_ALL)
        if n <= _DEEP:
            yield f"deep-{n}", ("--suite=deep", f"--shard={n}/{_DEEP}", *_ALL)


def _hours(ledger: Path) -> float:
    return sum(map(float, ledger.read_text().split()[1::2])) / 3600


def _report(runs: list[Run], hours: float, expected: Expectations) -> None:
    """A cause is a known entry. A finding that has none is yet to be read."""
    programs = {run.cases[case].digest for run in runs for case, _ in run.results}
    statuses = Counter(str(r.outcome.status) for run in runs for r in run.results.values())
    print(f"  {len(programs):,} programs and {statuses.total():,} results: {dict(statuses)}")
    findings: dict[str, Finding] = {
        finding.id: labels.labelled(finding, expected.entries, run)
        for run in runs
        for finding in run.findings
    }
    unread = [finding for finding in findings.values() if finding.known.label is Label.UNKNOWN]
    causes = {f.known.name for f in findings.values() if f.known.label is not Label.UNKNOWN}
    print(f"  {hours:.2f} core-hours, {len(findings)} findings, {len(causes)} causes")
    print(f"  internal: {statuses[str(Status.INTERNAL)]}; findings with no entry: {len(unread)}")
    for finding in unread:
        print(f"    {finding.id} {finding.heading}")
