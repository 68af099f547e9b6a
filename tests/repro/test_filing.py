"""The draft and the regression test, for each project. Only eager runs here."""

import re
import subprocess
import sys
from dataclasses import replace

import pytest

from gradharness.core import runner_names
from gradharness.core.finding import Confirmed, Diagnosis, Repro
from gradharness.core.result import Raised, Remarks, Replay
from gradharness.repro.draft import draft
from gradharness.repro.regression import regression_test
from gradharness.worker.compare.aspects import ASPECTS

SYMPTOMS = [(a.name, kind.pattern.replace("*", "Error")) for a in ASPECTS for kind in a.kinds]
FILE = "import torch\ndef fn(x): return x\ndef make_inputs(): return (torch.ones(1),)\n"


@pytest.mark.parametrize(
    ("runner", "headings"),
    [
        ("inductor", ["🐛 Describe the bug", "Error logs", "Versions"]),
        ("script", ["🐛 Describe the bug", "Versions"]),
        ("thunderfx", ["To Reproduce", "Expected behavior", "Environment", "Additional context"]),
    ],
)
def test_a_draft_fills_in_its_projects_form(make_run, user_case, runner, headings):
    run = make_run([user_case("model")], runners=(runner,))
    error = Raised("True", "torch/pass.py:7 in fuse", "the traceback")
    finding = replace(
        run.findings[0],
        outcome=replace(run.findings[0].outcome, remarks=Remarks((), ("a ``` graph",), (error,))),
        diagnosis=Diagnosis(False, ("reexport",), "a.b = False", "2.13.0"),
        repro=Repro("", Confirmed.YES, "", "what it printed", "PyTorch version: 2.13.0"),
    )
    text = draft(finding, run, "the script", "")
    assert re.findall(r"(?m)^### (.*)", text) == headings
    parts = ["the script", "what it printed", "the traceback", "pass.py:7", "````python\na ```"]
    parts += ["`a.b` is off", "| reexport |", "torch 2.13.0: present", "PyTorch version"]
    assert [part for part in parts if part not in text] == []
    assert "Before filing" not in text


def test_a_draft_claims_no_silence_that_was_not_measured(make_run, user_case):
    run = make_run([user_case("model")])
    silent = replace(run.findings[0], diagnosis=Diagnosis(warned=False))
    assert "no warning" in draft(silent, run, "", "")
    assert "no warning" not in (text := draft(run.findings[0], run, "", ""))
    assert "Before filing" in text


@pytest.fixture
def printed(make_run):
    def print_test(case, runner, aspect="requires_grad", kind="gained"):
        run = make_run([case], runners=(runner,))
        (finding,) = run.findings
        mismatch = replace(finding.mismatch, aspect=aspect, kind=kind, access="fn")
        outcome = replace(finding.outcome, replay=Replay(("grad",), outputs=((1, "output"),)))
        finding = replace(finding, symptom=mismatch.symptom, mismatch=mismatch, outcome=outcome)
        return regression_test(finding, run)

    return print_test


def test_every_test_is_whole(printed, smoke_cases, user_case, tmp_path):
    runners = [*runner_names.defaults("standard"), "compile:my.backends:mine", "from_a_plugin"]
    pairs = [(runner, SYMPTOMS[0]) for runner in runners]
    pairs += [(runner, symptom) for runner in ("inductor", "thunder") for symptom in SYMPTOMS]
    for number, (runner, symptom) in enumerate(pairs):
        for case in (smoke_cases[0], user_case("file", FILE)):
            file = tmp_path / f"{number}{case.kind}.py"
            file.write_text(printed(case, runner, *symptom))
    command = [sys.executable, "-m", "ruff", "check", "--isolated", tmp_path]
    command += ["--select=E,F,W", "--ignore=E402,E501,F811"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert not done.returncode, done.stdout[:3000] + done.stderr


def test_a_test_is_in_its_projects_style(printed, smoke_cases):
    torchs, thunders = (printed(smoke_cases[0], r) for r in ("inductor+freezing", "thunder"))
    assert torchs.startswith('# Owner(s): ["oncall: pt2"]\n')
    assert "class ReproTests(TestCase):\n    def test_" in torchs
    assert torchs.endswith("    run_tests()\n")
    assert "\ndef test_" in thunders
    assert "TestCase" not in thunders
