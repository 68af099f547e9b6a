"""A night's verdict, and its summary in Markdown, which leads with what has changed."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gradharness.core.finding import Finding
from gradharness.core.result import COMPARED, Result
from gradharness.core.text import counted, in_markdown, markdown_table, printable, title_in_markdown
from gradharness.report.ci import TITLE, section
from gradharness.report.gaps import reason
from gradharness.report.night import bisecting, changes
from gradharness.report.night.broken import Broken
from gradharness.report.night.runs import NIGHTLY, RELEASE, Build, Night
from gradharness.report.verdict import FAILED, UNUSABLE, RunVerdict, judge, unusable
from gradharness.store.versions import release
from gradharness.triage import harm

# One broken line of torch can give dozens of findings.
_MOST_IN_FULL = 3


@dataclass(frozen=True)
class Summary:
    night: Night
    broken: list[Broken]
    # What went wrong with the gate's runs, which fails the night; and with all else.
    problems: list[str]
    notes: list[str]

    @property
    def verdict(self) -> RunVerdict:
        gate, lost = self.night.gate, changes.lost(self.night)
        new, old = self._broken(is_new=True), self._broken(is_new=False)
        reasons = [
            f"{said}: {listed[0].finding.heading}"
            + (f", and {len(listed) - 1:,} more" if listed[1:] else "")
            for said, listed in (("broken", new), ("still broken", old))
            if listed
        ]
        reasons += [f"{counted(len(lost), 'result')} no longer compared"] if lost else []
        if not reasons and gate and judge(gate).exit_status == FAILED:
            reasons = judge(gate).reasons
        if problems := self._problems:
            return RunVerdict(UNUSABLE, [*reasons, problems[0]])
        return RunVerdict(FAILED, reasons) if reasons else RunVerdict(0, ["nothing got worse"])

    def markdown(self, out: Path) -> str:
        night, verdict = self.night, self.verdict
        fixed = changes.fixed(night)
        found = changes.newly_found(night, {each.finding.id for each in self.broken})
        since = "the last night" if night.last.torch or night.last.findings else "the baseline"
        headline = title_in_markdown("; ".join(verdict.reasons))
        lines = [
            f"# The night {'fails' if verdict.exit_status else 'passes'}; {headline}",
            "",
            f"Since {since}: {len(self._broken(is_new=True)):,} broken, {len(fixed):,} fixed, "
            f"{len(found):,} newly found.",
            *self._broken_section("Broken", self._broken(is_new=True), out),
            *section(
                "No longer compared",
                ["Environment", "Runner", "Status", "Why", "Cases", "Such as"],
                _lost_rows(changes.lost(night)),
            ),
            *_bullets("The gate is not whole", self._problems),
            *section(
                "Fixed",
                [*_FINDING, "Environment", "Results that lost it", "Results that have it"],
                [(*_cells(each.finding), *each[1:]) for each in fixed],
            ),
            *section(
                "Newly found by the hunt",
                [*_FINDING, "Known as", "Found in"],
                [(*_cells(g.first), g.first.known.name, _places(g.sightings)) for g in found],
            ),
            *self._broken_section("Still broken", self._broken(is_new=False), out),
            *_bullets("Notes", [*self.notes, *_notes(night)]),
            *section("What ran", _RAN, list(_ran(night))),
        ]
        return "\n".join(lines) + "\n"

    @property
    def _problems(self) -> list[str]:
        gate = self.night.gate
        return list(dict.fromkeys([*self.problems, *(unusable(gate) if gate else ())]))

    def _broken(self, is_new: bool) -> list[Broken]:
        return [each for each in self.broken if each.is_new == is_new]

    def _broken_section(self, title: str, listed: Sequence[Broken], out: Path) -> Iterator[str]:
        if listed:
            yield from ("", f"## {title} ({len(listed):,})")
        for each in listed[:_MOST_IN_FULL]:
            yield from _in_full(each, self.night, out)
        rows = [
            (*_cells(b.finding), b.bad.env, b.results, bisecting.file_of(b) if b.good else "")
            for b in listed[_MOST_IN_FULL:]
        ]
        columns = [*_FINDING, "Environment", "Results", "File for gradharness bisect"]
        yield from section(f"Also {title.lower()}", columns, rows)


_FINDING = ("Finding", "Severity", "Compiler", TITLE)
_RAN = ("Part", "Environment", "torch", "Commit", "Shards", "Compared", "Not compared", "Left out")


def _cells(finding: Finding) -> tuple[str, ...]:
    return finding.id, finding.severity, finding.compiler, finding.title


def _places(sightings: Sequence[Finding]) -> str:
    return ", ".join(sorted({finding.target.env for finding in sightings}))


def _in_full(each: Broken, night: Night, out: Path) -> Iterator[str]:
    finding, shown = each.finding, each.shown
    run = night.gate if each.part == "gate" else night.hunt
    assert run is not None
    yield from ("", f"### {title_in_markdown(finding.heading)}", "")
    yield (
        f"{title_in_markdown(harm.sentence(finding, run))} The {each.part} has it in "
        f"{counted(each.results, 'result')} on {in_markdown(finding.target.device)}, as "
        f"{finding.id} ({finding.severity}) in `{each.part}/index.html`."
    )
    if any(old.id == finding.id for old in night.baseline.findings):
        yield "The baseline accepts this finding, but not these results."
    yield ""
    said = f"On {shown.compiler}, this program differs in {shown.mismatch.sentence}."
    yield in_markdown(f"{said} That is worse, since {each.how}." if each.how else said)
    yield from _fenced("python", shown.witness.source.strip("\n").split("\n"))
    builds = [("Good", each.good.build)] if each.good else []
    rows = (map(in_markdown, _build_row(*row)) for row in (*builds, ("Bad", each.bad)))
    yield from ("", *markdown_table(["Build", "Environment", "torch", "Commit", "Ran"], rows), "")
    if each.good is None:
        yield "No build is known on which this program was compared and did better."
        return
    if bisecting.is_same_source(each.bad, each.good.build):
        yield (
            "Both are built from one commit. So look for an edit to the installed torch, or a "
            "change in another library, the machine or gradharness."
        )
    lines = bisecting.commands(each, out)
    use = "Bisect it in a clone of PyTorch" if lines[2:] else "`git bisect run` can use this test"
    yield (
        f"{use}, with `NIGHT` as this night's folder. The test exits 0 for a good build, 1 for a "
        "bad one, and 125 if it cannot tell."
    )
    yield from _fenced("sh", lines)


def _build_row(name: str, build: Build) -> tuple[str, ...]:
    return name, build.env, build.torch, build.commit or "not recorded", build.seen


def _fenced(language: str, lines: Sequence[str]) -> Iterator[str]:
    fence = "`" * max([2, *map(len, re.findall("`+", "\n".join(lines)))]) + "`"
    yield from ("", fence + language, *(printable(line.expandtabs()) for line in lines), fence)


def _bullets(title: str, sentences: Sequence[str]) -> Iterator[str]:
    if sentences:
        yield from ("", f"## {title}", "", *(f"- {in_markdown(each)}" for each in sentences))


def _lost_rows(lost: Sequence[Result]) -> list[tuple[object, ...]]:
    cases = defaultdict(list)
    for result in lost:
        (runner, _, env), status = result.target, result.outcome.status
        cases[env, runner, status, reason(status, result.outcome.detail)].append(result.case)
    return [(*key, len(names), min(names, key=len)) for key, names in sorted(cases.items())]


def _notes(night: Night) -> Iterator[str]:
    for build in night.builds():
        accepted = night.baseline.torch.get(build.env)
        if accepted and build.env != NIGHTLY and release(accepted) != release(build.torch):
            yield (
                f"{build.env} is now torch {build.torch}, and is held to the baseline's results "
                f"for {accepted}. Make the baseline again once you have read what changed."
            )
    if (hunt := night.hunt) is None:
        return
    yield from (f"In the hunt: {problem}" for problem in unusable(hunt))
    if not {RELEASE, NIGHTLY} <= hunt.versions.keys():
        yield f"The hunt did not run both {RELEASE} and {NIGHTLY}, so it could not fail."
    elif number := len(changes.undecided(hunt)):
        yield (
            f"The hunt cannot judge {counted(number, 'result')} that differed on {NIGHTLY}, since "
            f"the same program was not compared on {RELEASE}."
        )
    if night.last.findings and night.last.id_scheme != hunt.header.id_scheme:
        yield "Ids are made in another way than last night, so some findings only look new."


def _ran(night: Night) -> Iterator[tuple[object, ...]]:
    for part, run in (("gate", night.gate), ("hunt", night.hunt)):
        for env, versions in run.versions.items() if run else ():
            assert run is not None
            parts = (p for p in run.header.parts if any(t.env == env for t in p.targets))
            shards = " ".join(f"{i}/{n}" for i, n in sorted({p.shard for p in parts}))
            statuses = [r.outcome.status for r in run.results.values() if r.target.env == env]
            compared = sum(status in COMPARED for status in statuses)
            late = sum(target.env == env for _, target in run.not_run)
            counts = (f"{count:,}" for count in (compared, len(statuses) - compared, late))
            yield part, env, versions["torch"], versions.get("commit", ""), shards, *counts
