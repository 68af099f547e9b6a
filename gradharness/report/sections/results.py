"""Every result, in the form that scripts/results.js reads.

The index holds what filters and rows need, and is read when the page opens. Sources and mismatches
are most of a run, so they are compressed in blocks, each unpacked when one of its rows is opened.
"""

import base64
import gzip
import json
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, TypeVar

from gradharness.core.result import COMPARED, FAILING, Outcome, Status, Target
from gradharness.report.sections.heat import Places
from gradharness.report.verdict import unexplained
from gradharness.store.run import Run

# Among the findings of a result that differs, if none accounts for that.
NO_FINDING = "no finding"
_BLOCK_CASES = 200
_MOST_MISMATCHES = 8

_Value = TypeVar("_Value", bound=Hashable)


def index(run: Run, places: Places) -> dict[str, Any]:
    """By columns, with the results that differ first."""
    results = sorted(run.ordered_results, key=lambda result: result.outcome.status not in FAILING)
    found: dict[tuple[str, Target], set[str]] = defaultdict(set)
    for finding in run.findings:
        for member in finding.members:
            found[member.case, finding.target._replace(runner=member.runner)].add(finding.id)
    for key in unexplained(run):
        found[key].add(NO_FINDING)
    ids = (tuple(sorted(found.get((result.case, result.target), ()))) for result in results)
    targets = [info.target for info in run.asked]
    target = _column((result.target for result in results), targets)
    return {
        "case": _column((result.case for result in results), run.cases),
        "target": target | {"values": [run.name(each) for each in targets]},
        "status": _column((result.outcome.status for result in results), Status),
        "detail": _column(result.outcome.detail for result in results),
        "findings": _column(ids),
        # This one has a row for each case, and not for each result.
        "places": _column(tuple(sorted(places[case])) for case in run.cases),
        "failing": sorted(FAILING),
        "compared": sorted(COMPARED),
        "blockCases": _BLOCK_CASES,
    }


def details(run: Run) -> Iterator[str]:
    """For each case of a block: its source, and what differs on each target."""
    cases, targets = list(run.cases.values()), [info.target for info in run.asked]
    for start in range(0, len(cases), _BLOCK_CASES):
        block = [
            {
                "source": case.source,
                "targets": {
                    number: _mismatches(result.outcome)
                    for number, target in enumerate(targets)
                    if (result := run.results.get((case.id, target))) and result.outcome.mismatches
                },
            }
            for case in cases[start : start + _BLOCK_CASES]
        ]
        # With no time in it, so that one run always gives the same page.
        packed = gzip.compress(json.dumps(block).encode(), compresslevel=6, mtime=0)
        yield base64.b64encode(packed).decode()


def _column(values: Iterable[_Value], known: Iterable[_Value] = ()) -> dict[str, Any]:
    """Each distinct value once, and for each row the number of its value."""
    numbers = {value: number for number, value in enumerate(known)}
    rows = [numbers.setdefault(value, len(numbers)) for value in values]
    return {"values": list(numbers), "rows": rows}


def _mismatches(outcome: Outcome) -> dict[str, Any]:
    shown = [(m.subject, m.expected, m.actual) for m in outcome.mismatches[:_MOST_MISMATCHES]]
    return {"shown": shown, "more": len(outcome.mismatches) - len(shown)}
