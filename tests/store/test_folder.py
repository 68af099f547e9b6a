"""Nothing of the user's is lost: not to a second run, nor to a damaged line."""

import shutil

import pytest

from gradharness.core.errors import InputError
from gradharness.report.write import conclude
from gradharness.store import folder, journal


@pytest.fixture
def save(make_run, user_case, tmp_path):
    def run_into_folder(name="bad"):
        run = make_run([user_case(name)], [user_case("good")])
        with folder.open_run(tmp_path, run.header) as written:
            tables = run.cases, run.targets, run.results
            for entry in (*(e for t in tables for e in t.values()), *run.findings, run.review):
                written.add(entry)
            conclude(written.run, tmp_path)
        return run

    return run_into_folder


def test_an_earlier_run_is_replaced_unless_it_is_in_use(save, tmp_path):
    header = save().header
    with folder.open_run(tmp_path, header):
        assert not [*tmp_path.glob("*.csv"), *tmp_path.glob("repros/**/*.*")]
        with pytest.raises(InputError, match="in use"), folder.open_run(tmp_path, header):
            pass


def test_a_folder_that_is_no_runs_is_refused(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match=r"notes\.txt"):
        folder.check_run_folder(tmp_path)


def test_what_was_edited_or_added_outlives_later_runs(save, tmp_path, capsys):
    draft = f"repros/{save().findings[0].id}.md"
    for name in (draft, "results.csv", "notes.txt"):
        (tmp_path / name).write_text(f"my {name}")
    save("other")
    assert "has been edited and is kept" in capsys.readouterr().out
    save("third")
    kept = {draft: draft, "results.edited.csv": "results.csv", "notes.txt": "notes.txt"}
    assert all((tmp_path / now).read_text() == f"my {was}" for now, was in kept.items())
    assert "third" in (tmp_path / "results.csv").read_text()
    assert "third" in (tmp_path / draft).with_suffix(".new.md").read_text()


@pytest.mark.parametrize("damage", [b"{", b"\xff\x00", b"[1]", b'{"result":{"case":1}}'])
def test_a_damaged_line_is_named_and_costs_only_what_it_held(save, tmp_path, damage):
    whole, path = save(), tmp_path / journal.NAME
    lines = path.read_bytes().splitlines()
    for at, line in enumerate(lines):
        path.write_bytes(b"\n".join([*lines[:at], damage, *lines[at + 1 :], b""]))
        run = journal.read(tmp_path)
        assert run.damaged == [f"{path}:{at + 1}"]
        lost = {b"result": 1, b"case": 2, b"target": 2}.get(line.split(b'"')[1], 0)
        assert len(run.results) == len(whole.results) - lost


def test_a_damaged_run_is_reported_but_does_not_pass(save, tmp_path, capsys):
    save()
    path = tmp_path / journal.NAME
    path.write_text(path.read_text().replace('"status":"agree"', '"status":"?"', 1))
    assert conclude(journal.read(tmp_path), tmp_path) == 2
    assert "journal.jsonl:7" in capsys.readouterr().out


def test_a_folder_that_vanishes_gets_a_clear_error(make_run, user_case, tmp_path):
    with folder.open_run(tmp_path / "out", make_run([]).header) as written:
        shutil.rmtree(tmp_path / "out")
        with pytest.raises(InputError, match="out was removed or moved"):
            written.add(user_case("case"))
