"""`night` and `bisect`, on made-up compilers; and one real regression from end to end."""

import itertools
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from click.testing import CliRunner

from gradharness.app import interrupts
from gradharness.app import night as command
from gradharness.app.bisect import answer
from gradharness.app.report import journalled
from gradharness.cli import main
from gradharness.core.errors import InputError
from gradharness.core.result import CallResult, Mismatch, Outcome, Status
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import MUL, SIN, VIEW, Program
from gradharness.report.night.runs import NIGHTLY, RELEASE
from gradharness.store import baseline_file, journal

ROOT = Path(__file__).parents[2]
CALLS = (CallResult(0, "grad", False, False, True),)
WRONG = Mismatch(0, "grad", "gradient", "wrong", "bias", "1", "2", "x", error=0.01)
AGREES = Outcome(Status.AGREE, "", CALLS)
DECLINES = Outcome(Status.UNSUPPORTED, "It declined")
FALLS_BACK = replace(AGREES, calls=(replace(CALLS[0], compiled=False), replace(CALLS[0], call=1)))
SINE, PRODUCT, VIEWED, BOTH = CASES = [
    to_case(Program(body, calls=("grad",))) for body in ((SIN,), (MUL,), (VIEW,), (SIN, VIEW))
]
A, B, C = (letter * 40 for letter in "abc")


def differs(**change):
    return Outcome(Status.MISMATCH, "", CALLS, (replace(WRONG, **change),))


class Judged(NamedTuple):
    status: int
    text: str
    folder: Path

    @property
    def counts(self):
        found = re.search(r"(\d+) broken, (\d+) fixed, (\d+) newly found", self.text)
        return tuple(map(int, found.groups()))

    @property
    def sections(self):
        return re.findall(r"(?m)^## ([A-Za-z ]+?)(?: \(.*)?$", self.text)

    def commit(self, build):
        return re.search(rf"(?m)^\| {build} \|.*?\|.*?\| (.*?) \|", self.text)[1]

    @property
    def test(self):
        return baseline_file.load(self.folder / re.search(r"\$NIGHT/(.*?)\"", self.text)[1])


class Nights:
    """A baseline in which `sin` is at fault, and nights that each follow the one before."""

    def __init__(self, made_up_run, accept, folder):
        self._made_up_run, self._folder, self._numbers = made_up_run, folder, itertools.count()
        self.baseline = self.last = None
        self.baseline = accept(journal.read(self.gate()))

    def gate(self, faults=None, cases=CASES, **more):
        return self._job({"sin": differs()} | (faults or {}), cases, self.baseline, **more)

    def hunt(self, faults, cases=CASES, **more):
        return self._job(faults, cases, None, **more)

    def judge(self, gate=(), hunt=()):
        out = self._new()
        status = command.night(gate, hunt, self._folder / "baseline.json", self.last, out)
        self.last = out
        return Judged(status, (out / "summary.md").read_text(), out)

    def _job(self, faults, cases, baseline, env=RELEASE, torch="2.16.0", commit=A, **asked):
        """A case has the outcome of the last of the `faults` whose word is in its id."""

        def outcome(case, runner, fresh):
            return [AGREES, *(each for word, each in faults.items() if word in case.id)][-1]

        where = {"env": env, "torch": torch, "asked": asked}
        run = self._made_up_run(cases, ["export"], outcome, baseline, spread=True, **where)
        for info in run.targets.values():
            info.versions.update({"commit": commit} if commit else {})
        with journalled(run, folder := self._new()):
            return folder

    def _new(self):
        return self._folder / str(next(self._numbers))


@pytest.fixture
def nights(made_up_run, accept, tmp_path, monkeypatch):
    # A page takes longer than all the rest. One test has them written.
    monkeypatch.setattr(command, "write_reports", lambda *_: None)
    return Nights(made_up_run, accept, tmp_path)


def test_a_regression_is_broken_once_then_still_broken_and_then_fixed(nights):
    first = nights.judge([nights.gate(commit=B)])
    assert (first.status, first.counts) == (0, (0, 0, 0))
    assert "There is no last night" in first.text

    red = nights.judge([nights.gate({"mul": differs()}, commit=C)])
    assert (red.status, red.counts, red.sections[0]) == (1, (1, 0, 0), "Broken")
    assert red.text.startswith("# The night fails; broken: export: `x * 2`")
    assert (red.commit("Good"), red.commit("Bad")) == (B, C)
    assert f"git bisect start {C} {B}\n" in red.text

    again = nights.judge([nights.gate({"mul": differs()}, commit=C)])
    assert (again.status, again.counts, again.sections[0]) == (1, (0, 0, 0), "Still broken")
    assert again.commit("Good") == A

    for fixed in (1, 0):
        green = nights.judge([nights.gate(commit=C)])
        assert (green.status, green.counts) == (0, (0, fixed, 0))


def test_a_new_cause_of_an_old_difference_is_not_still_broken_after_a_green_night(nights):
    not_in_baseline = [to_case(Program((VIEW, SIN), calls=("grad",)))]
    assert nights.judge([nights.gate(cases=not_in_baseline)]).status == 0
    for section in ("Broken", "Still broken"):
        red = nights.judge([nights.gate({"sin": AGREES, "view": differs()}, not_in_baseline)])
        assert (red.status, red.sections[0]) == (1, section)


def test_a_failing_finding_that_gets_worse_again_is_news(nights):
    nights.judge([nights.gate({"sin": differs(error=0.1)})])
    worse = nights.judge([nights.gate({"sin": differs(error=0.9)})])
    assert worse.counts == (1, 0, 0)
    assert "has a relative error of 0.9, which was 0.1 before" in worse.text
    assert "Both are built from one commit" in worse.text
    assert "git bisect start" not in worse.text
    assert [answer(worse.test, differs(error=error)) for error in (0.1, 0.9)] == [0, 1]


@pytest.mark.parametrize(
    ("outcome", "fixed"),
    [(AGREES, 1), (FALLS_BACK, 0), (DECLINES, 0), (differs(kind="missing"), 0)],
)
def test_only_what_was_compared_is_fixed(nights, outcome, fixed):
    assert nights.judge([nights.gate({"sin": outcome})]).counts[1] == fixed


def test_a_shard_that_was_asked_for_is_whole_and_a_job_that_is_absent_is_not(nights, tmp_path):
    shard = nights.gate(shard=(1, 2))
    alone = nights.judge([shard])
    assert (alone.status, alone.counts) == (0, (0, 0, 0))
    assert journal.read(alone.folder / "gate").header.arguments.shard == (1, 2)
    for gate in ([shard, tmp_path / "absent"], [tmp_path / "absent"]):
        short = nights.judge(gate)
        assert (short.status, short.sections[0]) == (2, "The gate is not whole")
        assert "absent" in short.text.partition("\n")[0]


def test_a_regression_leads_even_if_a_job_is_missing(nights, tmp_path):
    night = nights.judge([nights.gate({"mul": differs()}), tmp_path / "absent"])
    assert (night.status, night.sections[:2]) == (2, ["Broken", "The gate is not whole"])
    assert journal.read(night.folder / "gate").shortfalls


def test_a_run_without_the_baseline_is_no_gate(nights):
    assert nights.judge([nights.hunt({})]).status == 2


def test_a_night_that_misses_a_job_does_not_forget_its_results(nights, tmp_path):
    nights.judge([nights.gate({"mul": differs()})])
    nights.judge([nights.gate(cases=[SINE]), tmp_path / "absent"])
    assert nights.judge([nights.gate({"mul": differs()})]).sections[0] == "Still broken"


def test_a_build_is_not_called_good_for_a_case_that_it_did_not_run(nights):
    nights.judge([nights.gate(commit=A)])
    nights.judge([nights.gate(cases=[SINE], commit=B)])
    assert nights.judge([nights.gate({"mul": differs()}, commit=C)]).commit("Good") == A


def test_what_an_interrupted_job_met_is_still_news_the_next_night(nights):
    stopped = nights.gate({"mul": differs()})
    lines = (stopped / journal.NAME).read_text().splitlines(keepends=True)
    ends = ('{"finding"', '{"review"')
    (stopped / journal.NAME).write_text("".join(x for x in lines if not x.startswith(ends)))
    assert nights.judge([stopped]).status == 2
    assert nights.judge([nights.gate({"mul": differs()})]).counts == (1, 0, 0)


def test_a_damaged_last_night_is_a_first_night(nights):
    (nights.judge([nights.gate()]).folder / "kept.json").write_text("{")
    night = nights.judge([nights.gate()])
    assert (night.status, "There is no last night" in night.text) == (0, True)


@pytest.mark.parametrize(
    ("faults", "status", "section"),
    [
        ({}, 0, "Notes"),
        ({"mul": differs()}, 1, "Broken"),
        ({"mul": DECLINES}, 1, "No longer compared"),
        ({"sin": AGREES}, 0, "Fixed"),
    ],
)
def test_the_nightly_build_is_held_to_the_newest_release(nights, faults, status, section):
    night = nights.judge([nights.gate(faults, env=NIGHTLY, torch="2.17.0.dev1", commit=B)])
    assert (night.status, night.sections[0]) == (status, section)


def test_a_new_release_passes_if_it_is_no_worse_and_asks_for_a_new_baseline(nights):
    night = nights.judge([nights.gate(torch="2.17.0", commit=B)])
    assert night.status == 0
    assert "torch-newest is now torch 2.17.0" in night.text


def test_the_hunt_lists_only_what_no_earlier_night_found(nights, tmp_path):
    faults = {"sin": differs(), "mul": differs()}
    first = nights.judge(hunt=[nights.hunt(faults)])
    assert (first.status, first.counts) == (0, (0, 0, 1))
    assert nights.judge([nights.gate()], [tmp_path / "absent"]).status == 0
    later = nights.judge(hunt=[nights.hunt(faults | {"view": differs(kind="missing")})])
    assert (later.status, later.counts) == (0, (0, 0, 1))
    witnesses = {f.witness.source for f in baseline_file.load(later.folder / "kept.json").findings}
    assert witnesses == {case.source for case in (SINE, PRODUCT, VIEWED)}


@pytest.mark.parametrize(
    ("on_the_release", "status"),
    [
        (AGREES, 1),
        (differs(), 0),
        (differs(kind="missing"), 0),
        (DECLINES, 0),
        (FALLS_BACK, 0),
        (replace(AGREES, uncompared=("its random values",)), 0),
        (None, 0),
    ],
)
def test_the_hunt_fails_only_where_the_release_agrees(nights, on_the_release, status):
    cases = [SINE, PRODUCT] if on_the_release else [SINE]
    release = nights.hunt({"mul": on_the_release}, cases)
    nightly = nights.hunt({"mul": differs()}, [SINE, PRODUCT], env=NIGHTLY, commit=B)
    night = nights.judge(hunt=[release, nightly])
    assert (night.status, night.counts[0]) == (status, status)
    assert ("cannot judge 1 result" in night.text) == (on_the_release in (DECLINES, None))
    if status:
        assert (night.commit("Good"), night.commit("Bad"), night.counts[2]) == (A, B, 0)


def test_a_fault_of_the_release_alone_does_not_fail_the_hunt(nights):
    runs = [nights.hunt({"mul": differs()}), nights.hunt({}, env=NIGHTLY)]
    assert nights.judge(hunt=runs).status == 0


def test_bisect_runs_the_case_that_got_worse_and_not_the_accepted_witness(nights, accept, tmp_path):
    nights.baseline = None
    nights.baseline = accept(journal.read(nights.gate({BOTH.id: AGREES})))
    night = nights.judge([nights.gate()])
    assert "The baseline accepts this finding, but not these results" in night.text
    assert night.test.findings[0].witness.source == BOTH.source


def test_what_bisect_answers(nights):
    test = nights.judge([nights.gate({"mul": differs()})]).test
    raises = differs(aspect="exception", kind="raises:KeyError", where="call")
    unavailable = Outcome(Status.UNAVAILABLE, "")
    assert [answer(test, each) for each in (AGREES, differs(where="other"), differs())] == [0, 0, 1]
    for outcome in (DECLINES, FALLS_BACK, unavailable, raises, differs(kind="missing")):
        assert answer(test, outcome) == 125


@pytest.mark.parametrize(
    "words", [[], ["absent.json"], ["baseline.json"], ["FILE", "--python=/no"]]
)
def test_bad_input_stops_git_and_marks_no_commit(nights, tmp_path, monkeypatch, words):
    (file,) = nights.judge([nights.gate({"mul": differs()})]).folder.glob("bisect/*")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(interrupts, "raise_once", lambda: None)
    done = CliRunner().invoke(main, ["bisect", *(w.replace("FILE", str(file)) for w in words)])
    assert (done.exit_code, "Error: " in done.output) == (128, True)


def test_the_printed_commands_bisect_from_a_tag_to_what_a_nightly_build_was_made_of(
    nights, accept, tmp_path
):
    def shell(script, cwd=tmp_path / "clone"):
        path = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"
        who = {f"GIT_{a}_{b}": "a" for a in ("AUTHOR", "COMMITTER") for b in ("NAME", "EMAIL")}
        environ = os.environ | who | {"PATH": path}
        return subprocess.check_output(["sh", "-ec", script], cwd=cwd, env=environ, text=True)

    built = shell(
        """git init -q origin; cd origin
        for n in 1 2 3 4; do touch $n; git add $n; git commit -qm "add $n"; done
        git clone -q . ../clone; git tag v2.16.0 HEAD~3; main=$(git rev-parse HEAD)
        git checkout -q --orphan nightly; git commit -qm "2027-01-01 nightly release ($main)"
        git rev-parse HEAD; mkdir ../bin; cd ../bin
        printf '#!/bin/sh\\n' > pip
        printf '#!/bin/sh\\ntest -f "$2" || exit 128\\ntest ! -f 3\\n' > gradharness; chmod +x *""",
        tmp_path,
    ).strip()
    nights.baseline = None
    nights.baseline = accept(journal.read(nights.gate(commit="")))
    nightly = nights.gate({"mul": differs()}, env=NIGHTLY, torch="2.17.0.dev1", commit=built)
    commands = re.search(r"(?s)```sh\n(.*?)```", nights.judge([nightly]).text)[1]
    assert shell(f"{commands}git log -1 --format=%s refs/bisect/bad").endswith("add 3\n")


def test_a_label_stays_text_and_the_reports_are_written(nights, monkeypatch):
    monkeypatch.undo()
    night = nights.judge([nights.gate({"mul": differs()}, env="../<b>$(x)'|", commit="$(y)")])
    assert "<b>" not in night.text
    assert not re.search(r"(?<!\\)\$\(", night.text)
    assert night.test.findings
    assert (night.folder / "gate" / "index.html").exists()


def test_a_folder_that_holds_anything_is_not_written_to(nights, tmp_path):
    with pytest.raises(InputError, match="is not empty"):
        command.night([nights.gate()], [], tmp_path / "baseline.json", None, tmp_path)


@pytest.mark.slow
def test_one_broken_line_of_torch_fails_the_night_and_can_be_bisected(cli, tmp_path, write_case):
    write_case("frozen.py", "def fn(x):\n    with torch.no_grad():\n        return x * 2")
    subprocess.check_call([sys.executable, ROOT / "examples/broken_build.py", tmp_path / "broken"])
    broken, run = tmp_path / "broken/bin/python", ("run", "cases", "--runner=dynamo", "--jobs=1")
    cli(tmp_path, *run, f"--python={RELEASE}={sys.executable}", "--out=release")
    cli(tmp_path, "baseline", "release", "--out=baseline.json")
    held = ("--baseline=baseline.json", "--accept-spread")
    cli(tmp_path, *run, f"--python={NIGHTLY}={broken}", *held, "--out=job")
    night = cli(tmp_path, "night", "--gate=job", "--baseline=baseline.json", "--out=night")
    assert night.code == 1
    assert torch.version.git_version in night.output
    file = min((tmp_path / "night/bisect").iterdir())
    pythons = (sys.executable, broken, "true")
    assert [cli(tmp_path, "bisect", file, "--python", p).code for p in pythons] == [0, 1, 125]
