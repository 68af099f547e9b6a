"""The worst that a finding does to a program: as its severity, and in a sentence."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from gradharness.core.case import GeneratedCase
from gradharness.core.finding import Finding
from gradharness.core.result import Mismatch, Symptom, as_in_the_model
from gradharness.core.text import as_code, listed
from gradharness.store.run import Run
from gradharness.triage.symptoms import severity
from gradharness.worker.compare.aspects import kind_of


def by_symptom(finding: Finding, run: Run) -> dict[Symptom, list[Mismatch]]:
    """Its own symptom first. Of a generated program only the witness's mismatch has that."""
    found: dict[Symptom, list[Mismatch]] = defaultdict(list, {finding.symptom: []})
    for member in finding.members:
        mismatch = run.mismatch(finding, member)
        # Where several faults lie behind a mismatch, its harm may be another's.
        if member.main or mismatch.symptom == finding.symptom:
            found[mismatch.symptom].append(mismatch)
    for mismatch in finding.consequences:
        found[mismatch.symptom].append(mismatch)
    if not found[finding.symptom] or isinstance(finding.witness, GeneratedCase):
        found[finding.symptom] = [finding.mismatch]
    return found


def rated(finding: Finding, run: Run) -> Finding:
    """A generated finding keeps its symptom's severity, which is then the same in every suite."""
    if not finding.witness.is_users:
        return finding
    return replace(finding, severity=severity(_worst(by_symptom(finding, run))))


def sentence(finding: Finding, run: Run) -> str:
    found = by_symptom(finding, run)
    worst = _worst(found)
    if finding.witness.is_users or worst == finding.symptom:
        return _harm(found[worst])
    larger = _harm(found[worst][:1], "another tensor")
    larger = f"In a larger program the same fault does more: {larger[0].lower()}{larger[1:]}"
    return f"{_harm(found[finding.symptom])} {larger}"


def names(mismatches: Sequence[Mismatch], most: int) -> str:
    return listed((as_code(as_in_the_model(m.where)) for m in mismatches), most)


def _worst(found: dict[Symptom, list[Mismatch]]) -> Symptom:
    return min(found, key=lambda symptom: severity(symptom).rank)


def _harm(mismatches: Sequence[Mismatch], called: str = "") -> str:
    symptom, form = mismatches[0].symptom, 1 if len({m.where for m in mismatches}) == 1 else 2
    text = re.sub(r"\[([^|]*)\|([^]]*)\]", lambda found: found[form], kind_of(symptom).harm)
    error = as_code(symptom.kind.partition(":")[2]).strip("`")
    return text.format(names=called or names(mismatches, 1), error=error)
