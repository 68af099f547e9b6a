"""What the aspects' records say of a symptom: how bad it is, and what can account for it."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from gradharness.core.finding import Severity
from gradharness.core.result import Mismatch, Symptom
from gradharness.worker.compare.aspects import ASPECTS, kind_of


def matches(symptom: Symptom, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(str(symptom), pattern) for pattern in patterns)


def causes(effect: Symptom, present: Iterable[Symptom], upstream: bool = False) -> list[Symptom]:
    """Those of the present symptoms that can account for `effect`, the most direct first.

    With `upstream`, they were seen in a smaller program than `effect` was.
    """
    candidates = sorted(set(present), key=lambda symptom: (ASPECTS.rank(symptom.aspect), symptom))
    direct = [s for s in candidates if matches(effect, kind_of(s).accounts_for)]
    return direct + [s for s in candidates if upstream and matches(effect, kind_of(s).leads_to)]


def severity(symptom: Symptom) -> Severity:
    """That of a finding. What followed in larger programs depends on the suite, and has no part."""
    return kind_of(symptom).reported_as or as_cause(symptom)


def as_cause(symptom: Symptom) -> Severity:
    """How much can follow from it, by which triage chooses among causes."""
    return kind_of(symptom).severity or ASPECTS[symptom.aspect].severity


def gist(error: Mismatch) -> tuple[Symptom, str]:
    """Its first paragraph, without the sizes, names and places that differ between programs."""
    paragraph = error.actual.partition("\n\n")[0].partition("[")[0]
    return error.symptom, re.sub(r"\(.*?\)|\d+", "", paragraph)
