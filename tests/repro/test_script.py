"""What is printed, for every runner and symptom. Only eager runs here."""

import ast
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from gradharness.core import runner_names
from gradharness.core.case import FileCase
from gradharness.core.result import Replay
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import MUL, Program
from gradharness.repro import snippets
from gradharness.repro.script import script
from gradharness.worker.compare.aspects import ASPECTS
from gradharness.worker.state.backward import cotangent

RUNNERS = [*runner_names.defaults("standard"), "compile:my.backends:mine", "from_a_plugin"]
RUNNERS += ["aot_inductor", "compile:my.backends:mine+compiled_autograd"]
SYMPTOMS = [(a.name, kind.pattern.replace("*", "Error")) for a in ASPECTS for kind in a.kinds]
FILE = """\
import torch

teacher, student = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)


def fn(x):
    return student(x) - teacher(x)


def make_inputs():
    return (torch.randn(2),)
"""


@pytest.fixture
def printed(make_run):
    def print_script(
        case,
        runner="aot_eager",
        symptom=("requires_grad", "gained"),
        device="cpu",
        shims=None,
        **replay,
    ):
        run = make_run([case], runners=(runner,))
        (finding,) = run.findings
        replay = Replay(**{"calls": ("grad",), "outputs": ((1, "output"),), **replay})
        aspect, kind = symptom
        mismatch = replace(
            finding.mismatch,
            aspect=aspect,
            kind=kind,
            access="fn" if aspect == "mutation" else "output",
            call=len(replay.calls) - 1,
            ambient=replay.calls[-1],
        )
        target = finding.target._replace(device=device)
        shims = shims or [patch.name for patch in runner_names.spec(runner).patches]
        run.targets[target] = replace(run.targets[finding.target], shims=shims)
        outcome = replace(finding.outcome, replay=replay)
        return script(
            replace(
                finding, target=target, symptom=mismatch.symptom, mismatch=mismatch, outcome=outcome
            ),
            run,
        )

    return print_script


def lint(folder, scripts):
    """Imports may come after the seeds and patches that they need, and the case has its own."""
    for number, text in enumerate(scripts):
        (folder / f"repro{number}.py").write_text(text)
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--output-format=concise"]
    command += ["--select=E,F,W", "--ignore=E402,E501,F811", folder]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode and done.stdout[:3000] + done.stderr


def fitting(runner, symptom):
    """Only Inductor freezes."""
    return symptom[1] != "not_frozen" or runner == "inductor+freezing"


@pytest.mark.parametrize("calls", [("no_grad",), ("no_grad", "inference", "grad")])
def test_a_files_script_passes_a_linter_and_has_no_exec(printed, user_case, tmp_path, calls):
    scripts = {
        (runner, symptom): printed(
            user_case("case", FILE),
            runner,
            symptom,
            calls=calls,
            modules=("teacher", "student"),
            one_build_per_mode=runner == "trace",
        )
        for runner in RUNNERS
        for symptom in SYMPTOMS
        if fitting(runner, symptom)
    }
    assert not [key for key, text in scripts.items() if "exec(" in text or "eval(" in text]
    imported = {
        line for text in scripts.values() for line in text.split("\n") if "gradharness" in line
    }
    assert imported == {"from gradharness.worker import runners"}
    assert not lint(tmp_path, scripts.values())


def test_a_generated_script_is_whole_on_any_device(printed, smoke_cases, tmp_path):
    module = next(case for case in smoke_cases if "module" in case.id)
    scripts = [
        printed(case, runner, symptom, device, modules=("fn",) * (case is module))
        for case, device in ((smoke_cases[0], "cpu"), (module, "cuda"))
        for runner in [*RUNNERS, "inductor+cudagraphs+cached"]
        for symptom in SYMPTOMS
    ]
    assert not lint(tmp_path, scripts)


@pytest.mark.parametrize("text", ["x = '''a\n\n\n\tb'''", 'x = "\\n" + """é\x0c"""', "# ```"])
def test_a_script_holds_any_source_and_name_as_text(printed, user_case, text):
    tree = ast.parse(printed(user_case("coding: x\nimport os", f"{text}\n{FILE}")).encode())
    own = [ast.dump(node) for node in ast.parse(f"{text}\n{FILE}").body]
    assert [ast.dump(node) for node in tree.body][6 : 6 + len(own)] == own


def test_a_script_keeps_its_names_apart_from_the_files(printed, tmp_path):
    source = """\
\"\"\"A docstring.\"\"\"
from __future__ import annotations
from random import random
import pathlib, torch
from neighbour import f

CALLS = ["grad"]
run, expected, json, sys = 1, 2, 3, 4
scale = float((pathlib.Path(__file__).parent / "scale.txt").read_text())

def fn(x: Undefined):
    assert (run, expected, json, sys, scale) == (1, 2, 3, 4, 5)
    return f(x) * random()

def make_inputs(): return (torch.randn(2),)

if __name__ == "__main__":
    raise SystemExit("a repro must not run this")
"""
    (folder := tmp_path / "it's here").mkdir()
    (folder / "scale.txt").write_text("5")
    (folder / "neighbour.py").write_text("import torch\nf = torch.nn.Linear(2, 2)")
    case = FileCase("case", source, str(folder / "case.py"))
    text = printed(case, symptom=("value", "wrong"), calls=("grad", "grad"), modules=("f",))
    (tmp_path / "repro.py").write_text(text)
    environ = os.environ | {"PYTHONPATH": ""}
    done = subprocess.run(
        [sys.executable, tmp_path / "repro.py", "--eager"],
        capture_output=True,
        text=True,
        env=environ,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "compiled: tensor(" in done.stdout


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize("shape", [(), (4,), (3, 5), (2, 3, 4)])
def test_a_script_starts_backward_from_the_workers_weights(shape, strided):
    exec(snippets.COTANGENT, names := {"torch": torch})
    ours, printed = (f(torch.zeros(shape), 7, strided) for f in (cotangent, names["cotangent"]))
    torch.testing.assert_close(printed, ours, rtol=0, atol=0, check_stride=True)


def test_a_gpus_repro_turns_tf32_off_and_waits_for_its_kernels(printed):
    case = FileCase("case", FILE)
    text = printed(case, "inductor+cudagraphs", ("gradient", "wrong"), "cuda", warm_up_calls=2)
    assert "matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False" in text
    assert text.count("torch.cuda.synchronize()") == 2
    assert "for call in range(3):" in text


def test_a_files_repro_leaves_no_default_device_behind(printed):
    text = printed(FileCase("case", FILE), device="meta")
    exec(text.partition("def run(")[0], names := {})
    assert names["teacher"].weight.is_meta
    assert torch._C._len_torch_function_stack() == 0


@pytest.mark.integration
@pytest.mark.parametrize(
    ("symptom", "compiled", "status"),
    [
        (("exception", "raises:KeyError"), "raise KeyError(1)", 1),
        (("exception", "raises:KeyError"), "raise AttributeError(1)", 2),
        (("requires_grad", "gained"), "raise AttributeError(1)", 2),
    ],
)
def test_a_repro_exits_1_only_for_its_own_fault(
    printed, tmp_path, run_repro, symptom, compiled, status
):
    case = to_case(Program((MUL,), calls=("grad",)))
    text = printed(case, "script", symptom).replace("torch.jit._script.script(", "fail(")
    text = text.replace("def run(", f"def fail(_):\n    {compiled}\n\n\ndef run(")
    (file := tmp_path / "repro.py").write_text(text)
    assert run_repro(file) == status


def test_a_repro_has_the_patches_that_were_needed_and_no_other(printed, smoke_cases):
    runner = "thunderfx"
    *others, needed = runner_names.spec(runner).patches
    text = printed(smoke_cases[0], runner, shims=[needed.name])
    assert needed.lines in text
    assert not any(patch.lines in text for patch in others)
