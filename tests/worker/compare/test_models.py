"""Real models, each of which fools a plain comparison or holds a real difference."""

import importlib.util
from pathlib import Path

import pytest

from gradharness.collect.case_source import with_calls
from gradharness.collect.cases import collect
from gradharness.core.result import Target

MODELS = {c.id.rpartition("/")[2]: c for c in collect([], "models").cases}

# In eager the bias's gradient is exactly 0, so the float64 run finds no rounding to allow for.
STEP = """
    CALLS, BACKWARD = ["grad", "grad"], False
    bias = torch.nn.Parameter(torch.tensor(0.3))
    optimizer = torch.optim.{optimizer}([bias], lr=0.01)

    @torch.compiler.disable
    def update(y, weights):
        (y * weights).sum().backward()
        optimizer.step()

    def fn(x, weights):
        update(x + bias, weights)

    def make_inputs():
        return torch.zeros(2), torch.tensor([0.75, {second}])
"""


@pytest.mark.parametrize(
    ("name", "runner", "calls", "status"),
    [
        ("llama", "aot_eager", ["grad"], "agree"),
        ("llama", "export", ["grad"], "unsupported"),
        ("batch_norm", "export", None, "agree"),
        ("teacher_student", "export", None, "agree"),
        ("spectral_norm", "aot_eager", None, "agree"),
        ("dropout", "inductor", ["grad"], "agree"),
        ("dropout", "thunder", ["grad"], "agree"),
        ("bfloat16_mlp", "thunder", ["grad"], "agree"),
        ("adam_step", "aot_eager", None, "agree"),
        ("gradient_penalty", "aot_eager", ["grad"], "error"),
        ("encoder_padding_mask", "dynamo", ["grad"], "agree"),
        ("encoder_padding_mask", "dynamo", ["no_grad"], "mismatch"),
    ],
)
def test_a_real_model_gives_what_the_docs_say(engine, name, runner, calls, status):
    case = with_calls(MODELS[name], calls) if calls else MODELS[name]
    outcome = engine.evaluate(case, Target(runner, "cpu", "here"))
    assert outcome.status == status, outcome.detail


def test_a_built_in_case_that_is_named_by_its_path_may_lack_its_extra(engine):
    (case,) = collect([Path(MODELS["resnet"].path)], None).cases
    status = "agree" if importlib.util.find_spec("timm") else "unavailable"
    assert engine.evaluate(case, Target("eager", "cpu", "here")).status == status


def test_noise_that_adam_magnifies_is_no_alarm(evaluate):
    outcome = evaluate(
        STEP.format(optimizer="Adam", second=-0.75), "compile:planted:noisy_gradient"
    )
    assert outcome.status == "agree", outcome.detail
    assert "by no more than eager's own rounding" in outcome.detail


def test_a_wrong_update_still_is_one(evaluate):
    case = STEP.format(optimizer="SGD", second=0.3)
    outcome = evaluate(case, "compile:planted:gradient")
    assert ("mutation", "bias") in {(m.aspect, m.where) for m in outcome.mismatches}


def test_one_wrong_element_of_a_large_tensor_is_found(evaluate):
    case = """
        CALLS = ["grad", "grad"]
        table = torch.nn.Parameter(torch.randn(400, 300))

        def fn(x):
            table.data[123, 45] += torch.compiler.is_compiling()
            return table * x[0, 0]
    """
    found = evaluate(case, "dynamo").mismatches
    assert [m.actual.partition("] ")[2] for m in found if m.where == "table"][:2] == [
        "from element 36945 of 120000"
    ] * 2


def test_an_installed_package_that_draws_as_it_loads_is_not_imported_ahead(
    cli, tmp_path, write_case
):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "zoo.py").write_text("import torch\nfirst = torch.rand(1)")
    write_case(
        "case.py",
        "from zoo import first\nassert torch.rand(1) != first\ndef fn(x): return x * first",
    )
    run = cli(tmp_path, "run", "cases", "--runner=eager", PYTHONPATH=str(tmp_path / "site"))
    assert run.statuses() == {"case": "agree"}


@pytest.mark.gpu
@pytest.mark.parametrize(("error", "status"), [(1, "agree"), (1.001, "mismatch")])
def test_an_optimizer_that_dynamo_makes_capturable_is_still_judged(evaluate, error, status):
    case = f"""
        CALLS, BACKWARD = ["grad"], False
        weight = torch.zeros(2, 2, requires_grad=True)
        optimizer = torch.optim.Adam([weight])

        def fn(x):
            weight.grad = x.detach()
            optimizer.step()
            weight.detach().mul_({error} if torch.compiler.is_compiling() else 1)
    """
    outcome = evaluate(case, "aot_eager", "cuda")
    assert outcome.status == status, outcome.detail


@pytest.mark.gpu
def test_a_sticky_cuda_error_costs_only_its_own_case(evaluate):
    bad = "def fn(x): return x[torch.tensor([9], device=x.device)]"
    assert {call.eager_raised for call in evaluate(bad, "aot_eager", "cuda").calls} == {True}
    assert evaluate("def fn(x): return x * 2", "aot_eager", "cuda").status == "agree"


@pytest.mark.parametrize(
    ("device", "status"),
    [("cpu", "unavailable"), pytest.param("cuda", "agree", marks=pytest.mark.gpu)],
)
def test_cuda_graphs_run_only_on_cuda(evaluate, device, status):
    assert evaluate("def fn(x): return x * 2", "inductor+cudagraphs", device).status == status
