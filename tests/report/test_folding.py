"""Which findings a report leads with."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from packaging.version import Version

from gradharness.core.case import FileCase, curated_folder
from gradharness.core.finding import Diagnosis, Known, Label, State
from gradharness.core.result import Symptom
from gradharness.core.text import title_in_markdown
from gradharness.report import ci, tables, terminal
from gradharness.report.grouped import NEWEST_TORCH, groups, why_folded
from gradharness.report.write import write_reports
from gradharness.store import known
from gradharness.store.merge import merge

BUG = Known("a fault", Label.BUG)
REPORTED = replace(BUG, link="https://example.org/1")


@pytest.fixture
def run_of(make_run):
    """With a finding for each set of changes, which are known bugs unless those say otherwise."""

    def make(*changes, baseline=None, is_curated=True, **more):
        run = make_run(
            [FileCase(f"case{n}", "", is_curated=is_curated) for n in range(len(changes))], **more
        )
        run.header = replace(run.header, arguments=replace(run.header.arguments, baseline=baseline))
        run.findings = [
            replace(finding, **{"known": BUG, "title": f"`{finding.witness.id}` is off", **change})
            for finding, change in zip(run.findings, changes, strict=True)
        ]
        return run

    return make


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({}, ""),
        ({"known": Known()}, ""),
        ({"known": replace(BUG, fixed_in="torch 2.14")}, "fixed in torch 2.14"),
        ({"known": replace(BUG, fixed_in="torch 2.14"), "state": State.REGRESSION}, ""),
        ({"known": replace(BUG, torch=f">=2.6,<{NEWEST_TORCH}")}, "not seen on torch"),
        ({"known": replace(BUG, torch="==2.8.*")}, "not seen on torch"),
        ({"known": replace(BUG, torch=">=2.6,<99")}, ""),
        ({"known": replace(BUG, torch=">=99")}, ""),
        ({"known": replace(BUG, label=Label.LIMITATION)}, "a documented limitation"),
        ({"known": replace(BUG, label=Label.INTENDED)}, "intended"),
        ({"known": REPORTED}, "already reported"),
        ({"symptom": Symptom("exception", "raises:KeyError")}, "not silent"),
        ({"symptom": Symptom("exception", "backward_raises:autograd_check")}, "not silent"),
        ({"symptom": Symptom("crash", "SIGSEGV")}, "not silent"),
        ({"symptom": Symptom("exception", "backward_accepts")}, ""),
        ({"diagnosis": Diagnosis(warned=True)}, "the compiler warns"),
        ({"diagnosis": Diagnosis(warned=False)}, ""),
        ({"state": State.FIXED}, "no longer shows"),
    ],
)
def test_only_what_is_live_silent_and_unreported_leads(run_of, change, reason):
    why = why_folded(run_of(change).findings[0])
    assert why.startswith(reason) if reason else not why


@pytest.mark.parametrize("runner", ["script", "trace", "thunder", "thunderfx+dynamic"])
def test_a_compiler_that_is_not_maintained_is_folded(run_of, runner):
    assert re.match("TorchScript|Thunder", groups(run_of({}, runners=[runner]))[0].folded)


def test_an_entry_hands_on_its_range(tmp_path):
    keys = 'name="a"\nlabel="bug"\nreason="b"\nrunner="export"\ntorch="<2.7"\nfinding="gh-1"'
    (path := tmp_path / "known.toml").write_text(f"[[known]]\n{keys}")
    assert known.load(path)[0].known.torch == "<2.7"


def test_the_newest_torch_keeps_up_with_the_known_differences():
    entries = known.load(curated_folder() / "known.toml")
    marks = [mark for entry in entries for mark in (entry.since, entry.fix) if mark]
    newest = max(mark.version for mark in marks if mark.library == "torch")
    assert newest.release[:2] <= Version(NEWEST_TORCH).release


def test_a_fault_that_a_later_torch_in_the_run_lacks_is_folded(run_of, make_run):
    old = run_of({}, torch="2.8.0")
    new = make_run([], old.cases.values())
    (group,) = groups(merge([(Path("old"), old), (Path("new"), new)]))
    assert group.folded == "fixed in torch 2.13.0"


def test_news_and_a_fault_in_ones_own_code_are_never_folded(run_of):
    error = {"known": Known(), "symptom": Symptom("exception", "raises:KeyError")}
    runs = (
        run_of({"known": REPORTED}, baseline="baseline.json"),
        run_of({"known": REPORTED, "state": State.REGRESSION}),
        run_of({"known": REPORTED, "state": State.ACCEPTED}, is_curated=False),
        run_of(error),
    )
    assert all(why_folded(run.findings[0]) and not groups(run)[0].folded for run in runs)


def summaries(run):
    built = tables.build(run)
    return terminal.summary(run, built, Path("out")), ci.markdown(run, built)


def test_a_folded_finding_that_fails_the_run_is_listed_below_the_rest(run_of):
    screen, markdown = summaries(
        run_of(*({"known": replace(REPORTED, name=str(n + 1))} for n in range(70)), {})
    )
    for text in (screen, markdown):
        leading, folded = text.split("Folded findings (70)")
        assert re.findall(r"aot_eager[: |]+`(case\d+)`", leading) == ["case70"]
        assert len(re.findall(r"aot_eager[: |]+`case\d+`", folded)) == 70
        assert "already reported" in folded
    assert "<details open>" in markdown


def test_folded_findings_that_fail_nothing_are_counted(run_of):
    accepted = {"known": REPORTED, "state": State.ACCEPTED}
    another = accepted | {"known": replace(REPORTED, name="another")}
    run = run_of(accepted, another, {"state": State.FIXED}, baseline="baseline.json")
    screen, markdown = summaries(run)
    assert "already reported: 2\n" in screen
    assert ("case0" in screen, "case2" in screen) == (False, True)
    assert "case0" in markdown.split("<details>")[1]


@pytest.mark.parametrize(
    ("title", "written"),
    [
        ("`x * 2` under `no_grad` <b>", r"`x * 2` under `no_grad` \<b\>"),
        ("`a|<b>` hangs", r"\`a\|\<b\>\` hangs"),
        ("`a``<b>` `", r"\`a\`\`\<b\>\` \`"),
    ],
)
def test_a_title_keeps_its_code_in_markdown_and_nothing_else_becomes_markup(title, written):
    assert title_in_markdown(title) == written


def test_the_ids_of_one_entry_are_shown_as_one_unless_their_states_differ(run_of, tmp_path):
    run = run_of({}, {}, {"state": State.ACCEPTED}, {"is_label_guessed": True})
    first, second, *apart = (finding.id for finding in run.findings)
    assert {g.first.id: g.joined for g in groups(run) if not g.joined_to} == {
        first: (second,),
        **dict.fromkeys(apart, ()),
    }
    built = write_reports(run, tmp_path)
    assert len(built.findings) == 4
    assert f"(also {second})" in terminal.summary(run, built, tmp_path)
    assert f'id="{second}"' in (tmp_path / "index.html").read_text()
