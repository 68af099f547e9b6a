"""What the aspects' records say of a symptom: how bad it is, and what can account for it."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from gradharness.core.finding import Severity
from gradharness.core.result import Symptom
from gradharness.worker.compare.aspects import ASPECTS, kind_of


def _matches(symptom: Symptom, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(str(symptom), pattern) for pattern in patterns)


def causes(effect: Symptom, present: Iterable[Symptom], upstream: bool = False) -> list[Symptom]:
    """Those of the present symptoms that can account for `effect`, the most direct first.

    With `upstream`, they were seen in a smaller program than `effect` was.
    """
    candidates = sorted(set(present), key=lambda symptom: (ASPECTS.rank(symptom.aspect), symptom))
    direct = [s for s in candidates if _matches(effect, kind_of(s).accounts_for)]
    return direct + [s for s in candidates if upstream and _matches(effect, kind_of(s).leads_to)]


def severity(symptom: Symptom) -> Severity:
    return kind_of(symptom).severity or ASPECTS[symptom.aspect].severity
