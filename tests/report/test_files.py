import csv

import pandas as pd
import pytest

from gradharness.report import terminal
from gradharness.report.write import write_reports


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
    assert results.notna().all(axis=None)


def test_the_summary_sends_no_escape_codes(make_run, user_case, tmp_path):
    run = make_run([user_case("red\x1b[31m")])
    summary = terminal.summary(run, write_reports(run, tmp_path), tmp_path)
    assert "red [31m" in summary
