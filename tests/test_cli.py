import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from gradharness.collect.cases import collect
from gradharness.core import limits
from gradharness.store import journal

FINE = "def fn(x):\n    return x * 2"
COLUMNS = {
    "results": "case runner device env torch status detail seconds",
    "calls": "case runner device env call ambient eager_raised raised compiled",
    "mismatches": "case runner device env call ambient aspect where expected actual finding",
    "findings": "finding title runner aspect severity state label grad_related cases repro link",
}


def test_a_clean_run_exits_0_and_keeps_the_contract(cli, tmp_path, write_case):
    write_case("sub folder/fine.py", FINE)
    write_case("raises.py", "CALLS = ['grad', 'no_grad']\ndef fn(x): return x.add_(1)")
    run = cli(tmp_path, "run", "cases", "--runner", "Dynamo", "--python", f"mine={sys.executable}")
    assert run.code == 0
    for name, columns in COLUMNS.items():
        assert list(run.table(name))[: len(columns.split())] == columns.split()
    assert run.statuses() == {"raises": "agree", "sub folder/fine": "agree"}
    assert set(run.table("results")[["env", "torch"]].itertuples(index=False)) == {
        ("mine", torch.__version__)
    }
    assert "eager itself raises in raises: RuntimeError: a leaf Variable" in run.output
    header = json.loads((run.folder / "run.json").read_text())
    assert (header["format"], header["seed"]) == (5, 0)
    assert header["versions"]["mine"]["torch"] == torch.__version__


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--runner", "indutcor"], "script, trace, dynamo"),
        (["--runner", "compile:"], "unknown runner"),
        (["missing.py"], "missing.py: no such file"),
        (["--python", "/no/such/python"], "not an executable file"),
        (["--python", "true"], "cannot run a worker"),
        (["--timeout", "nan"], "not a positive number"),
        (["--shard", "0/3"], "is not I/N"),
        (["--shard", "4/3"], "is not I/N"),
        (["--fuzz", "1000001"], "1000000"),
        (["--baseline", "missing.json"], "missing.json: cannot be read"),
        (["--known", "missing.toml"], "missing.toml: cannot be read"),
    ],
)
def test_bad_usage_exits_2_and_writes_nothing(cli, tmp_path, arguments, message):
    run = cli(tmp_path, "run", *arguments)
    assert run.code == 2
    assert message in run.output
    assert not run.folder.exists()


def test_a_broken_case_exits_2_and_the_others_still_run(cli, tmp_path, write_case):
    write_case("fine.py", FINE)
    write_case("broken.py", "def fn(x:")
    write_case("huge.py", FINE + "\n" + "#" * limits.CASE_BYTES)
    run = cli(tmp_path, "run", "cases", "--runner", "eager")
    assert run.code == 2
    assert run.statuses() == {"broken": "invalid", "fine": "agree", "huge": "invalid"}
    assert "broken.py:" in run.output
    assert "huge.py: larger than the limit of 1 MiB" in run.output


def test_a_named_runner_that_compared_nothing_exits_2(cli, tmp_path, write_case):
    write_case("case.py", "def fn(x):\n    with torch.enable_grad():\n        return x * 2")
    run = cli(tmp_path, "run", "cases", "--runner", "script", "--runner", "dynamo")
    assert run.code == 2
    assert "runner script compared nothing" in run.output
    assert "script: 1 case unsupported" in run.output


def test_cuda_without_a_gpu_exits_2_with_the_reason(cli, tmp_path, write_case):
    write_case("case.py", FINE)
    run = cli(tmp_path, "run", "cases", "--runner=eager", "--device=cuda", CUDA_VISIBLE_DEVICES="")
    assert (run.code, run.statuses()) == (2, {"case": "unavailable"})
    assert "CUDA" in run.output


@pytest.mark.parametrize("name", ["notes.txt", "index.html", "results.csv", "repros/mine.py"])
def test_a_folder_that_holds_something_else_is_left_alone(cli, tmp_path, name):
    mine = tmp_path / "out" / name
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    for command in ("run", "generate"):
        run = cli(tmp_path, command, "--out", "out")
        assert run.code == 2
        assert name in run.output
    assert [path.read_text() for path in (tmp_path / "out").rglob("*.*")] == ["mine"]


@pytest.mark.slow
def test_generated_files_are_the_cases_that_run(cli, tmp_path):
    asked = "--fuzz", 8, "--seed", 3
    for _ in range(2):
        assert cli(tmp_path, "generate", *asked, "--out", "out").code == 0
    written = collect([tmp_path / "out"], None).cases
    run = journal.read(cli(tmp_path, "run", *asked, "--runner=eager").folder)
    assert {(c.id, c.source) for c in written} == {(c.id, c.source) for c in run.cases.values()}


@pytest.mark.slow
@pytest.mark.thunder
def test_doctor_says_what_works_and_why_not(cli, tmp_path):
    run = cli(tmp_path, "doctor", CUDA_VISIBLE_DEVICES="")
    lines = dict(line.split(maxsplit=1) for line in run.output.splitlines() if " " in line.strip())
    assert run.code == 0
    assert lines["thunder"].startswith("works (thunder ")
    assert lines["never_compiles"].startswith("unavailable: the self-test")
    assert lines["cuda:"].startswith("unavailable")


@pytest.mark.parametrize(("module", "absent"), [("cli", "torch pandas"), ("app.run", "torch")])
def test_the_controller_stays_light(module, absent):
    script = f"import sys, gradharness.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not set(absent.split()) & set(loaded)


@pytest.mark.parametrize("command", [[], ["run"]])
def test_help_imports_neither_torch_nor_pandas(cli, tmp_path, command):
    done = cli(tmp_path, *command, "--help", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in done.output.splitlines()}
    assert (done.code, imported & {"click", "pandas", "torch"}) == (0, {"click"})


def test_on_windows_reports_are_read_and_a_run_says_what_it_needs(cli, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, signal, socket, subprocess, sys, psutil\n"
        "sys.modules.update(fcntl=None, resource=None)\n"
        "del os.fork, os.killpg, os.setsid, signal.SIGKILL, socket.send_fds"
    )
    windows, stored = {"PYTHONPATH": str(tmp_path)}, Path(__file__).parent / "stored" / "format3"
    assert cli(tmp_path, "--help", **windows).code == 0
    assert cli(tmp_path, "report", stored, "--out", "again", **windows).code == 1
    load = [sys.executable, "-c", "import gradharness; print(gradharness.load('again'))"]
    assert b"teacher" in subprocess.check_output(load, cwd=tmp_path, env=os.environ | windows)
    run = cli(tmp_path, "run", **windows)
    assert (run.code, "on Windows use WSL" in run.output) == (2, True)
