"""A run as DataFrames, and those as CSV files."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, fields

import pandas as pd

from gradharness.core.result import Extent, Result, Watched
from gradharness.report import checked
from gradharness.report.grouped import groups
from gradharness.report.operators import operators
from gradharness.store.presence import presence
from gradharness.store.run import Run

_KEY = ["case", "runner", "device", "env"]
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# The columns whose text is the user's to choose, and so may look like a number or like nothing.
_NAMES = ("case", "env", "where", "module")


@dataclass(frozen=True)
class Tables:
    results: pd.DataFrame
    calls: pd.DataFrame
    mismatches: pd.DataFrame
    findings: pd.DataFrame
    not_run: pd.DataFrame
    checks: pd.DataFrame


def build(run: Run) -> Tables:
    results = run.ordered_results
    not_run = pd.DataFrame([(case, *target) for case, target in run.not_run], columns=_KEY)
    compared = _results(run, results), _calls(results), _mismatches(run, results)
    return Tables(*compared, _findings(run), not_run, _checks(run))


def as_csv(tables: Tables) -> Iterator[tuple[str, bytes]]:
    """Each file's name and contents."""
    for field in fields(tables):
        frame: pd.DataFrame = getattr(tables, field.name).copy()
        if frame.empty and field.name in ("not_run", "checks"):
            continue
        for column in frame:
            if not pd.api.types.is_numeric_dtype(frame[column]):
                frame[column] = frame[column].map(_as_text(frame[column], column in _NAMES))
        # With a byte-order mark, without which Excel takes UTF-8 for the local code page.
        non_ascii = not (text := frame.to_csv(index=False, lineterminator="\n")).isascii()
        encoding = "utf-8-sig" if non_ascii else "utf-8"
        yield f"{field.name}.csv", text.encode(encoding, "backslashreplace")


def _as_text(column: pd.Series[str], is_name: bool) -> dict[str, str]:
    """Each value, behind an apostrophe if a spreadsheet would run it or pandas would lose it."""
    return {
        value: "'" * bool(_FORMULA.match(value) or (is_name and _is_misread(value)))
        + _CONTROL.sub(lambda found: ascii(found[0])[1:-1], value)
        for value in column.unique()
    }


def _is_misread(value: str) -> bool:
    if not re.fullmatch(r"[\w.#/<>+\- ]{1,20}", value) or value.startswith(("gen/", "output")):
        return False
    parsed = pd.read_csv(io.StringIO(f"name\n{value}\n"), skip_blank_lines=False).iloc[0, 0]
    return bool(pd.isna(parsed)) or str(parsed) != value


def _results(run: Run, results: list[Result]) -> pd.DataFrame:
    rows = (
        (
            result.case,
            *result.target,
            run.targets[result.target].versions["torch"],
            str(result.outcome.status),
            result.outcome.detail,
            result.outcome.seconds,
            math.nan if result.outcome.resolution is None else result.outcome.resolution,
            *_extent(result.outcome.extent),
            *_counts(result.outcome.in_program),
        )
        for result in results
    )
    columns = [*_KEY, "torch", "status", "detail", "seconds", "resolution"]
    columns += ["graphs", "graph_breaks", "compiled_share", "calls_made", "calls_checked"]
    counts = dict.fromkeys(["graphs", "graph_breaks", "calls_made", "calls_checked"], "Int64")
    return pd.DataFrame(rows, columns=columns).astype({**counts, "compiled_share": float})


def _counts(watched: Watched | None) -> tuple[int | None, int | None]:
    return (watched.calls_made, watched.calls_checked) if watched else (None, None)


def _checks(run: Run) -> pd.DataFrame:
    rows = (
        (
            *(result.case, watched.rank, c.call, c.ambient, c.reason, str(c.scope), c.status),
            *(c.where, c.error, c.eager_error, c.resolution),
        )
        for result, watched in checked.watched(run)
        for c in watched.checks
    )
    numbers = ["error", "eager_error", "resolution"]
    columns = ["case", "rank", "call", "ambient", "reason", "scope", "status", "where", *numbers]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(numbers, float))


def _extent(extent: Extent | None) -> tuple[int | None, int | None, float | None]:
    return (extent.graphs, len(extent.breaks), extent.share) if extent else (None, None, None)


def _calls(results: list[Result]) -> pd.DataFrame:
    rows = (
        (result.case, *result.target, c.call, c.ambient, c.eager_raised, c.raised, c.compiled)
        for result in results
        for c in result.outcome.calls
    )
    columns = [*_KEY, "call", "ambient", "eager_raised", "raised", "compiled"]
    return pd.DataFrame(rows, columns=columns)


def _mismatches(run: Run, results: list[Result]) -> pd.DataFrame:
    ids = {
        (member.case, member.runner, *finding.target[1:], member.position): finding.id
        for finding in run.findings
        for member in finding.members
        if member.main
    }
    rows = (
        (
            *(key := (result.case, *result.target)),
            *(m.call, m.ambient, str(m.aspect), m.where, m.expected, m.actual),
            ids.get((*key, position), ""),
            str(m.symptom),
        )
        for result in results
        for position, m in enumerate((*result.outcome.mismatches, *result.outcome.noted))
    )
    columns = ["call", "ambient", "aspect", "where", "expected", "actual", "finding", "symptom"]
    return pd.DataFrame(rows, columns=[*_KEY, *columns])


def _findings(run: Run) -> pd.DataFrame:
    rows = (
        (
            (finding := group.first).id,
            finding.title,
            finding.target.runner,
            str(finding.symptom.aspect),
            str(finding.severity),
            str(finding.state),
            str(finding.known.label),
            finding.grad_related,
            len(group.cases),
            f"repros/{finding.id}.py" if finding.has_repro else "",
            finding.known.link,
            str(finding.symptom),
            " ".join(finding.trigger) or "nothing special",
            finding.known.name,
            " ".join(group.runners),
            " ".join(sorted({f"{f.target.device}/{f.target.env}" for f in group.sightings})),
            *presence(run, group.sightings).columns,
            str(finding.repro.confirmed),
            " ".join(operators(run, group)),
            finding.diagnosis.warned,
            finding.diagnosis.goes_away_with,
            " ".join(group.hits),
            finding.diagnosis.tried_on or "not tried",
            finding.raised.frame if finding.raised else "",
            finding.location.source,
            finding.location.module,
        )
        for group in groups(run)
    )
    contract = "finding title runner aspect severity state label grad_related cases repro link"
    extra = ["symptom", "trigger", "known", "seen_on", "seen_in"]
    extra += ["present_in", "absent_in", "first_bad", "first_fixed", "repro_confirmed", "operators"]
    extra += ["warned", "goes_away_with", "hits", "tried_on", "frame", "source", "module"]
    return pd.DataFrame(rows, columns=[*contract.split(), *extra]).astype({"warned": "boolean"})
