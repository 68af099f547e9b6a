"""Histories on real workers."""

from dataclasses import replace

import pytest
import torch

import gradharness
from gradharness.collect import histories
from gradharness.collect.cases import collect
from gradharness.core.case import FileCase
from gradharness.core.result import Status, Target

SIN = """\
import torch
def fn(x): return x.sin()
def history(fn):
    x = torch.ones(2, requires_grad=True)
"""


@pytest.fixture
def history(engine, tmp_path):
    def run(*lines, runner="aot_eager", start=SIN):
        (path := tmp_path / "case.py").write_text(start + "".join(f"    {n}\n" for n in lines))
        case = FileCase("case", path.read_text(), str(path))
        return engine.evaluate(case, Target(runner, "cpu", "here"))

    return run


def symptoms(outcome):
    return [str(mismatch.symptom) for mismatch in outcome.mismatches]


def test_each_call_is_recorded_and_no_backward_is_added(history):
    outcome = history("fn(x)", "with torch.no_grad(): fn(x)", "assert x.grad is None")
    assert outcome.status is Status.AGREE
    assert [(call.ambient, call.compiled) for call in outcome.calls] == [
        ("grad", True),
        ("no_grad", True),
    ]


def test_raising_on_one_side_is_the_only_difference(history):
    slope = "(slope,) = torch.autograd.grad(fn(x).sum(), x, create_graph=True)"
    outcome = history(slope, "slope.sum().backward()", "return x.grad")
    assert symptoms(outcome) == ["exception:backward_raises:RuntimeError"]


@pytest.mark.parametrize(
    ("lines", "status", "cause"),
    [
        (["return x"], Status.INVALID, "never calls its argument `fn`"),
        (["return fn(x), iter(())"], Status.INVALID, "cannot be compared"),
        (["y"], Status.INVALID, "history failed before it called fn: NameError"),
        (["fn(x).nothing"], Status.INCONCLUSIVE, "the history raises in eager"),
    ],
)
def test_a_bad_history_is_never_an_agreement(history, lines, status, cause):
    outcome = history(*lines)
    assert (outcome.status, cause in outcome.detail) == (status, True), outcome.detail


def test_a_file_with_make_inputs_keeps_its_own_name_history(evaluate):
    assert evaluate("history = []\ndef fn(x): return x * 2", "aot_eager").status is Status.AGREE


def test_a_setting_holds_for_its_case_and_a_wrong_one_is_named(evaluate):
    reads = "def fn(x): return x * 2 if torch._dynamo.config.verbose else x[9]"
    verbose = evaluate("TORCH_CONFIG = {'torch._dynamo.config.verbose': True}\n" + reads, "eager")
    assert verbose.status is Status.AGREE
    wrong = evaluate("TORCH_CONFIG = {'torch._dynamo.config.nothing': 1}\n" + reads, "eager")
    assert (wrong.status, "config.nothing" in wrong.detail) == (Status.INVALID, True)


def test_the_reference_of_a_scripted_part_is_eager(evaluate):
    outcome = evaluate(
        "@torch.jit.script\ndef part(x): return x * 2\ndef fn(x): return part(x)", "eager"
    )
    assert (outcome.status, outcome.uncompared) == (Status.AGREE, ())


def model():
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, activation="gelu")
    return torch.nn.Sequential(layer.linear1, torch.nn.GELU(), layer.linear2, layer.norm1)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("fault", "asked", "blamed"),
    [
        ("halves_a_second_backward", "later_retain_graph", "retain_graph"),
        ("detaches_gradients", "double_backward", "double_backward"),
        ("drops_tangents", "forward_ad", "forward_ad"),
        ("clears_gradients", "accumulation", "accumulation"),
    ],
)
@pytest.mark.slow
@pytest.mark.usefixtures("repros_are_run")
def test_a_planted_fault_shows_only_under_its_history(fault, asked, blamed, tmp_path):
    runner = f"compile:forgetful:{fault}"
    report = gradharness.check(
        model(),
        torch.randn(3, 8),
        runners=runner,
        histories=asked,
        name="net",
        out=tmp_path / "out",
    )
    assert list(report.results.status) == ["agree", "mismatch"]
    (finding,) = report.findings.itertuples()
    assert (f"net@{blamed}" in finding.title, finding.repro_confirmed) == (True, "yes")


@pytest.mark.slow
@pytest.mark.integration
def test_under_all_a_sound_compiler_agrees_and_what_does_not_fit_fails_nothing():
    report = gradharness.assert_agrees(model(), torch.randn(3, 8), runners="eager", histories="all")
    statuses = report.results.status.value_counts()
    assert statuses["agree"] > 25
    assert statuses["unsupported"] > 0


READS = """
    import types
    SCALE, options = 2.0, types.SimpleNamespace(power=2, negated=False)
    layer = torch.nn.Sequential(torch.nn.Linear(2, 2))
    def fn(x):
        y = layer(x).pow(options.power) * SCALE
        return -y if options.negated else y
"""


@pytest.mark.parametrize("kind", ["floats", "integers", "flags", "layers"])
def test_a_compiler_that_keeps_a_python_value_is_caught_as_that_changes(kind, engine, write_case):
    (plain,) = collect([write_case("reads.py", READS)], None).cases
    (case,) = histories.of(plain, [f"changing_{kind}"])
    statuses = {
        runner: engine.evaluate(case, Target(runner, "cpu", "here")).status
        for runner in ("aot_eager", "export")
    }
    assert statuses == {"aot_eager": Status.AGREE, "export": Status.UNSUPPORTED}
    unguarded = "TORCH_COMPILE = {'options': {'guard_filter_fn': lambda gs: [False] * len(gs)}}\n"
    stale = engine.evaluate(
        replace(case, source=unguarded + case.source), Target("aot_eager", "cpu", "here")
    )
    # Dynamo looks a layer's weights up anew in each call, even with no guard.
    assert stale.status is (Status.AGREE if kind == "layers" else Status.MISMATCH), stale.detail
