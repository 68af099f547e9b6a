"""Findings as they are confirmed, and a run whose time is over."""

import io

import pandas as pd
import pytest

from gradharness.core.result import Mismatch, Outcome, Status
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import MUL, SIN, VIEW, Program
from gradharness.report import tables
from gradharness.report.gaps import OUT_OF_TIME, gaps
from gradharness.report.verdict import judge
from gradharness.store import baseline

AGREES = Outcome(Status.AGREE, "")
WRONG = Outcome(
    Status.MISMATCH, "", mismatches=(Mismatch(0, "grad", "value", "wrong", "output", "1", "2"),)
)
CASES = [to_case(Program((SIN, *[MUL] * n, VIEW), calls=("grad",))) for n in range(4)]
RUNNERS = ["export", "thunder"]


def wrong_sine(case, runner, fresh):
    return WRONG if runner == "export" and "sin" in case.id else AGREES


def test_a_finding_is_told_once_and_before_the_next_runner_starts(made_up_run, capsys):
    said = []

    def outcome(case, runner, fresh):
        if runner == "thunder":
            said.append(capsys.readouterr().err)
        return wrong_sine(case, runner, fresh)

    (finding,) = made_up_run(CASES, RUNNERS, outcome).findings
    assert f"found {finding.id} (unknown) {finding.heading}\n" in said[0]
    assert "".join([*said, capsys.readouterr().err]).count("found gh-") == 1


def test_a_finding_in_a_users_file_is_told_without_a_label(made_up_run, user_case, capsys):
    (finding,) = made_up_run([user_case("sin")], RUNNERS, wrong_sine).findings
    assert f"found {finding.id} (yet to be narrowed)" in capsys.readouterr().err


def test_what_time_left_out_is_listed_and_is_no_lost_coverage(made_up_run):
    whole = made_up_run(CASES, RUNNERS, wrong_sine)
    cut = made_up_run(CASES, RUNNERS, wrong_sine, baseline.from_run(whole), deadline=0)
    assert [target.runner for _, target in cut.results] == RUNNERS
    verdict = judge(cut)
    assert verdict.exit_status == 0
    assert verdict.reasons == ["nothing new", "--minutes left out 6 results"]
    assert [gap[1:] for gap in gaps(cut)] == [("not run", OUT_OF_TIME, 3)]
    listed = pd.read_csv(io.BytesIO(dict(tables.as_csv(tables.build(cut)))["not_run.csv"]))
    left = {(case, target.runner) for case, target in whole.results.keys() - cut.results.keys()}
    assert set(zip(listed["case"], listed["runner"], strict=True)) == left
    assert "not_run.csv" not in dict(tables.as_csv(tables.build(whole)))


def test_a_run_that_was_cut_short_fails_by_what_ran_and_can_go_on(made_up_run):
    cut = made_up_run(CASES, RUNNERS, wrong_sine, deadline=0)
    assert judge(cut).exit_status == 1
    resumed = made_up_run(CASES, RUNNERS, wrong_sine, earlier=cut)
    assert resumed.not_run == []
    assert resumed.findings == made_up_run(CASES, RUNNERS, wrong_sine).findings


@pytest.mark.slow
def test_the_command_stops_in_time_and_resumes(cli, tmp_path):
    command = "run", "--fuzz=6", "--seed=1", "--runner=eager"
    cut = cli(tmp_path, *command, "--minutes=0.0001")
    assert (cut.code, len(cut.table("results")), len(cut.table("not_run"))) == (0, 1, 5)
    noted = cli(tmp_path, "baseline", cut.folder, "--out=baseline.json")
    assert "--minutes left out 5 results" in noted.output
    resumed = cli(tmp_path, *command, "--resume", "--minutes=10")
    assert (resumed.code, len(resumed.table("results"))) == (0, 6)
    assert not (resumed.folder / "not_run.csv").exists()
