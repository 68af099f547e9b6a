"""`gradharness night`: sets a night's runs against the last night's. It runs nothing."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gradharness.app.report import journalled
from gradharness.core.errors import InputError
from gradharness.core.text import printable
from gradharness.report.night import bisecting
from gradharness.report.night.broken import broken
from gradharness.report.night.runs import Night
from gradharness.report.night.summary import Summary
from gradharness.report.write import write_reports
from gradharness.store import baseline_file, journal, kept
from gradharness.store.baseline import Baseline
from gradharness.store.merge import merge
from gradharness.store.run import Run
from gradharness.triage.identity import ID_SCHEME


def night(
    gate: Sequence[Path], hunt: Sequence[Path], baseline: Path, last: Path | None, out: Path
) -> int:
    """Returns the exit status. The folders are those of the jobs that were asked for."""
    if not (gate or hunt):
        raise InputError("name the night's runs with --gate or --hunt")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"--out {out} is not empty. Nothing was changed; name a new folder.")
    accepted = baseline_file.load(baseline)
    earlier, notes = _last_night(last)
    gated, problems = _merged(gate, accepted.digest)
    hunted, unhunted = _merged(hunt, "")
    tonight = Night(gated, hunted, accepted, earlier)
    notes += [f"In the hunt: {problem}" for problem in unhunted if not hunted]
    summary = Summary(tonight, broken(tonight), problems, notes)

    baseline_file.write(kept.after(earlier, gated, hunted), out / kept.NAME)
    for each in summary.broken:
        if test := each.for_bisect:
            baseline_file.write(test, out / bisecting.file_of(each))
    text, verdict = summary.markdown(out), summary.verdict
    (out / "summary.md").write_text(text, encoding="utf-8", errors="backslashreplace")
    for name, merged in (("gate", gated), ("hunt", hunted)):
        if merged:
            with journalled(merged, out / name) as run:
                write_reports(run, out / name)
    print(f"{text}\nSummary: {out / 'summary.md'}")
    print(printable(f"Exit {verdict.exit_status}: {'; '.join(verdict.reasons)}"))
    return verdict.exit_status


def _last_night(folder: Path | None) -> tuple[Baseline, list[str]]:
    """To have lost it fails nothing, since no verdict depends on it."""
    why = "no folder was named" if folder is None else f"{folder} has no {kept.NAME}"
    if folder is not None and (folder / kept.NAME).exists():
        try:
            return baseline_file.load(folder / kept.NAME), []
        except InputError as error:
            why = str(error)
    note = f"There is no last night ({why}), so all that the baseline lacks counts as new."
    return Baseline([], set(), ID_SCHEME), [note]


def _merged(folders: Sequence[Path], baseline_hash: str) -> tuple[Run | None, list[str]]:
    """What there is of these jobs, and why that is not all. No other shard was asked for."""
    named, problems = [], []
    for folder in folders:
        try:
            run = journal.read(folder)
        except InputError as error:
            problems.append(f"a job is missing: {error}")
            continue
        if run.header.baseline_hash == baseline_hash:
            named.append((folder, run))
        else:
            wanted = "this --baseline" if baseline_hash else "no --baseline"
            problems.append(f"{folder} is left out, since it should have run with {wanted}")
    try:
        merged = merge(named, needs_every_shard=False) if named else None
    except InputError as error:
        return None, [*problems, str(error).removesuffix(" Nothing was written.")]
    if merged and merged.review:
        # So that its report says so too, and no baseline is made from it.
        merged.review = replace(merged.review, missing=[*problems, *merged.review.missing])
    return merged, problems
