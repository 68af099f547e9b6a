"""Matches findings with the entries of the known differences."""

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from gradharness.core.case import Case, GeneratedCase, VariedCase
from gradharness.core.finding import Finding, State
from gradharness.core.result import COMPARED, Symptom
from gradharness.grammar.constructs import CONTEXTS
from gradharness.store.known import Entry, Match
from gradharness.store.run import Run
from gradharness.store.versions import has_fix, release
from gradharness.triage.identity import finding_id


class _Phase(enum.IntEnum):
    """Where a version stands in an entry's life. The entry that fits a finding best sorts first."""

    LIVE = enum.auto()
    EARLIER = enum.auto()
    FIXED = enum.auto()


def labelled(finding: Finding, entries: Iterable[Entry], run: Run) -> Finding:
    """With its entry, and as a regression if that says that this version has the fix."""
    versions = run.targets[finding.target].versions
    covering = (entry for entry in entries if _covers(entry, finding, run))
    best = min(covering, key=lambda e: (e.is_built_in, _phase(e, versions)), default=None)
    if best is None:
        return finding
    is_back = finding.present and _phase(best, versions) is _Phase.FIXED
    is_shrunk = isinstance(finding.witness, VariedCase) and finding.minimal
    is_certain = any(_is_certain(match, finding) for match in best.match if _holds(match, finding))
    return replace(
        finding,
        known=best.known,
        is_label_guessed=not (is_shrunk or is_certain),
        state=State.REGRESSION if is_back else finding.state,
        diagnosis=next(match for match in best.match if _holds(match, finding)).diagnosis,
    )


def by_setting(finding: Finding, entries: Iterable[Entry], run: Run) -> Entry | None:
    """The one live entry whose example has its symptom, and loses that with the same setting."""
    versions, setting = run.targets[finding.target].versions, finding.diagnosis.goes_away_with
    alike = [
        entry
        for entry in entries
        if setting
        and applies(entry, finding.target.runner, versions)
        and any(
            match.goes_away_with == setting and _has_symptom(match, finding)
            for match in entry.match
        )
    ]
    return alike[0] if len(alike) == 1 else None


def stale(entries: Iterable[Entry], findings: Sequence[Finding], run: Run) -> list[Entry]:
    """The entries that this run put to the test, and whose fault it did not see."""
    compared = [result for result in run.results.values() if result.outcome.status in COMPARED]

    def is_stale(entry: Entry) -> bool:
        # A built-in entry with no example is of a drawn program, which most runs do not have.
        anything = "" if entry.is_built_in else "*"
        tested = [
            (match, result)
            for result in compared
            if result.target.runner == entry.runner
            for match in entry.match
            if fnmatchcase(result.case, match.example or match.case or anything)
            and applies(entry, entry.runner, run.targets[result.target].versions)
        ]
        # Its example may be grouped under a finding that another entry labels.
        is_shown = any(
            match.example and _starts_with(found.symptom, match.symptom)
            for match, result in tested
            for found in result.outcome.mismatches
        )
        return bool(tested) and not is_shown

    return [e for e in entries if not any(_covers(e, f, run) for f in findings) and is_stale(e)]


def applies(entry: Entry, runner: str, versions: Mapping[str, str]) -> bool:
    """Whether the entry says that this runner has its fault in these versions."""
    return _in_scope(entry, runner, versions) and _phase(entry, versions) is _Phase.LIVE


def names(entry: Entry, case: str) -> bool:
    """Whether the entry names this very case as one that fails."""
    return any(fnmatchcase(case, match.example or match.case) for match in entry.match)


def _holds(match: Match, finding: Finding) -> bool:
    if not _has_symptom(match, finding):
        return False
    if match.case and not any(fnmatchcase(name, match.case) for name in _ids(finding.witness)):
        return False
    if match.trigger is None:
        return True
    if isinstance(finding.witness, GeneratedCase):
        return match.trigger == set(finding.trigger)
    # A file is not shrunk, so it uses more than the fault needs. A variation needs its contexts.
    is_shrunk = isinstance(finding.witness, VariedCase) and finding.minimal
    needed = {word for word in finding.trigger if is_shrunk and word in CONTEXTS}
    return bool(match.trigger) and needed <= match.trigger <= set(finding.trigger)


def _has_symptom(match: Match, finding: Finding) -> bool:
    ids = ["", finding.id]
    if finding.mismatch.origin and isinstance(finding.witness, GeneratedCase):
        # Up to id scheme 4, an error's id too came from its trigger.
        ids.append(finding_id(finding.target.runner, finding.symptom, finding.trigger))
    if match.finding not in ids or match.message not in finding.mismatch.actual:
        return False
    if not finding.mismatch.origin.startswith(match.origin):
        return False
    return _starts_with(finding.symptom, match.symptom)


def _starts_with(symptom: Symptom, start: str) -> bool:
    return not start or f"{symptom}:".startswith(f"{start}:")


def _ids(witness: Case) -> list[str]:
    return [witness.id, witness.file] if isinstance(witness, VariedCase) else [witness.id]


def _covers(entry: Entry, finding: Finding, run: Run) -> bool:
    versions = run.targets[finding.target].versions
    if not _in_scope(entry, finding.target.runner, versions):
        return False
    matches = [match for match in entry.match if _holds(match, finding)]
    if _phase(entry, versions) is _Phase.LIVE:
        return bool(matches)
    # Where the fault is absent, a guess is not even likely. Nor is a variation's fault the return
    # of one that its file has lost.
    return any(_is_certain(match, finding) for match in matches)


def _is_certain(match: Match, finding: Finding) -> bool:
    """False for a match by a file's words, which may come from lines that never ran."""
    is_named = bool(match.finding) or fnmatchcase(finding.witness.id, match.case)
    return is_named or isinstance(finding.witness, GeneratedCase)


def _in_scope(entry: Entry, runner: str, versions: Mapping[str, str]) -> bool:
    return runner == entry.runner and all(
        (version := release(versions.get(library, ""))) is not None and version in allowed
        for library, allowed in entry.versions.items()
    )


def _phase(entry: Entry, versions: Mapping[str, str]) -> _Phase:
    since, fix = entry.since, entry.fix
    if fix and has_fix(versions.get(fix.library, ""), str(fix.version)):
        return _Phase.FIXED
    if since and (version := release(versions.get(since.library, ""))) and version < since.version:
        return _Phase.EARLIER
    return _Phase.LIVE
