"""One contract for every real runner, and the cases that fool a plain comparison."""

import pytest

from gradharness.core import runner_names
from gradharness.core.case import DEFAULT_CALLS
from gradharness.core.result import Status

EXPORTS = ("export", "export_strict", "reexport")
EVERY_RUNNER = ["eager", *runner_names.defaults(), "compile:aot_eager_decomp_partition"]
EVERY_RUNNER += [
    "aot_eager+compiled_autograd",
    pytest.param("aot_inductor", marks=pytest.mark.slow),
]

BATCH_NORM = """
    fn = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    CALLS = ["grad", "no_grad", "grad"]
    def make_inputs(): return (torch.randn(5, 2),)
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("runner", EVERY_RUNNER)
def test_a_runner_agrees_on_a_plain_case_and_proves_that_it_compiled(evaluate, runner, device):
    outcome = evaluate("def fn(x):\n    return x * 2", runner, device)
    assert outcome.status is Status.AGREE, outcome.detail
    made = DEFAULT_CALLS[1:3] if runner == "aot_inductor" else DEFAULT_CALLS
    assert [(call.ambient, call.compiled) for call in outcome.calls] == [(m, True) for m in made]


@pytest.mark.parametrize("runner", ["dynamo", "aot_eager", "thunderfx"])
def test_a_function_with_nothing_to_compile_does_not_agree(evaluate, runner):
    assert evaluate("def fn(x): return 3", runner).status is Status.NOT_COMPILED


@pytest.mark.slow
def test_a_package_is_held_to_values_and_state_with_grad_off(evaluate):
    """With a fault planted in how Inductor lowers a sine, which reaches one buffer and output."""
    case = """
        from torch._inductor.lowering import lowerings
        lowerings[torch.ops.aten.sin.default] = lowerings[torch.ops.aten.cos.default]
        CALLS = ["grad", "no_grad", "inference", "no_grad", "no_grad"]
        right, wrong, layer = torch.zeros(4), torch.zeros(4), torch.nn.Linear(4, 4)
        def fn(x):
            wrong.add_(x.sin())
            return layer(x) + right.add_(x), x.sin()
        def make_inputs(call):
            layer.weight.data.add_(1)
            layer.bias.data.add_(call == 4)
            return (torch.randn(1 if call == 3 else 4),)
    """
    outcome = evaluate(case, "aot_inductor")
    assert {(m.call, m.aspect, m.where) for m in outcome.mismatches} == {
        (call, *place)
        for call in (1, 2)
        for place in [("value", "output[1]"), ("mutation", "wrong")]
    }
    assert [(call.call, call.raised) for call in outcome.calls] == [(1, 0), (2, 0), (3, 1), (4, 1)]


@pytest.mark.slow
def test_a_package_declines_a_case_that_only_trains(evaluate):
    outcome = evaluate("CALLS = ['grad']\ndef fn(x): return x * 2", "aot_inductor")
    assert (outcome.status, outcome.calls) == (Status.UNSUPPORTED, ())


def test_calls_past_the_recompile_limit_are_not_counted_as_compiled(evaluate):
    case = """
        CALLS = ["grad"] * 10
        def fn(x, name): return x * len(name)
        def make_inputs(index): return torch.ones(2), "n" * (index + 1)
    """
    assert [call.compiled for call in evaluate(case, "dynamo").calls] == [True] * 8 + [False] * 2


@pytest.mark.parametrize(
    ("runner", "cause"),
    [
        ("never_compiles", "not_compiled"),
        ("compile:planted:never_works", "no licence"),
        ("compile:nonesuch", "no backend 'nonesuch'"),
        ("compile:nonesuch:backend", "No module named 'nonesuch'"),
    ],
)
def test_a_runner_that_fails_its_self_test_is_unavailable(evaluate, runner, cause):
    outcome = evaluate("def fn(x): return x * 2", runner)
    assert outcome.status is Status.UNAVAILABLE
    assert cause in outcome.detail


@pytest.mark.parametrize(
    ("runner", "line"),
    [
        ("script", "with torch.enable_grad(): x = x * 2"),
        ("script", "with torch.inference_mode(): x = x * 2"),
        ("script", "with torch.set_grad_enabled(False): x = x * 2"),
        ("script", "x = (lambda: x * 2)()"),
        ("export_strict", "torch._dynamo.graph_break()"),
        ("export", "x = x * 2 if x.sum() > 0 else x"),
    ],
)
def test_a_refusal_is_unsupported(evaluate, runner, line):
    outcome = evaluate(f"def fn(x):\n    {line}\n    return x * 2", runner)
    assert (outcome.status, outcome.mismatches) == (Status.UNSUPPORTED, ())


@pytest.mark.parametrize("runner", ["eager", "dynamo", "aot_eager", *EXPORTS])
def test_state_persists_alike_on_both_sides(evaluate, runner):
    outcome = evaluate(BATCH_NORM, runner)
    assert outcome.status is Status.AGREE, outcome.detail


@pytest.mark.parametrize("runner", EXPORTS)
def test_export_registers_loose_state_and_tracing_leaves_it_alone(evaluate, runner):
    case = """
        CALLS = ["grad", "grad"]
        model, scale = torch.nn.Linear(2, 2), torch.nn.Parameter(torch.ones(2))
        steps = torch.zeros(1)
        def fn(x, *, power):
            steps.add_(1)
            return model(x) ** power * scale + steps
        def make_inputs(): return {"x": torch.randn(3, 2), "power": 2}
    """
    outcome = evaluate(case, runner)
    assert outcome.status is Status.AGREE, outcome.detail


def test_a_scripted_module_follows_its_original(evaluate):
    case = """
        CALLS = ["grad", "grad"]
        class Average(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("mean", torch.zeros(2))
            def forward(self, x):
                if self.training:
                    self.mean = self.mean + x.detach()
                return x - self.mean
        fn = Average()
        def make_inputs(index):
            fn.train(index == 0)
            return (torch.ones(2),)
    """
    outcome = evaluate(case, "script")
    assert outcome.status is Status.AGREE, outcome.detail


@pytest.mark.parametrize("runner", ["aot_eager", "inductor", "export", "thunder", "thunderfx"])
def test_dropout_is_compared_and_raises_no_false_alarm(evaluate, runner):
    case = """
        CALLS = ["grad"]
        def fn(x): return torch.nn.functional.dropout(x, 0.5)
        def make_inputs(): return (torch.randn(64, requires_grad=True),)
    """
    outcome = evaluate(case, runner)
    assert outcome.status is Status.AGREE, outcome.detail
    assert not outcome.uncompared
    assert ("pinned" in outcome.detail) == runner.startswith("thunder")
    assert ("eager was given Inductor's" in outcome.detail) == (runner == "inductor")


def test_a_more_precise_result_is_not_a_mismatch(evaluate):
    """Inductor keeps the intermediates in float32, where eager rounds each to bfloat16."""
    case = """
        CALLS = ["no_grad"]
        def fn(x): return (x + 100) - 100
        def make_inputs(): return (torch.rand(64, dtype=torch.bfloat16),)
    """
    assert evaluate(case, "inductor").status is Status.AGREE


def test_unusual_outputs_are_compared_or_named(evaluate):
    case = """
        import numpy
        def fn(x):
            loop = [x * float("nan"), x / 0]
            loop.append(loop)
            return (loop, x.to_sparse(), torch.complex(x, x).conj(), x > 0, None, [], 0.5, {1, 2},
                    numpy.ones(2), torch.empty(0), torch.nested.as_nested_tensor([x]), object())
    """
    outcome = evaluate(case, "eager")
    assert (outcome.status, outcome.eager_error) == (Status.AGREE, "")
    assert outcome.detail.count("not compared") == 1
    assert "output[11] was not compared" in outcome.detail


def test_eager_that_disagrees_with_itself_is_flaky(evaluate):
    outcome = evaluate("import os\npid = os.getpid()\ndef fn(x): return x * pid", "dynamo")
    assert (outcome.status, outcome.mismatches) == (Status.FLAKY, ())
    assert "eager disagrees with itself" in outcome.detail


def test_each_call_follows_the_protocol(evaluate):
    case = """
        CALLS = ["no_grad", "inference", "grad", "grad"]
        weight = torch.ones(2, requires_grad=True)
        def make_inputs(index):
            assert torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
            assert weight.grad is None
            return (CALLS[index],)
        def fn(mode):
            assert torch.is_grad_enabled() == (mode == "grad")
            assert torch.is_inference_mode_enabled() == (mode == "inference")
            output = weight * 2
            torch.set_grad_enabled(False)
            return output
    """
    outcome = evaluate(case, "eager")
    assert (outcome.status, outcome.eager_error) == (Status.AGREE, "")


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("def fn(x):\n    return x +", 3, "SyntaxError"),
        ("def other(x): pass", 1, "fn is not defined"),
        ("import nonesuch", 2, "No module named 'nonesuch'"),
        ("fn = 3", 2, "must be callable"),
        ("fn = torch.nn.ReLU", 2, "fn = ReLU()"),
        ("fn = abs\nCALLS = ['grad', 'eval']", 3, "'eval'"),
        ("fn = abs\nCALLS = 'grad'", 3, "non-empty list"),
        ("fn = abs\nCALLS = []", 3, "non-empty list"),
        ("fn = abs\nCALLS = ['grad'] * 101", 3, "the limit is 100"),
        ("fn = abs\nRTOL = 'loose'", 3, "finite number"),
        ("fn = abs\nIGNORE = [1]", 3, "list of patterns"),
        ("fn = abs\nBACKWARD = 'no'", 3, "True or False"),
        ("fn = abs\ndef make_inputs(): return torch.ones(2)", 3, "return (x,)"),
        ("fn = abs\ndef make_inputs():\n    return 1 / 0", 4, "ZeroDivisionError"),
        ("def fn(x, y): pass\ndef make_inputs(): return (1,)", 3, "fn(x, y) cannot take"),
        ("raise SystemExit(0)", 2, "SystemExit"),
    ],
)
def test_a_broken_case_is_invalid_with_file_line_and_cause(evaluate, text, line, cause):
    outcome = evaluate(text, "dynamo")
    assert outcome.status is Status.INVALID
    assert f"case.py:{line}: " in outcome.detail
    assert cause in outcome.detail
