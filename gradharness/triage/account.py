"""A finding in words. The terminal, the page and the draft all print this, in this order."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gradharness.core.finding import Finding, Fix, Label, Location
from gradharness.core.result import FAILING, Status, thing
from gradharness.core.runner_specs import as_the_user_named_it
from gradharness.core.text import as_code, listed
from gradharness.store.run import Run
from gradharness.triage import fixes, harm

_MOST_NAMES = 8
_MOST_PLACES = 5
_MOST_CHARACTERS = 400
_WHY = {
    "operation": "Eager and compiled agree until this statement.",
    "call": "The module is called here.",
}
_KNOWN_AS = {
    Label.BUG: "known bug",
    Label.LIMITATION: "documented limitation",
    Label.INTENDED: "intended difference",
}

# A name, and a text in which code stands between backticks.
Fact = tuple[str, str]


class Place(NamedTuple):
    sentence: str
    # The line and its neighbours, numbered.
    excerpt: list[str]


@dataclass(frozen=True)
class Account:
    harm: str
    place: Place | None
    fixes: list[Fix]
    # What else may help, which only words can say.
    workaround: str
    # What differs and when; and what each side gives there.
    difference: str
    eager: str
    compiled: str
    evidence: list[Fact]
    # What a summary leaves out, such as what was sought and not found.
    details: list[Fact]


def account(finding: Finding, run: Run, same_cause: Sequence[Finding] = ()) -> Account:
    own, *following = harm.by_symptom(finding, run).values()
    every, known = (finding, *same_cause[:_MOST_PLACES]), finding.known
    later = len({m.moment for m in own}) - 1
    calls = own[0].moment + (f" and {later:,} more" if later else "")
    effects = "; ".join(thing(each[0].aspect, harm.names(each, _MOST_NAMES)) for each in following)
    evidence = (
        [("As a result, this differs too", effects)] if effects and finding.witness.is_users else []
    )
    for other in every[1:]:
        place = f" at {as_code(other.location.source, 400)}" if other.location.source else ""
        evidence.append(("The same cause also shows as", f"{other.title}{place}"))
    labelled = next((each for each in every if each.known.name), finding)
    return Account(
        harm.sentence(finding, run),
        _place(finding.location),
        list({fix.steps: fix for fix in map(fixes.fix_of, reversed(every)) if fix}.values())[::-1],
        known.workaround.removeprefix(known.change.sentence if known.change else "").strip(),
        f"{thing(own[0].aspect, harm.names(own, _MOST_NAMES))}, in {calls}",
        own[0].expected,
        own[0].actual,
        [*evidence, *_evidence(finding), *_known(labelled)],
        list(_details(finding)),
    )


def short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]} ..."


def _place(location: Location) -> Place | None:
    module = f"{as_code(location.module)} ({location.cls})"
    if not location.source:
        return Place(f"In {module}, which shows it by itself.", []) if location.module else None
    why = _WHY.get(location.what, f"The fault shows only with this {as_code(location.what)}.")
    inside = f", in {module}" if location.module else ""
    return Place(f"{as_code(location.source, 400)}{inside}. {why}", list(_excerpt(location)))


def _excerpt(location: Location) -> Iterator[str]:
    code = textwrap.dedent("\n".join(text.expandtabs() for _, text in location.excerpt))
    for (number, _), text in zip(location.excerpt, code.split("\n"), strict=False):
        mark = ">" if location.source.endswith(f":{number}") else " "
        yield f"{mark} {number:>4} | {text}"[:_MOST_CHARACTERS].rstrip()


def _evidence(finding: Finding) -> Iterator[Fact]:
    found, remarks = finding.diagnosis, finding.outcome.remarks
    yield from (("Worse than the baseline", how) for how in finding.worse)
    # Of a watched call, only a replay can tell which compiler it is.
    if finding.ladder or not finding.is_watched:
        below = [f"{as_the_user_named_it(r)} {_gives(status)}" for r, status in finding.ladder[:-1]]
        bases = f" Of the compilers that it builds on, {listed(below, 9)}." if below else ""
        yield "Compiler at fault", f"{finding.compiler}.{bases}"
    if found.hits:
        yield "Also shows on", f"{', '.join(found.hits)} ({_tried_on(finding)})"
    if found.goes_away_with:
        setting = as_code(found.goes_away_with.removesuffix(" = False"))
        yield "Setting", f"The fault is gone when {setting} is off ({_tried_on(finding)})."
    if finding.raised and finding.raised.frame:
        yield "Raised at", finding.raised.frame
    if remarks and remarks.warnings:
        yield "The compiler warned", short(remarks.warnings[0])


def _gives(status: str) -> str:
    if status == Status.AGREE:
        return "agrees with eager"
    return "differs in another way" if status in FAILING else f"was not compared ({status})"


def _tried_on(finding: Finding) -> str:
    example = ", with a small example of the known fault" if finding.diagnosis.stored else ""
    return f"tried on torch {finding.diagnosis.tried_on}{example}"


def _known(finding: Finding) -> Iterator[Fact]:
    if not (known := finding.known).name:
        return
    kind = _KNOWN_AS.get(known.label, "known difference")
    name = f"Probably this {kind}" if finding.is_label_guessed else kind.capitalize()
    yield name, f"{known.name}. {known.reason}"
    if known.history:
        yield "Releases", f"{known.history[0].upper()}{known.history[1:]}."
    if known.link:
        yield "Upstream", known.link


def _details(finding: Finding) -> Iterator[Fact]:
    found, known = finding.diagnosis, finding.known
    if known.evidence:
        yield "What upstream says", known.evidence
    if known.searched and not known.link:
        yield "Upstream", f"No report of it was found. The search: {known.searched}"
    if not finding.grad_related:
        yield "Grad mode", "The fault stays when every context, such as `no_grad`, is removed."
    elif finding.ladder:
        yield "Grad mode", "The fault did not show without its contexts, such as `no_grad`."
    if not finding.present:
        return
    if not found.warned:
        yield "Warnings", "They were not recorded." if found.warned is None else "There were none."
    if not found.tried_on:
        yield "Other compilers and settings", "They were not tried."
        return
    if not found.hits:
        yield "Also shows on", f"No compiler that builds on this one ({_tried_on(finding)})."
    if not found.goes_away_with:
        yield "Setting", f"Turning torch's settings off does not remove it ({_tried_on(finding)})."
