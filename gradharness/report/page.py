"""index.html: one file that needs no network."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers.python import PythonLexer

from gradharness.core.result import COMPARED, FAILING, Mismatch, Status, Target
from gradharness.grammar.constructs import CONTEXTS, PAIRED
from gradharness.grammar.positions import POSITIONS, pairs, placements
from gradharness.grammar.tree import decode
from gradharness.report import overview
from gradharness.report.gaps import gaps
from gradharness.report.grouped import groups
from gradharness.report.operators import operators
from gradharness.report.tables import Tables
from gradharness.report.verdict import judge
from gradharness.repro.prove import instead
from gradharness.store.presence import presence
from gradharness.store.run import Run

# A place is a context with a position, or with a construct.
_POSITIONS = [(context, position) for context in CONTEXTS.names for position in POSITIONS]
_PAIRS = [(context, construct.name) for construct in PAIRED for context in CONTEXTS.names]
_NUMBERS = {place: number for number, place in enumerate([*_POSITIONS, *_PAIRS])}
_MOST_MISMATCHES = 8
_MOST_HIGHLIGHTED = 20_000

# For each place and target, the results that differ and those that were compared.
Counts = dict[int, dict[Target, tuple[int, int]]]


def render(run: Run, tables: Tables, scripts: dict[str, str], out: Path) -> str:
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
    counts = _counts(tables, places)
    return environment.get_template("index.html.j2").render(
        run=run,
        verdict=judge(run),
        environments=overview.environments(run),
        warnings=overview.warnings(run),
        counts=overview.status_counts(run, tables),
        heat=_heat_map(run, counts),
        coverage=_coverage(counts),
        contexts=[context.phrase for context in CONTEXTS],
        groups=groups(run),
        scripts=scripts,
        instead=lambda finding: instead(finding, run, out),
        gaps=gaps(run),
        name=run.name,
        presence=lambda group: presence(run, group.sightings),
        operators=lambda group: operators(run, group),
        data=_data(run, places),
    )


def _highlight(source: str) -> Markup:
    if len(source) > _MOST_HIGHLIGHTED:
        return Markup.escape(source)
    return Markup(highlight(source, PythonLexer(), HtmlFormatter(nowrap=True)))


def _places(run: Run) -> dict[str, list[int]]:
    """For each generated case, the places that it counts in."""
    programs = {case.id: decode(case.program) for case in run.cases.values() if case.program}
    return {
        case: sorted(_NUMBERS[place] for place in (*placements(program), *pairs(program)))
        for case, program in programs.items()
    }


def _counts(tables: Tables, places: dict[str, list[int]]) -> Counts:
    rows = [(case, place) for case, found in places.items() for place in found]
    if not rows or tables.results.empty:
        return {}
    frame = tables.results.merge(pd.DataFrame(rows, columns=["case", "place"]))
    frame["compared"] = frame["status"].isin([str(status) for status in COMPARED])
    frame["failing"] = frame["status"].isin([str(status) for status in FAILING])
    sums = frame.groupby(["place", "runner", "device", "env"])[["failing", "compared"]].sum()
    counts: Counts = defaultdict(dict)
    for (place, *target), failing, compared in sums.itertuples():
        counts[place][Target(*target)] = int(failing), int(compared)
    return counts


def _heat_map(run: Run, counts: Counts) -> list[dict[str, Any]]:
    return [
        {
            "place": place,
            "order": CONTEXTS.rank(context),
            "context": CONTEXTS[context].phrase,
            "position": position,
            "cells": [counts[place].get(info.target, (0, 0)) for info in run.asked],
        }
        for place, (context, position) in enumerate(_POSITIONS)
        if place in counts
    ]


def _coverage(counts: Counts) -> dict[str, Any]:
    """Each construct against each context, over all the runners; and how many were compared."""

    def cell(place: int) -> tuple[int, int, int]:
        sums = counts.get(place, {}).values()
        return place, sum(failing for failing, _ in sums), sum(compared for _, compared in sums)

    rows = {c.name: [cell(_NUMBERS[context, c.name]) for context in CONTEXTS.names] for c in PAIRED}
    covered = sum(bool(compared) for cells in rows.values() for *_, compared in cells)
    return {"rows": rows, "covered": covered, "pairs": len(_PAIRS)}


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
        for result in run.ordered_results
    ]
    return {
        "cases": [[case.id, case.source, places.get(case.id, [])] for case in run.cases.values()],
        "targets": [run.name(target) for target in targets],
        "statuses": statuses,
        "failing": sorted(FAILING),
        "results": results,
        "texts": list(texts),
    }


def _packed(m: Mismatch) -> str:
    return "\0".join([f"{m.moment}: {m.aspect} of {m.where}", m.expected, m.actual])
