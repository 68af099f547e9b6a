"""What users stored with each earlier format still opens, whole."""

import re
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

import gradharness
from gradharness.core.finding import Change
from gradharness.grammar.naming import program_of
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import decode
from gradharness.report.write import write_reports
from gradharness.store import baseline, baseline_file, journal, known
from gradharness.store import folder as folders
from gradharness.store.migrations.journals import upgrade

FOLDERS = sorted((Path(__file__).parents[1] / "stored").iterdir())


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_stored_run_gives_its_reports_and_its_baseline(folder, tmp_path):
    run = journal.read(folder)
    tables = write_reports(run, tmp_path)
    assert len(tables.results) == 3
    assert "teacher" in tables.findings["title"].str.cat()
    stored, rebuilt = baseline_file.load(folder / "baseline.json"), baseline.from_run(run)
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


def test_a_stored_check_folder_gives_a_baseline_that_opens(tmp_path):
    made = baseline.from_run(journal.read(FOLDERS[1] / "check"))
    baseline_file.write(made, tmp_path / "baseline.json")
    assert baseline_file.load(tmp_path / "baseline.json").results == made.results


def test_the_names_of_cases_are_not_taken_for_an_earlier_formats_fields():
    positions = dict.fromkeys(["witness", "origin", "source", "pinned", "calls"], 0)
    assert upgrade(dict(positions)) == positions


def test_a_program_keeps_the_digest_by_which_an_earlier_journal_knows_it():
    assert to_case(program_of("mul@grad")).digest == "fc78cdf8c91bf5c0abdbf81e"


def test_a_workaround_of_format_2_is_still_tried(tmp_path):
    text = (FOLDERS[1] / "known.toml").read_text()
    text = re.sub("workaround = .*", 'workaround = "Set torch.a.b = False."', text)
    (file := tmp_path / "known.toml").write_text(text)
    (entry,) = known.load(file)
    assert entry.known.change == Change(setting="torch.a.b", value=False)
    assert entry.known.workaround == entry.known.change.sentence


def test_every_format_has_a_stored_example():
    newest = max(journal.FORMAT, baseline_file.FORMAT, known.FORMAT)
    assert [folder.name for folder in FOLDERS] == [f"format{n + 1}" for n in range(newest)]


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="objects.pt holds 3.11's bytecode")
def test_a_stored_check_folder_opens_and_its_repros_are_written_anew(
    cli, tmp_path, run_repro, monkeypatch
):
    """As release 3c189da wrote it, but with its paths made relative. One runner is a plugin's."""
    stored = shutil.copytree(FOLDERS[1] / "check", tmp_path / "check")
    monkeypatch.chdir(tmp_path)
    then = pd.read_csv(stored / "findings.csv")
    assert cli(tmp_path, "report", "check", "--out", "check").code == 1
    pd.testing.assert_frame_equal(pd.read_csv(stored / "findings.csv")[then.columns], then)
    assert len(then) == 2
    for name in then["repro"]:
        assert run_repro(stored / name, plugins=True) == 1


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="case.pt holds 3.11's bytecode")
def test_a_watch_folder_with_recordings_opens_and_is_rechecked_after_a_move(cli, tmp_path):
    """As release 942346f wrote it, in a folder that is gone."""
    stored = shutil.copytree(FOLDERS[2] / "watch", tmp_path / "moved")
    then = pd.read_csv(stored / "findings.csv")
    pd.testing.assert_frame_equal(gradharness.load(stored).findings[["finding"]], then[["finding"]])
    assert "train.py:12: mismatch" in cli(tmp_path, "report", "moved", "--out", "again").output
    done = cli(tmp_path, "recheck", "moved", then["finding"][0])
    assert (done.code, "still differs: 1" in done.output) == (1, True), done.output


def test_a_name_that_is_no_utf_8_survives_the_journal(make_run, user_case, tmp_path):
    case = user_case("caf\udce9")
    with folders.open_run(tmp_path, make_run([]).header) as written:
        written.add(case)
    assert journal.read(tmp_path).cases == {case.id: case}


def test_a_journal_of_a_later_format_is_refused(tmp_path):
    text = (FOLDERS[2] / journal.NAME).read_text()
    (tmp_path / journal.NAME).write_text(text.replace('"format":3', '"format":99'))
    with pytest.raises(gradharness.InputError, match="written in format 99; upgrade gradharness"):
        journal.read(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_is_read_however_it_was_saved(tmp_path, encoding):
    text = (FOLDERS[0] / "baseline.json").read_text()
    (file := tmp_path / "baseline.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert baseline_file.load(file).coverage == baseline.from_run(journal.read(FOLDERS[0])).coverage


def test_a_baseline_of_results_is_written_as_it_was_read(tmp_path):
    stored = baseline_file.load(FOLDERS[2] / "baseline2.json")
    assert stored.results == baseline.from_run(journal.read(FOLDERS[2])).results
    assert any(stored.results.values())
    baseline_file.write(stored, tmp_path / "baseline.json")
    assert baseline_file.load(tmp_path / "baseline.json") == stored


def test_a_retired_statement_is_read_as_an_operator_with_the_same_source(tmp_path):
    stored = '{"body":[{"op":"spread","operand":"last","returned":true}],"calls":["grad"]}'
    assert "    a = x.std(0, keepdim=True)\n" in to_case(decode(stored)).source
    entry = 'name="n"\nlabel="bug"\nreason="r"\nrunner="export"\nfirst_seen="2.8"\nsymptom="value"'
    (file := tmp_path / "known.toml").write_text(f'[[known]]\n{entry}\ntrigger=["spread"]')
    assert known.load(file)[0].match[0].trigger == {"operator"}
