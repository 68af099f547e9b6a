"""index.html: one file that needs no network."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers.python import PythonLexer

from gradharness.generate.positions import Position, placements
from gradharness.generate.printer import SPELLING
from gradharness.generate.tree import Context, decode
from gradharness.record import Run
from gradharness.report import terminal
from gradharness.report.gaps import gaps
from gradharness.report.tables import Tables, groups, ordered_results
from gradharness.report.verdict import judge
from gradharness.result import COMPARED, FAILING, Mismatch, Status

_PLACES = [(context, position) for context in Context for position in Position]
_MOST_MISMATCHES = 8
_MOST_HIGHLIGHTED = 20_000


def render(run: Run, tables: Tables, scripts: dict[str, str]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gradharness.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["highlight"] = _highlight
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    places = _places(run)
    return environment.get_template("index.html.j2").render(
        run=run,
        verdict=judge(run),
        environments=terminal.environments(run),
        warnings=terminal.warnings(run),
        counts=terminal.status_counts(run, tables),
        heat=_heat_map(run, tables, places),
        groups=groups(run),
        scripts=scripts,
        gaps=gaps(run),
        name=lambda target: terminal.target_name(run, target),
        data=_data(run, places),
    )


def _highlight(source: str) -> Markup:
    if len(source) > _MOST_HIGHLIGHTED:
        return Markup.escape(source)
    return Markup(highlight(source, PythonLexer(), HtmlFormatter(nowrap=True)))


def _places(run: Run) -> dict[str, list[int]]:
    """For each generated case, the rows of the heat map that it counts in."""
    return {
        case.id: sorted(map(_PLACES.index, placements(decode(case.program))))
        for case in run.cases.values()
        if case.program
    }


def _heat_map(run: Run, tables: Tables, places: dict[str, list[int]]) -> list[dict[str, Any]]:
    pairs = [(case, place) for case, found in places.items() for place in found]
    if not pairs or tables.results.empty:
        return []
    frame = tables.results.merge(pd.DataFrame(pairs, columns=["case", "place"]))
    frame["compared"] = frame["status"].isin([str(status) for status in COMPARED])
    frame["failing"] = frame["status"].isin([str(status) for status in FAILING])
    sums = frame.groupby(["place", "runner", "device", "env"])[["failing", "compared"]].sum()
    cells = {key: (int(failing), int(compared)) for key, failing, compared in sums.itertuples()}
    return [
        {
            "place": place,
            "order": list(Context).index(_PLACES[place][0]),
            "context": SPELLING[_PLACES[place][0]].removeprefix("torch."),
            "position": _PLACES[place][1],
            "cells": [cells.get((place, *info.target), (0, 0)) for info in run.asked],
        }
        for place in sorted({place for _, place in pairs})
    ]


def _data(run: Run, places: dict[str, list[int]]) -> dict[str, Any]:
    """Every result, for the page's script to filter. Repeated text is stored once."""
    texts: dict[str, int] = {}
    cases = {case: number for number, case in enumerate(run.cases)}
    targets = {info.target: number for number, info in enumerate(run.asked)}
    statuses = list(Status)
    found = defaultdict(set)
    for finding in run.findings:
        for member in finding.members:
            found[member.case, finding.target._replace(runner=member.runner)].add(finding.id)

    def text(value: str) -> int:
        return texts.setdefault(value, len(texts))

    results = [
        [
            cases[result.case],
            targets[result.target],
            statuses.index(result.outcome.status),
            text(result.outcome.detail),
            text(" ".join(sorted(found.get((result.case, result.target), ())))),
            [text(_packed(mismatch)) for mismatch in result.outcome.mismatches[:_MOST_MISMATCHES]],
            len(result.outcome.mismatches),
        ]
        for result in ordered_results(run)
    ]
    return {
        "cases": [[case.id, case.source, places.get(case.id, [])] for case in run.cases.values()],
        "targets": [terminal.target_name(run, target) for target in targets],
        "statuses": statuses,
        "failing": sorted(FAILING),
        "results": results,
        "texts": list(texts),
    }


def _packed(m: Mismatch) -> str:
    return "\0".join(
        [f"call {m.call} ({m.ambient}): {m.aspect} of {m.where}", m.expected, m.actual]
    )
