"""Writes and reads a baseline's file, which is made to be read in a diff."""

import json
import os
from collections import defaultdict
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import msgspec

from gradharness.core import limits
from gradharness.core.case import Case, SourceCase, WatchedCase
from gradharness.core.errors import InputError
from gradharness.core.finding import Finding, Severity, State
from gradharness.core.result import Mismatch, Outcome, Status, Target
from gradharness.store import records
from gradharness.store.baseline import Baseline, Differed
from gradharness.store.migrations.journals import upgrade
from gradharness.store.textfile import read_text

FORMAT = 3


@dataclass(frozen=True)
class _Accepted:
    """A finding with nothing of one machine or one run in it, so that it diffs well."""

    finding: str
    runner: str
    device: str
    env: str
    title: str
    severity: Severity
    trigger: tuple[str, ...]
    grad_related: bool
    mismatch: Mismatch
    witness: Case
    # The oldest torch in the accepted run that no longer had it. Earlier releases wrote none.
    fixed_in: str = ""
    # From format 2 on. Of the witness's outcome, what it takes to tell whether it is fixed.
    outcome: Outcome | None = None
    ladder: tuple[tuple[str, str], ...] = ()
    minimal: bool = True


@dataclass(frozen=True)
class _Covered:
    env: str
    device: str
    runners: tuple[str, ...]
    cases: list[str]


@dataclass(frozen=True)
class _Marked:
    gradharness_baseline: int


@dataclass(frozen=True)
class _File(_Marked):
    id_scheme: int
    findings: list[_Accepted]
    coverage: list[_Covered]
    # Earlier releases wrote none.
    unchecked: tuple[str, ...] = ()
    # From format 2 on.
    torch: dict[str, str] = field(default_factory=dict)
    not_compared: list[_Covered] = field(default_factory=list)
    # Earlier releases wrote none.
    commits: dict[str, str] = field(default_factory=dict)
    # Each a case, a runner, a device, an environment and a mismatch.
    differences: list[tuple[str, str, str, str, Differed]] = field(default_factory=list)


def write(baseline: Baseline, path: Path) -> None:
    if path.exists() and path.stat().st_size:
        try:
            _document(path)
        except InputError as error:
            raise InputError(f"--out {error}. It was left as it is.") from error
    findings = sorted(baseline.findings, key=lambda finding: (finding.target, finding.id))
    accepted = [_stored(f, baseline.fixed_in.get(f.id, ""), path.parent) for f in findings]
    coverage, unchecked = _grouped(baseline.coverage), tuple(sorted(baseline.unchecked))
    others = _grouped(baseline.results.keys() - baseline.coverage)
    torch, commits = (dict(sorted(each.items())) for each in (baseline.torch, baseline.commits))
    file = _File(FORMAT, baseline.id_scheme, accepted, coverage, unchecked, torch, others, commits)
    rows = ",".join(
        "\n  " + json.dumps([case, *target, each])
        for (case, target), differed in sorted(baseline.results.items())
        for each in differed
    )
    # One line for each difference, where `indent` would make a dozen.
    text = json.dumps(file, indent=1, default=_set_fields)
    text = text.removesuffix("[]\n}") + f"[{rows}\n ]\n}}\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    # A full disk must not cost the old baseline.
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load(path: Path) -> Baseline:
    try:
        file = records.convert(_document(path), _File)
        findings = [_restored(old, path.parent) for old in file.findings]
    except InputError:
        raise
    except (msgspec.ValidationError, ValueError) as error:
        raise InputError(f"{path}: damaged baseline: {error}; make it again") from error
    fixed_in = {old.finding: old.fixed_in for old in file.findings if old.fixed_in}
    coverage, unchecked = _ungrouped(file.coverage), frozenset(file.unchecked)
    results = _results(file, findings) if file.gradharness_baseline > 1 else {}
    return Baseline(
        findings, coverage, file.id_scheme, fixed_in, unchecked, results, file.torch, file.commits
    )


def _results(
    file: _File, findings: list[Finding]
) -> dict[tuple[str, Target], tuple[Differed, ...]]:
    """A finding that someone has taken out of the file takes its differences with it."""
    accepted = {(finding.id, finding.target) for finding in findings}
    every = _ungrouped([*file.coverage, *file.not_compared])
    results = dict.fromkeys(every, tuple[Differed, ...]())
    for case, runner, device, env, each in file.differences:
        if all((name, (at_fault, device, env)) in accepted for name, at_fault in each.findings):
            key = case, Target(runner, device, env)
            results[key] = (*results.get(key, ()), each)
    return results


def _document(path: Path) -> Any:
    try:
        document = json.loads(read_text(path, limits.BASELINE_BYTES), object_hook=upgrade)
        written_in = msgspec.convert(document, _Marked).gradharness_baseline
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not a baseline: {error.msg}") from error
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: not a baseline; `gradharness baseline` makes one") from error
    if written_in > FORMAT:
        raise InputError(f"{path}: written in format {written_in}; upgrade gradharness")
    return document


def _set_fields(record: Any) -> dict[str, Any]:
    values = ((each, getattr(record, each.name)) for each in fields(record))
    kind = {"kind": record.kind} if isinstance(record, Case) else {}
    return kind | {each.name: value for each, value in values if value != each.default}


def _stored(finding: Finding, fixed_in: str, folder: Path) -> _Accepted:
    witness = finding.witness
    if isinstance(witness, WatchedCase):
        # A baseline is shared, and only the program itself can show the fault again.
        why = "it is a call of a watched program"
        witness = WatchedCase(witness.lasting_id, "", name=witness.name, omitted=(why,))
    if isinstance(witness, SourceCase):
        # Only a user's case can have neighbours to import.
        has_file = witness.comes_from_user and witness.path
        path = os.path.relpath(witness.path, folder) if has_file else ""
        witness = replace(witness, path=path, dependencies="", words=())
    return _Accepted(
        *(finding.id, *finding.target, finding.title, finding.severity),
        finding.trigger,
        finding.grad_related,
        _plain(finding.mismatch),
        witness,
        fixed_in,
        None if finding.is_watched else _for_fate(finding.outcome),
        finding.ladder,
        finding.minimal,
    )


def _plain(mismatch: Mismatch) -> Mismatch:
    """Messages hold paths, and they and the numbers change from one build to the next."""
    return replace(mismatch, expected="", actual="", numbers="", gap=0.0, error=None, not_finite=0)


def _for_fate(outcome: Outcome) -> Outcome:
    each_symptom = {m.symptom: _plain(m) for m in reversed(outcome.mismatches)}
    mismatches = tuple(mismatch for _, mismatch in sorted(each_symptom.items()))
    return Outcome(outcome.status, "", outcome.calls, mismatches, uncompared=outcome.uncompared)


def _restored(old: _Accepted, folder: Path) -> Finding:
    witness = old.witness
    if isinstance(witness, SourceCase) and witness.path:
        witness = replace(witness, path=os.path.abspath(folder / witness.path))
    return Finding(
        id=old.finding,
        title=old.title,
        target=Target(old.runner, old.device, old.env),
        symptom=old.mismatch.symptom,
        trigger=old.trigger,
        severity=old.severity,
        grad_related=old.grad_related,
        witness=witness,
        outcome=old.outcome or Outcome(Status.MISMATCH, "as accepted"),
        mismatch=old.mismatch,
        ladder=old.ladder,
        state=State.ACCEPTED,
        minimal=old.minimal,
    )


def _grouped(coverage: set[tuple[str, Target]]) -> list[_Covered]:
    """Each case once for each device and environment, under the runners that compared it."""
    runners = defaultdict(list)
    for case, target in sorted(coverage):
        runners[target.env, target.device, case].append(target.runner)
    groups = defaultdict(list)
    for (env, device, case), names in runners.items():
        groups[env, device, tuple(names)].append(case)
    return [_Covered(*key, cases) for key, cases in sorted(groups.items())]


def _ungrouped(groups: list[_Covered]) -> set[tuple[str, Target]]:
    return {
        (case, Target(runner, group.device, group.env))
        for group in groups
        for runner in group.runners
        for case in group.cases
    }
