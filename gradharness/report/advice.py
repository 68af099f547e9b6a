"""A run in words that a model's author can act on."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from gradharness.core.case import GeneratedCase
from gradharness.core.result import Status
from gradharness.core.text import counted, printable
from gradharness.report.grouped import Group, causes
from gradharness.store.run import Run
from gradharness.triage.account import Account, Fact, short

_MOST_RESULTS = 20
_MOST_FINDINGS = 10


def message(run: Run) -> str:
    lines = [headline(run)]
    results = sorted(run.ordered_results, key=lambda r: r.outcome.status is Status.AGREE)
    for result in results[:_MOST_RESULTS]:
        case = f"{result.case} on " * (len(run.cases) > 1)
        # A finding says it better than the detail does.
        explained = result.outcome.mismatches and run.findings
        detail = "" if explained else f" ({short(result.outcome.detail)})"
        lines.append(f"  {case}{run.name(result.target)}: {result.outcome.status}{detail}")
        lines += (f"    {line}" for line in result.outcome.traceback.splitlines()[-_MOST_RESULTS:])
        lines += (f"    {why}" for why in result.outcome.uncompared if explained)
    lines += _more(results, _MOST_RESULTS, ".results")
    described = findings(run)
    for finding in described[:_MOST_FINDINGS]:
        lines += ["", *finding]
    lines += _more(described, _MOST_FINDINGS, ".findings")
    return as_text(lines)


def headline(run: Run) -> str:
    subject = next(iter(run.cases)) if len(run.cases) == 1 else counted(len(run.cases), "case")
    statuses = Counter(result.outcome.status for result in run.results.values())
    counts = [f"{statuses[status]:,} {status}" for status in reversed(Status) if statuses[status]]
    found = counted(sum(group.first.present for group in causes(run)), "finding")
    return "; ".join([f"{subject}: {', '.join(counts) or 'no results'}", found, *run.shortfalls])


def findings(run: Run) -> list[list[str]]:
    """Each finding as its title and then its lines, the most pressing first."""
    return [[heading(g), *describe(g, run)] for g in causes(run) if g.first.present]


def heading(group: Group) -> str:
    is_listed = group.first.witness.is_users or not group.joined  # as part of its account
    also = "" if is_listed else f" (also {', '.join(group.joined)})"
    return f"{group.first.id} ({group.first.severity}) {group.first.heading}{also}"


def describe(group: Group, run: Run) -> Iterator[str]:
    yield from account_lines(group.account(run))
    if isinstance(witness := group.first.witness, GeneratedCase):
        yield from ("", "The smallest program that shows it:")
        yield from (f"  {line}" for line in witness.source.splitlines() if line)


def account_lines(said: Account) -> Iterator[str]:
    yield said.harm
    if place := said.place:
        yield from ("", f"Where: {place.sentence}", *place.excerpt)
    for fix in said.fixes:
        yield ""
        for number, (instruction, code) in enumerate(fix.steps):
            yield instruction if number else f"Fix: {instruction}"
            if code:  # with no indentation of ours, so that it can be pasted
                yield from ("", *code.split("\n"), "")
        yield fix.tried
    if said.workaround:
        yield from ("", f"{'Also' if said.fixes else 'Workaround'}: {said.workaround}")
    yield from ("", f"What differs: {said.difference}")
    yield from (f"  eager:    {short(said.eager)}", f"  compiled: {short(said.compiled)}")
    yield from fact_lines(said.evidence)


def fact_lines(facts: Iterable[Fact]) -> Iterator[str]:
    return (f"{name}: {text}" for name, text in facts)


def as_text(lines: Iterable[str]) -> str:
    """Tabs are kept, since a case's indentation may be made of them."""
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in lines)


def eager_errors(run: Run) -> list[str]:
    raising = {
        result.case: result.outcome.eager_error
        for result in run.results.values()
        if result.outcome.eager_error and run.cases[result.case].is_users
    }
    return [
        printable(f"eager itself raises in {case}: {raising[case]}") for case in sorted(raising)
    ]


def _more(items: Sequence[object], most: int, table: str) -> list[str]:
    return [f"  and {len(items) - most:,} more, in {table}"] * (len(items) > most)
