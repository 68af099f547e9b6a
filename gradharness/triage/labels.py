"""Matches findings with the entries of the known differences."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from gradharness.core.case import Origin
from gradharness.core.finding import Finding, Known
from gradharness.core.result import COMPARED
from gradharness.store.known import Entry, Match
from gradharness.store.run import Run


def label(finding: Finding, entries: Iterable[Entry], run: Run) -> Known:
    return next((entry.known for entry in entries if _covers(entry, finding, run)), Known())


def stale(entries: Iterable[Entry], findings: Sequence[Finding], run: Run) -> list[Entry]:
    """The entries that this run put to the test, and that matched nothing."""
    compared = [key for key, result in run.results.items() if result.outcome.status in COMPARED]

    def tested(entry: Entry) -> bool:
        patterns = {match.example or match.case or "*" for match in entry.match}
        return any(
            target.runner == entry.runner
            and any(fnmatchcase(case, pattern) for pattern in patterns)
            and applies(entry, target.runner, run.targets[target].versions)
            for case, target in compared
        )

    return [e for e in entries if not any(_covers(e, f, run) for f in findings) and tested(e)]


def applies(entry: Entry, runner: str, versions: Mapping[str, str]) -> bool:
    return runner == entry.runner and all(
        _in_range(versions.get(library, ""), allowed) for library, allowed in entry.versions.items()
    )


def names(entry: Entry, case: str) -> bool:
    """Whether it says that this case fails, as opposed to how it would if it did."""
    return any(fnmatchcase(case, match.example or match.case) for match in entry.match)


def holds(match: Match, finding: Finding) -> bool:
    if match.finding not in ("", finding.id) or match.message not in finding.mismatch.actual:
        return False
    if match.symptom and not f"{finding.symptom}:".startswith(f"{match.symptom}:"):
        return False
    if match.case and not fnmatchcase(finding.witness.id, match.case):
        return False
    if match.trigger is None:
        return True
    if finding.witness.origin is Origin.GENERATED:
        return match.trigger == set(finding.trigger)
    # A file is not shrunk, so it uses more than the fault needs.
    return bool(match.trigger) and match.trigger <= set(finding.trigger)


def _covers(entry: Entry, finding: Finding, run: Run) -> bool:
    applying = applies(entry, finding.target.runner, run.targets[finding.target].versions)
    return applying and any(holds(match, finding) for match in entry.match)


def _in_range(version: str, allowed: SpecifierSet) -> bool:
    try:
        # A nightly of 2.14 counts as 2.14, although by the standard it sorts before it.
        return Version(Version(version).base_version) in allowed
    except InvalidVersion:
        return False
