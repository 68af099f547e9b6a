import csv
import re
from dataclasses import replace
from xml.etree import ElementTree

import pandas as pd
import pytest

from gradharness.core.result import Outcome, Status
from gradharness.report import terminal
from gradharness.report.write import conclude, write_reports


@pytest.mark.parametrize("name", ["=1+1", "+x", "-x", "@SUM(A1)", "NA", "null", "007", "1e3"])
def test_a_name_that_would_be_run_or_lost_stays_text(make_run, user_case, tmp_path, name):
    write_reports(make_run([user_case(name)], message="=cmd|' /C calc'!A0"), tmp_path)
    assert set(pd.read_csv(tmp_path / "results.csv")["case"]) == {f"'{name}"}
    for path in tmp_path.glob("*.csv"):
        cells = [cell for row in csv.reader(path.read_text().splitlines()) for cell in row]
        assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]


@pytest.mark.parametrize("name", ['a, "b"', "naïve 模型", "two\nlines", "my_model"])
def test_any_other_name_comes_back_unchanged(make_run, user_case, tmp_path, name):
    write_reports(make_run([user_case(name)]), tmp_path)
    results = pd.read_csv(tmp_path / "results.csv")
    assert set(results["case"]) == {name}
    assert set(results["torch"]) == {"2.13.0"}
    unmeasured = ["resolution", "graphs", "graph_breaks", "compiled_share"]
    unmeasured += ["calls_made", "calls_checked"]
    assert results.drop(columns=unmeasured).notna().all(axis=None)


def test_no_file_holds_a_control_byte(make_run, user_case, tmp_path):
    text = "a\x1b[31m\x07\x00\x08\x7f\x9b"
    write_reports(make_run([user_case(text)], message=text), tmp_path)
    for path in (*tmp_path.glob("*.csv"), tmp_path / "junit.xml", tmp_path / "summary.md"):
        assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", path.read_text()), path.name
    assert ElementTree.parse(tmp_path / "junit.xml").find(".//testcase") is not None


def test_what_was_left_uncompared_shows_in_every_summary(make_run, user_case, tmp_path):
    run = make_run([], [user_case("partly"), user_case("blind")], runners=("dynamo",))
    changes = {"uncompared": ("log[0] was left out",)}, {"status": Status.INCONCLUSIVE}
    for (key, result), change in zip(list(run.results.items()), changes, strict=True):
        run.results[key] = replace(result, outcome=replace(result.outcome, **change))
    texts = [terminal.summary(run, write_reports(run, tmp_path), tmp_path)]
    texts += [(tmp_path / name).read_text() for name in ("summary.md", "junit.xml", "index.html")]
    assert [("was left out" in text, "inconclusive" in text) for text in texts] == [
        (True, True)
    ] * 4


def test_a_failure_of_gradharness_makes_the_run_unusable(make_run, user_case, tmp_path):
    run = make_run([], [user_case("fine"), user_case("ours")], runners=("dynamo",))
    key = list(run.results)[-1]
    failed = Outcome(Status.INTERNAL, "gradharness failed", traceback="KeyError: 'ours'")
    run.results[key] = replace(run.results[key], outcome=failed)
    assert conclude(run, tmp_path) == 2
    assert "KeyError: 'ours'" in (tmp_path / "tracebacks.txt").read_text()


def test_the_summary_sends_no_escape_codes(make_run, user_case, tmp_path):
    run = make_run([user_case("red\x1b[31m")])
    summary = terminal.summary(run, write_reports(run, tmp_path), tmp_path)
    assert "red [31m" in summary
