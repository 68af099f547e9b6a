"""Test the tester: each aspect catches a backend that gets exactly that wrong."""

import pytest

from gradharness.core.result import Status

PROGRAMS = {
    "requires_grad": "def fn(x):\n  with torch.no_grad(): return x * 2",
    "is_inference": "def fn(x):\n  with torch.inference_mode(): return x * 2",
    "observed_flag": "def fn(x): return x * 2, torch.full((), float(torch.is_grad_enabled()))",
    "mode_after": "def fn(x): return x * 2",
    "value": "def fn(x): return {'nested': [(x * 2,)]}",
    "gradient": "def fn(x): return x * 2",
    "mutation": "steps = torch.zeros(1)\ndef fn(x):\n  steps.add_(1)\n  return x * 2",
    "exception": "def fn(x): return x.t()",
    "process_state": "def fn(x): return x.t()",
    "crash": "def fn(x): return x.t()",
}
WHERE = {
    **dict.fromkeys(("requires_grad", "is_inference"), "output"),
    "observed_flag": "output[1]",
    "mode_after": "grad mode",
    "value": "output['nested'][0][0]",
    "gradient": "x",
    "mutation": "steps",
    "exception": "call",
    "process_state": "torch.get_default_dtype()",
    "crash": "process",
}


@pytest.mark.parametrize("aspect", PROGRAMS)
def test_a_planted_fault_is_caught(evaluate, aspect):
    case = f"CALLS = ['grad']\n{PROGRAMS[aspect]}"
    assert evaluate(case, "dynamo").status is Status.AGREE
    outcome = evaluate(case, f"compile:planted:{aspect}")
    assert outcome.status == {"exception": "error", "crash": "crash"}.get(aspect, "mismatch")
    assert outcome.mismatches[0].aspect == aspect
    assert outcome.mismatches[0].where == WHERE[aspect]


@pytest.mark.parametrize("backend", ["process_state", "function_mode"])
def test_a_leak_is_not_taken_for_a_lost_gradient(evaluate, backend):
    outcome = evaluate("def fn(x): return x.t() * 2", f"compile:planted:{backend}")
    assert {mismatch.aspect for mismatch in outcome.mismatches} == {"process_state"}


def test_a_plugin_runner_reports_a_malformed_graph(evaluate):
    outcome = evaluate("def fn(x): return x * 2", "malformed_graph")
    assert [mismatch.aspect for mismatch in outcome.mismatches] == ["graph"]


@pytest.mark.parametrize("body", ["x.softmax(-1)", "x * 2, x * -2"])
def test_a_wrong_gradient_does_not_cancel(evaluate, body):
    outcome = evaluate(f"def fn(x): return {body}", "compile:planted:gradient")
    assert {mismatch.aspect for mismatch in outcome.mismatches} == {"gradient"}


def test_a_gradient_sent_to_the_wrong_elements_is_caught(evaluate):
    outcome = evaluate("def fn(x): return x * 2", "compile:planted:flipped_gradient")
    assert {mismatch.aspect for mismatch in outcome.mismatches} == {"gradient"}


def test_a_teacher_reached_through_a_closure_is_watched(evaluate):
    case = """
        def make():
            teacher, student = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
            def step(x):
                with torch.no_grad():
                    target = teacher(x.detach())
                return (student(x) - target).square().sum()
            return step
        fn, CALLS = make(), ["grad"]
    """
    outcome = evaluate(case, "compile:planted:requires_grad")
    assert {(m.kind, m.where, m.expected) for m in outcome.mismatches} == {
        ("unexpected", "teacher.weight", "no gradient"),
        ("unexpected", "teacher.bias", "no gradient"),
    }


def test_a_model_in_an_imported_module_is_watched_and_not_shared(evaluate, write_case):
    write_case("models.py", "steps = torch.zeros(1)\ndef tick(): steps.add_(1)")
    case = "import models\ndef fn(x):\n  models.tick()\n  return x * models.steps.clone()"
    assert evaluate(case, "dynamo").status is Status.AGREE
    assert "steps" in {m.where for m in evaluate(case, "compile:planted:mutation").mismatches}


def test_the_leaf_behind_a_non_leaf_input_is_watched(evaluate):
    case = """
        def fn(x): return x * 2
        def make_inputs(): return {"x": torch.ones(2, requires_grad=True) * 3}
    """
    outcome = evaluate(case, "compile:planted:gradient")
    assert {mismatch.where for mismatch in outcome.mismatches} == {"x.leaf[0]"}


def test_an_object_among_the_outputs_is_walked(evaluate):
    case = """
        class Cache:
            def __init__(self, keys): self.keys = [keys]
        def fn(x): return Cache(x * 2)
    """
    outcome = evaluate(case, "compile:planted:value")
    assert {mismatch.where for mismatch in outcome.mismatches} == {"output.keys[0]"}


@pytest.mark.parametrize(
    ("option", "left"),
    [
        ("", {"output[0]", "output[1][0]"}),
        ("IGNORE = ['output[1]']", {"output[0]"}),
        ("IGNORE = ['output[0]', 'output[1]*']", set()),
        ("ATOL = 0.1", set()),
        ("RTOL = 1e-4", {"output[0]", "output[1][0]"}),
    ],
)
def test_a_case_can_loosen_its_own_comparison(evaluate, option, left):
    case = f"{option}\ndef fn(x): return x * 2, [x * 3], x.shape[0] / 2"
    outcome = evaluate(case, "compile:planted:value")
    assert {mismatch.where for mismatch in outcome.mismatches} == left
    assert outcome.status == ("mismatch" if left else "agree")


@pytest.mark.parametrize("option", ["IGNORE = ['out*']", "ATOL = 100"])
def test_a_comparison_that_is_loosened_until_it_is_blind_is_inconclusive(evaluate, option):
    outcome = evaluate(f"{option}\ndef fn(x): return x * 2", "compile:planted:value")
    assert outcome.status is Status.INCONCLUSIVE


def test_backward_can_be_left_to_the_function(evaluate):
    case = "BACKWARD = False\ndef fn(x): return x * 2"
    assert evaluate(case, "compile:planted:gradient").status is Status.AGREE


def test_a_wrong_gradient_below_the_absolute_tolerance_is_caught(evaluate):
    case = """
        def fn(x): return x.sin().mean()
        def make_inputs(): return (torch.randn(600, 600, requires_grad=True),)
    """
    outcome = evaluate(case, "compile:planted:gradient")
    assert {mismatch.aspect for mismatch in outcome.mismatches} == {"gradient"}


def test_the_float64_run_keeps_aliases_and_so_does_not_excuse_their_loss(evaluate):
    case = """
        def fn(whole, part):
            whole.mul_(3)
            return part + 1
        def make_inputs(): return (x := torch.rand(4) + 1), x[1:3]
    """
    outcome = evaluate(case, "compile:planted:loses_aliasing")
    assert "output" in {mismatch.where for mismatch in outcome.mismatches}
