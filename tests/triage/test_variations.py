"""The findings of variations, on made-up compilers and then on a planted fault."""

import re
import runpy
from dataclasses import replace

import pytest

from gradharness.collect import variations
from gradharness.collect.cases import read_case
from gradharness.core import limits
from gradharness.core.case import FileCase
from gradharness.core.finding import State
from gradharness.core.result import CallResult, Mismatch, Outcome, Replay, Status, Target
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import VIEW, Block, Program
from gradharness.repro import prove
from gradharness.store import baseline, baseline_file, known
from gradharness.triage import labels

SOURCE = """\
import torch

def fn(x):
    a = x.cos()
    print(a)
    b = a.t()
    c = b.erf()
    return c * 2, a

def make_inputs():
    return (torch.ones(2, 2, requires_grad=True),)
"""
FILE = FileCase("a", SOURCE, "/cases/a.py")
GAINED = Mismatch(0, "grad", "requires_grad", "gained", "output", "False", "True", "output")
OFF = r"with torch\.(no_grad\(|inference_mode\(|set_grad_enabled\(False)\):\n( {8}.*\n)* {8}.*"


def faulty(pattern, elements=4):
    """Export, which is wrong wherever the text has the pattern."""

    def outcome(case, runner, fresh):
        replay = Replay(("grad",), elements=elements)
        if runner == "export" and re.search(pattern, case.source):
            return Outcome(Status.MISMATCH, "", mismatches=(GAINED,), replay=replay)
        return Outcome(
            Status.AGREE, "", (CallResult(0, "grad", False, False, True),), replay=replay
        )

    return outcome


@pytest.fixture
def vary(made_up_run):
    def run(outcome, count=30, seed=0, **more):
        return made_up_run([FILE, *variations.of(FILE, count, seed)], ["export"], outcome, **more)

    return run


def test_a_fault_that_the_file_has_too_is_the_files(vary, made_up_run):
    [own] = made_up_run([FILE], ["export"], faulty("erf")).findings
    [finding] = (run := vary(faulty("erf"))).findings
    assert (finding.id, finding.witness) == (own.id, FILE)
    assert len(finding.members) == len(run.cases)


def test_a_variation_joins_the_generated_program_with_its_cause(vary, made_up_run):
    outcome = faulty(OFF + r"\.t\(\)")
    program = to_case(Program((Block("no_grad", (VIEW,)),)))
    [generated] = made_up_run([program], ["export"], outcome).findings
    [finding] = vary(outcome).findings
    assert (finding.id, finding.witness) == (generated.id, generated.witness)


def test_any_other_cause_is_one_reduced_finding_whatever_the_seed(vary):
    outcome = faulty(OFF + r"\.erf\(\)")
    [one], [other] = vary(outcome).findings, vary(outcome, count=20, seed=1).findings
    assert one.id == other.id
    assert len(one.members) > 1
    assert (one.witness.id, one.witness.path, one.minimal) == ("gen/a~reduced", FILE.path, True)
    assert "no_grad" in one.witness.source
    assert not re.search(r"print|cos|\.t\(|\* 2", one.witness.source)


def test_a_model_gets_few_steps(made_up_run):
    [case] = (v for v in variations.of(FILE, 999, 0) if v.id == "gen/a~inference_mode(fn.1-5)")
    run = made_up_run([case], ["export"], faulty("(?s)with torch.*print.*erf", elements=10**6))
    tried = [name for name, _, fresh in run.pool.attempts if "~reduced" in name and not fresh]
    # One more is the witness that the steps start from, and one is the control.
    assert len(tried) <= limits.MODEL_SHRINK_STEPS + 2
    assert [finding.minimal for finding in run.findings] == [False]


def test_a_step_that_breaks_the_code_is_not_taken(vary):
    def outcome(case, runner, fresh):
        error = "NameError: a" * ("cos" not in case.source)
        return replace(faulty(OFF + r"\.erf\(\)")(case, runner, fresh), eager_error=error)

    assert "cos" in vary(outcome).findings[0].witness.source


def test_a_baseline_accepts_it_under_another_seed_and_sees_its_fix(vary, tmp_path):
    outcome = faulty(OFF + r"\.erf\(\)")
    baseline_file.write(baseline.from_run(vary(outcome)), tmp_path / "baseline.json")
    accepted = baseline_file.load(tmp_path / "baseline.json")
    for old in (accepted, replace(accepted, id_scheme=0)):
        assert [f.state for f in vary(outcome, seed=5, baseline=old).findings] == [State.ACCEPTED]
    assert [f.state for f in vary(faulty("^$"), baseline=accepted).findings] == [State.FIXED]


@pytest.mark.parametrize(
    ("match", "label"),
    [
        ('trigger = ["no_grad"]', "intended"),
        ('trigger = ["inference_mode"]', "unknown"),
        ('case = "a"', "intended"),
        ('case = "gen/a~*"', "intended"),
        ('case = "a"\nfixed_in = "2.9"', "unknown"),
    ],
)
def test_known_differences_label_it(vary, tmp_path, match, label):
    keys = 'name = "n"\nlabel = "intended"\nrunner = "export"\nreason = "r"\nevidence = "e"'
    entry = f'[[known]]\n{keys}\nfirst_seen = "2.6"\nsymptom = "requires_grad"\n{match}'
    (tmp_path / "known.toml").write_text(entry)
    run = vary(faulty(OFF + r"\.erf\(\)"), count=10)
    finding = labels.labelled(run.findings[0], known.load(tmp_path / "known.toml"), run)
    assert (finding.known.label, finding.fails_run) == (label, label == "unknown")


def test_the_case_that_is_handed_out_is_the_variation_with_its_neighbours(
    vary, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend("")
    (tmp_path / "beside_a_variation.py").write_text("")
    (path := tmp_path / "a.py").write_text(SOURCE)
    [finding] = vary(faulty(OFF + r"\.erf\(\)"), count=10).findings
    imports = "from __future__ import annotations\nimport beside_a_variation\n"
    witness = replace(finding.witness, path=str(path), source=imports + finding.witness.source)
    file, is_absent = prove.case_file(replace(finding, witness=witness), tmp_path / "out")
    assert is_absent
    file.parent.mkdir(parents=True)
    file.write_text(prove.case_text(witness))
    assert "fn" in runpy.run_path(str(file))


def test_what_eager_rejects_is_no_failure(engine, write_case):
    text = "def fn(x):\n    with torch.no_grad():\n        x.add_(1)\n    return x * 2\n"
    once = "CALLS = ['grad']\n", "warm = fn(torch.ones(1, requires_grad=True))\n"
    for more, status in zip(once, (Status.AGREE, Status.UNSUPPORTED), strict=True):
        found = variations.of(read_case(write_case("a.py", text + more), "a"), 99, 0)
        [case] = (v for v in found if v.id == "gen/a~no_grad-to-enable_grad(fn)")
        assert engine.evaluate(case, Target("eager", "cpu", "here")).status is status


def test_a_planted_fault_is_reduced_and_its_repro_is_proven(cli, tmp_path, repros_are_run):
    (tmp_path / "wrong_erf.py").write_text(
        "import torch\n"
        "def backend(graph, inputs):\n"
        "    wrong = 'erf' in graph.code and 'set_grad_enabled' in graph.code\n"
        "    return lambda *args: [out + wrong for out in graph(*args)]\n"
    )
    source = "import torch as t\nCALLS = ['grad']\nfn = lambda x: x.erf()\n"
    (tmp_path / "a.py").write_text(source + "def make_inputs():\n    return (t.ones(2),)\n")
    case = read_case(tmp_path / "a.py", "a")
    seed = next(s for s in range(99) if "~no_grad" in variations.of(case, 1, s)[0].id)
    asked = "--vary", 1, "--seed", seed, "--runner", "compile:wrong_erf:backend", "--jobs", 1
    done = cli(tmp_path, "run", "a.py", *asked)
    assert done.code == 1, done.output
    assert done.statuses()["a"] == "agree"
    [finding] = done.table("findings").itertuples()
    assert "a variation of `a`" in finding.title
    assert "no_grad" in (done.folder / "repros" / f"{finding.finding}.py").read_text()
    assert "did not show" not in done.output
