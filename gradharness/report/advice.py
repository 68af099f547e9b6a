"""A run in words that a model's author can act on."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from gradharness.core.case import GeneratedCase
from gradharness.core.finding import Finding, Location
from gradharness.core.result import Mismatch, Status
from gradharness.core.text import counted, printable
from gradharness.report.grouped import groups
from gradharness.store.run import Run

_MOST_RESULTS = 20
_MOST_FINDINGS = 10
_MOST_NAMES = 8
_MOST_CHARACTERS = 400
_WHY = {"operation": "the sides agree up to this statement", "call": "the module is called here"}


def message(run: Run) -> str:
    lines = [headline(run)]
    results = sorted(run.ordered_results, key=lambda r: r.outcome.status is Status.AGREE)
    for result in results[:_MOST_RESULTS]:
        case = f"{result.case} on " * (len(run.cases) > 1)
        # A finding says it better than the detail does.
        explained = result.outcome.mismatches and run.findings
        detail = "" if explained else f" ({_short(result.outcome.detail)})"
        lines.append(f"  {case}{run.name(result.target)}: {result.outcome.status}{detail}")
        lines += (f"    {line}" for line in result.outcome.traceback.splitlines()[-_MOST_RESULTS:])
        lines += (f"    {why}" for why in result.outcome.uncompared if explained)
    lines += _more(results, _MOST_RESULTS, ".results")
    described = findings(run)
    for title, *rest in described[:_MOST_FINDINGS]:
        lines += ["", title, *(f"  {line}" for line in rest)]
    lines += _more(described, _MOST_FINDINGS, ".findings")
    return "\n".join(map(printable, lines))


def headline(run: Run) -> str:
    subject = next(iter(run.cases)) if len(run.cases) == 1 else counted(len(run.cases), "case")
    statuses = Counter(result.outcome.status for result in run.results.values())
    counts = [f"{statuses[status]:,} {status}" for status in reversed(Status) if statuses[status]]
    found = counted(len({f.id for f in run.findings if f.present}), "finding")
    return "; ".join([f"{subject}: {', '.join(counts) or 'no results'}", found, *run.shortfalls])


def findings(run: Run) -> list[list[str]]:
    """Each finding as its title and then its lines, the most pressing first."""
    present = (group.first for group in groups(run) if group.first.present)
    return [[f"{f.id} ({f.severity}) {f.heading}", *describe(f, run)] for f in present]


def describe(finding: Finding, run: Run) -> Iterator[str]:
    yield from facts(finding, run)
    if isinstance(finding.witness, GeneratedCase):
        yield "smallest program:"
        yield from (f"  {line}" for line in finding.witness.source.splitlines() if line)


def facts(finding: Finding, run: Run) -> Iterator[str]:
    mismatches = _members(finding, run) if not isinstance(finding.witness, GeneratedCase) else []
    own = [m for m in mismatches if m.symptom == finding.symptom] or [finding.mismatch]
    first = own[0]
    yield f"{first.aspect} of: {_names([m.where for m in own])}"
    yield f"in: {_names([m.moment for m in own])}"
    yield f"eager:    {first.where}: {_short(first.expected)}"
    yield f"compiled: {first.where}: {_short(first.actual)}"
    following = defaultdict(list)
    for mismatch in mismatches:
        if mismatch.symptom != finding.symptom:
            following[str(mismatch.symptom)].append(mismatch.where)
    for symptom, places in following.items():
        yield f"and so {symptom} in: {_names(places)}"
    yield from (f"worse: {how}" for how in finding.worse)
    yield from where(finding.location)
    ladder = ", ".join(f"{runner}: {status}" for runner, status in finding.ladder)
    if ladder or not finding.is_watched:  # only a replay can tell which compiler it is
        yield f"blamed on: {finding.target.runner} ({ladder})"
    yield from _diagnosis(finding)
    if (known := finding.known).name:
        text = f"known ({known.label}): {known.name}. {known.reason} {known.link}".rstrip()
        yield text + " (This match is only likely.)" * finding.is_label_guessed
    if finding.location.twin:
        yield "which is the entry of this program, with the same symptom:"
        function = finding.location.twin.partition("def make_inputs")[0].partition("\n\n\n")[2]
        yield from (f"  {line}" for line in function.splitlines() if line)
    if known.history:
        yield known.history
    if known.workaround:
        yield f"workaround: {known.workaround} {finding.location.tried}".rstrip()


def _diagnosis(finding: Finding) -> Iterator[str]:
    found, remarks = finding.diagnosis, finding.outcome.remarks
    source = f" (torch {found.tried_on}" + ", with its known entry's example" * found.stored + ")"
    if found.hits:
        yield f"also hits: {', '.join(found.hits)}{source}"
    if found.goes_away_with:
        yield f"goes away with: {found.goes_away_with}{source}"
    if finding.raised and finding.raised.frame:
        yield f"raised at: {finding.raised.frame}"
    if remarks and remarks.warnings:
        yield f"the compiler warned: {_short(remarks.warnings[0])}"


def where(location: Location) -> Iterator[str]:
    if location.module:
        yield f"module: {location.module} ({location.cls}), which shows it by itself"
    if location.source:
        why = _WHY.get(location.what, f"it goes away without this {location.what}")
        yield f"source: {location.source}: {why}"
        yield from (f"  {line}" for line in excerpt(location))


def excerpt(location: Location) -> Iterator[str]:
    code = textwrap.dedent("\n".join(text.expandtabs() for _, text in location.excerpt))
    for (number, _), text in zip(location.excerpt, code.split("\n"), strict=False):
        mark = ">" if location.source.endswith(f":{number}") else " "
        yield f"{mark} {number:>4} | {text}"[:_MOST_CHARACTERS].rstrip()


def eager_errors(run: Run) -> list[str]:
    raising = {
        result.case: result.outcome.eager_error
        for result in run.results.values()
        if result.outcome.eager_error and run.cases[result.case].is_users
    }
    return [
        printable(f"eager itself raises in {case}: {raising[case]}") for case in sorted(raising)
    ]


def _members(finding: Finding, run: Run) -> list[Mismatch]:
    return [run.mismatch(finding, member) for member in finding.members]


def _names(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _MOST_NAMES:,} more" * (len(distinct) > _MOST_NAMES)
    return ", ".join(distinct[:_MOST_NAMES]) + more


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text[:_MOST_CHARACTERS] + " ..." * (len(text) > _MOST_CHARACTERS)


def _more(items: Sequence[object], most: int, table: str) -> list[str]:
    return [f"  and {len(items) - most:,} more, in {table}"] * (len(items) > most)
