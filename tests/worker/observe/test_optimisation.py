"""Faults that leave the results right: skipped freezing, recompiles and fallbacks."""

import pytest

from gradharness.core.result import Status

MODEL = """
    CALLS = [{mode!r}]
    model = torch.nn.Linear(2, 2).eval()
    def fn(x):
        with {context}:
            return model(x)
"""


@pytest.mark.usefixtures("repros_are_run")
@pytest.mark.slow
def test_an_inner_no_grad_is_not_frozen(cli, tmp_path, write_case):
    write_case("inner.py", MODEL.format(mode="grad", context="torch.no_grad()"))
    write_case("outer.py", MODEL.format(mode="no_grad", context="torch.no_grad()"))
    write_case("training.py", MODEL.format(mode="grad", context="torch.enable_grad()"))
    run = cli(tmp_path, "run", "cases", "--runner", "Inductor+Freezing")
    assert run.statuses() == {"inner": "mismatch", "outer": "agree", "training": "agree"}
    (finding,) = run.table("findings").itertuples()
    assert (finding.runner, finding.aspect) == ("inductor+freezing", "optimisation")
    assert (finding.severity, finding.grad_related) == ("low", True)
    assert finding.repro_confirmed == "yes"


@pytest.mark.parametrize(
    ("backend", "expected"),
    [
        ("forgets", ("no_grad", "optimisation:recompile")),
        ("backward_falls_back", ("grad", "optimisation:fallback")),
    ],
)
@pytest.mark.usefixtures("repros_are_run")
@pytest.mark.slow
def test_a_planted_cache_miss_is_caught(cli, tmp_path, write_case, backend, expected):
    write_case("case.py", "CALLS = ['grad', 'no_grad']\ndef fn(x): return x.t() * 2")
    run = cli(tmp_path, "run", "cases", "--runner", f"compile:wasteful:{backend}")
    found = run.table("mismatches")[["ambient", "symptom"]]
    assert list(found.itertuples(index=False)) == [expected]
    assert run.table("findings")["repro_confirmed"].item() == "yes"


@pytest.mark.parametrize("runner", ["script", "trace", "dynamo", "thunder"])
def test_a_change_of_mode_or_shape_is_no_cache_miss(evaluate, runner):
    case = """
        CALLS = ["no_grad"] * 4 + ["inference", "no_grad"]
        def fn(x): return x.sin().tanh() * 2
        def make_inputs(call): return (torch.ones(2 if call < 4 else 3, dtype=torch.float64),)
    """
    outcome = evaluate(case, runner)
    assert outcome.status is Status.AGREE, outcome.detail


def test_torchscript_runs_with_its_cpu_fuser_on(evaluate):
    case = """
        CALLS = ["no_grad"] * 4
        def fn(x): return x.sin().tanh() * 2
        def make_inputs(call):
            if "TensorExprGroup" in str(torch.jit.last_executed_optimized_graph()):
                raise RuntimeError("fused")
            return (torch.ones(2),)
    """
    assert evaluate(case, "script").detail.endswith("RuntimeError: fused")


def test_a_function_that_counts_its_calls_is_not_a_repeated_call(evaluate):
    case = """
        class Model(torch.nn.Module):
            steps = 0
            def forward(self, x):
                self.steps += 1
                return x * self.steps
        fn = Model()
    """
    assert evaluate(case, "dynamo").status is Status.AGREE


def test_inputs_that_run_out_are_not_asked_for_in_vain(evaluate):
    case = """
        CALLS = ["grad", "grad"]
        batches = iter([torch.ones(2), torch.ones(2)])
        def fn(x): return x * 2
        def make_inputs(): return (next(batches),)
    """
    assert evaluate(case, "dynamo").status is Status.AGREE
