"""What every form of the report says of the run as a whole."""

from collections import defaultdict

import pandas as pd

from gradharness.core.result import Status, Target
from gradharness.core.text import counted
from gradharness.report import advice
from gradharness.report.tables import Tables
from gradharness.store.run import Run


def status_counts(run: Run, tables: Tables) -> pd.DataFrame:
    """A row for each target, and a column for each status that occurs."""
    counts = tables.results.value_counts(["runner", "device", "env", "status"]).to_dict()
    statuses = [status for status in reversed(Status) if tables.results["status"].eq(status).any()]
    rows = [[counts.get((*info.target, s), 0) for s in statuses] for info in run.asked]
    index = [run.name(info.target) for info in run.asked]
    return pd.DataFrame(rows, index=index, columns=list(map(str, statuses)))


def environments(run: Run) -> list[str]:
    return [
        f"{env}: {', '.join(f'{name} {version}' for name, version in libraries.items())}"
        for env, libraries in run.versions.items()
    ]


def warnings(run: Run) -> list[str]:
    found = [*(run.review.warnings if run.review else ()), *advice.eager_errors(run)]
    found += [
        f"{result.case} on {run.name(result.target)}, which fails nothing: {noted.sentence}"
        for result in run.results.values()
        for noted in result.outcome.noted[:1]
    ]
    found += [
        f"known difference {name!r} in {file} no longer matches anything"
        for name, file in (run.review.stale if run.review else ())
    ]
    shims = dict.fromkeys(
        f"patched in {info.target.env}: {shim}"
        for info in run.targets.values()
        for shim in info.shims
    )
    return [*found, *_reproduced(run), *shims, *_executors(run)]


def _reproduced(run: Run) -> list[str]:
    met = {finding.id for finding in run.findings if finding.present}
    number = len({finding.id for finding in run.reproduced} - met)
    unmet = f"{counted(number, 'accepted finding')} that no case of this run met"
    return [f"the baseline's witnesses still reproduce {unmet}"] * bool(number)


def _executors(run: Run) -> list[str]:
    used: dict[Target, set[str]] = defaultdict(set)
    for result in run.results.values():
        used[result.target].update(result.outcome.executors)
    return [
        f"{run.name(info.target)} ran on these executors: {', '.join(sorted(used[info.target]))}"
        for info in run.asked
        if used[info.target]
    ]
