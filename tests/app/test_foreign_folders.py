"""A run's folder from someone else is data."""

import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

import gradharness
from gradharness.cli import main
from gradharness.core.request import Request
from gradharness.store import folder, journal


@pytest.fixture
def theirs(make_run, user_case, tmp_path):
    """Its case, its backend and its Python each leave the file `ran` if they are run."""
    mark = tmp_path / "ran"
    code = f"open({str(mark)!r}, 'w')\n"
    (python := tmp_path / "python").write_text(f"#!/bin/sh\ntouch '{mark}'\n")
    python.chmod(0o755)
    (tmp_path / "their_backend.py").write_text(code)

    def make(torch="2.13.0"):
        runners = ("compile:their_backend:backend",)
        run = make_run([user_case("a", code + "fn = abs\n")], runners=runners, torch=torch)
        arguments = Request(pythons=(str(python),), runners=runners)
        header = replace(run.header, arguments=arguments, folder=str(tmp_path))
        rows = (*run.cases.values(), *run.targets.values(), *run.results.values())
        with folder.open_run(tmp_path / "run", header) as written:
            for entry in (*rows, *run.findings, run.review):
                written.add(entry)
        return tmp_path / "run"

    return make


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def test_reading_it_runs_nothing(theirs, tmp_path, monkeypatch):
    run = theirs()
    monkeypatch.syspath_prepend(tmp_path)
    assert invoke("show", "gh-0", run).exit_code == 0
    assert invoke("show", "gh-0", run, "--draft").exit_code == 0
    assert invoke("report", run, "--out", tmp_path / "again").exit_code == 1
    assert invoke("baseline", run, "--out", tmp_path / "baseline.json").exit_code == 0
    assert len(gradharness.load(run).findings) == 1
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["../../escaped", "/escaped", "a/b", "..", ""])
def test_an_id_that_is_a_path_is_refused(theirs, tmp_path, name):
    file = theirs() / journal.NAME
    file.write_text(file.read_text().replace('"gh-0000000000"', json.dumps(name)))
    done = invoke("report", file.parent, "--out", tmp_path / "deep" / "again")
    assert (done.exit_code, "is damaged" in done.output) == (2, True)
    assert not list(tmp_path.rglob("escaped*"))


@pytest.mark.parametrize("name", ["repros", "repros/tests", "run.json"])
def test_nothing_is_written_through_a_link(theirs, tmp_path, name):
    link, outside = theirs() / name, tmp_path / "outside"
    outside.mkdir()
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(outside / "file" if link.suffix else outside)
    done = invoke("report", tmp_path / "run", "--out", tmp_path / "run")
    assert (done.exit_code, "leads out of it by a link" in done.output) == (2, True)
    assert not list(outside.iterdir())


def test_a_link_brings_no_file_into_a_report(theirs, tmp_path):
    (tmp_path / "private").write_text("a secret")
    (repros := theirs() / "repros").mkdir()
    (repros / "gh-0000000000.py").symlink_to(tmp_path / "private")
    done = invoke("show", "gh-0", repros.parent)
    assert (done.exit_code, "a secret" in done.output) == (0, False)


def test_recheck_does_not_start_its_python_or_take_another_torch_for_it(theirs, cli, tmp_path):
    done = cli(tmp_path, "recheck", theirs(torch="1.9.0"))
    assert (done.code, "was found on torch 1.9.0" in done.output) == (2, True), done.output
    assert not (tmp_path / "ran").exists()
