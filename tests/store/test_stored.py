"""What users stored with each earlier format still opens, whole."""

from pathlib import Path

import pandas as pd
import pytest

import gradharness
from gradharness.report.write import write_reports
from gradharness.store import journal
from gradharness.triage import baseline, known

FOLDERS = sorted((Path(__file__).parents[1] / "stored").iterdir())


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_stored_run_gives_its_reports_and_its_baseline(folder, tmp_path):
    run = journal.read(folder)
    tables = write_reports(run, tmp_path)
    assert len(tables.results) == 3
    assert "teacher" in tables.findings["title"].str.cat()
    stored, rebuilt = baseline.load(folder / "baseline.json"), baseline.from_run(run)
    assert stored.coverage == rebuilt.coverage
    assert {(f.id, f.witness.source) for f in stored.findings} == {
        (f.id, f.witness.source) for f in rebuilt.findings
    }
    assert [entry.runner for entry in known.load(folder / "known.toml")] == ["export"]


def test_a_whole_folder_of_an_earlier_release_opens_and_merges(cli, tmp_path):
    stored = FOLDERS[0] / "run"
    assert cli(tmp_path, "report", stored, "--out", "again").code == 1
    for name in ("results", "calls", "mismatches", "findings"):
        then, now = (pd.read_csv(at / f"{name}.csv") for at in (stored, tmp_path / "again"))
        pd.testing.assert_frame_equal(now[then.columns], then)
        assert len(getattr(gradharness.load(stored), name)) == len(then) > 0


def test_every_format_has_a_stored_example():
    newest = max(journal.FORMAT, baseline.FORMAT, known.FORMAT)
    assert [folder.name for folder in FOLDERS] == [f"format{n + 1}" for n in range(newest)]
