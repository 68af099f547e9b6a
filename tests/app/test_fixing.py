"""The loop of someone who mends a compiler: `show`, a patch, and `recheck`."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from click.testing import CliRunner

from gradharness.cli import main
from gradharness.core import conventions
from gradharness.store import folder
from gradharness.worker.process import settings

# Two faults of AOTAutograd, of which only the first is the doing of its CSE pass.
CASES = {
    "merged": "return torch.layer_norm(x, (2,)), torch.layer_norm(x, (2,))",
    "viewed": "with torch.no_grad():\n        return x.t()",
}


@pytest.fixture(scope="module")
def found(cli, source, tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    for name, body in CASES.items():
        (project / f"{name}.py").write_text(source(f"CALLS = ['grad']\ndef fn(x):\n    {body}\n"))
    run = cli(project, "run", "merged.py", "viewed.py", "--runner=aot_eager", "--jobs=1")
    ids = run.table("mismatches").groupby("case")["finding"].unique()
    (merged,), (viewed,) = ids["merged"], ids["viewed"]
    return SimpleNamespace(project=project, folder=run.folder, merged=merged, viewed=viewed)


@pytest.fixture
def python_with(tmp_path):
    """An interpreter whose torch has been changed by these lines."""

    def make(lines):
        (tmp_path / "sitecustomize.py").write_text(lines)
        path, real = shlex.quote(str(tmp_path)), shlex.quote(sys.executable)
        (python := tmp_path / "python").write_text(f'#!/bin/sh\nPYTHONPATH={path} exec {real} "$@"')
        python.chmod(0o755)
        return python

    return make


NO_CSE = "import torch._functorch.config\ntorch._functorch.config.cse = False"


def verdicts(done):
    rows = (line.split("  ") for line in done.output.splitlines() if line.startswith("gh-"))
    return {row[0]: row[1] for row in rows}


def test_a_removed_fault_is_fixed_and_an_unrelated_one_is_not(cli, found, python_with, tmp_path):
    journal = (found.folder / "journal.jsonl").read_bytes()
    done = cli(tmp_path, "recheck", found.folder, "--python", python_with(NO_CSE))
    assert verdicts(done) == {found.merged: "fixed", found.viewed: "still differs"}
    assert done.code == 1
    assert (found.folder / "journal.jsonl").read_bytes() == journal


@pytest.mark.slow
def test_one_finding_is_rechecked_alone(cli, found, python_with):
    before = cli(found.project, "recheck", "reports/latest", found.merged)
    assert (before.code, verdicts(before)) == (1, {found.merged: "still differs"})
    python = python_with(NO_CSE)
    after = cli(found.project, "recheck", "reports/latest", found.merged, "--python", python)
    assert (after.code, verdicts(after)) == (0, {found.merged: "fixed"})


@pytest.mark.slow
def test_a_compiler_that_compiles_nothing_has_fixed_nothing(cli, found):
    done = cli(found.project, "recheck", "reports/latest", TORCHDYNAMO_DISABLE="1")
    assert (done.code, set(verdicts(done).values())) == (2, {"not tested"})


@pytest.mark.slow
def test_show_finds_the_pass_and_who_is_hit(cli, found):
    done = cli(found.project, "show", found.merged, "--diagnose")
    assert done.code == 0
    assert "gone when `torch._functorch.config.cse` is off" in done.output
    assert "with a small example" not in done.output
    assert (
        "Also shows on: inductor" in cli(found.project, "show", found.viewed, "--diagnose").output
    )


@pytest.mark.slow
def test_the_regression_test_passes_once_its_fault_is_gone(cli, found, python_with, repros_are_run):
    cli(found.project, "run", "merged.py", "viewed.py", "--runner=aot_eager", "--out=proven")

    def ending(python, finding):
        test = found.project / "proven" / "repros" / "tests" / f"{finding}.py"
        return subprocess.run([python, test], capture_output=True, text=True).stderr.split("\n")[-2]

    python = python_with(NO_CSE)
    assert ending(sys.executable, found.merged) == "FAILED (failures=1)"
    assert ending(python, found.merged) == "OK"
    assert ending(python, found.viewed) == "FAILED (failures=1)"


@pytest.fixture
def stored(make_run, user_case, tmp_path):
    """Runs a command in this process, on the folder of a run that never ran."""

    def invoke(*arguments, finished=True):
        run = make_run([user_case("a", "fn = abs  # \x1b[2J\n"), user_case("b")])
        ends = [*run.findings, run.review] * finished
        with folder.open_run(tmp_path, run.header) as journal:
            for entry in (*run.cases.values(), *run.targets.values(), *run.results.values(), *ends):
                journal.add(entry)
        return CliRunner().invoke(main, [str(tmp_path) if a == "DIR" else a for a in arguments])

    return invoke


def test_show_prints_a_finding_as_text_and_says_what_was_not_measured(stored):
    done = stored("show", "0000000000", "DIR", "--stored")
    assert done.exit_code == 0
    for part in ("Compiler at fault: aot_eager", "not tried", "not recorded", "def run(compiled):"):
        assert part in done.output
    assert "\x1b" not in done.output
    assert "### Versions" in stored("show", "0000000000", "DIR", "--stored", "--draft").output


@pytest.mark.parametrize(
    ("arguments", "how", "message"),
    [
        (("show", "gh-f", "DIR"), {}, "has no finding 'gh-f'"),
        (("show", "", "DIR"), {}, "has no finding ''"),
        (("show", "gh-0", "DIR"), {}, "could be any of gh-0000000000, gh-0000000001"),
        (("show", "gh-0", "nowhere"), {}, "not a run's folder"),
        (("recheck", "DIR", "gh-0000000000", "gh-f"), {}, "has no finding 'gh-f'"),
        (("recheck", "DIR"), {"finished": False}, "has not reached its findings"),
        (("show", "gh-0000000000", "DIR", "--python", "python"), {}, "needs --diagnose"),
        (("recheck", "DIR", "--python", "/gone/python"), {}, "not an executable file"),
    ],
)
def test_bad_input_is_named(stored, arguments, how, message):
    done = stored(*arguments, **how)
    assert (done.exit_code, message in done.output) == (2, True), done.output


@pytest.mark.parametrize("edited", [False, True])
def test_built_kernels_are_not_reused_once_a_header_has_changed(tmp_path, monkeypatch, edited):
    (header := tmp_path / "include" / "ATen" / "vec.h").parent.mkdir(parents=True)
    header.touch()
    monkeypatch.setattr(torch, "__file__", str(tmp_path / "__init__.py"))
    monkeypatch.setenv(conventions.SCRATCH_VARIABLE, str(tmp_path))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "shared")
    settings._drop_stale_kernels(header.stat().st_ctime + (-1 if edited else 1))
    assert Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]).is_relative_to(tmp_path) == edited
