"""The tracer, the variants, and Triton's interpreter."""

import pytest

from gradharness.core import runner_names
from gradharness.core.errors import InputError
from gradharness.core.result import Status, Target
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import Program, Step

TEACHER = """
    CALLS = ["no_grad", "grad"]
    teacher, student = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    def fn(x):
        with torch.no_grad():
            target = teacher(x)
        return student(x) - target
    def make_inputs(): return (torch.ones(2),)
"""

FORGETFUL_KEY = """
from torch._functorch._aot_autograd import autograd_cache
autograd_cache.autograd_cache_key = lambda *args, **kwargs: ("aalways", [])
"""


def test_a_name_has_one_spelling_and_a_ladder():
    name = runner_names.canonical("Inductor+FREEZING+dynamic")
    assert name == "inductor+dynamic+freezing"
    assert runner_names.bases(name) == (
        *("dynamo", "dynamo+dynamic", "aot_eager", "aot_eager+dynamic", "inductor"),
    )


@pytest.mark.parametrize("name", ["dynamo+freezing", "export+", "script+once"])
def test_a_variant_that_a_runner_lacks_is_refused(name):
    with pytest.raises(InputError, match=r"has no variant '\+\w*'; it has"):
        runner_names.canonical(name)


@pytest.mark.parametrize("runner", ["export+once", "export+decomposed+saved", "trace"])
@pytest.mark.usefixtures("repros_are_run")
@pytest.mark.slow
def test_a_teacher_gets_gradients(cli, tmp_path, write_case, runner):
    write_case("distill.py", TEACHER)
    run = cli(tmp_path, "run", "cases", "--runner", runner)
    (finding,) = run.table("findings").itertuples()
    assert finding.runner == runner
    assert "sends a gradient to `teacher.weight`" in finding.title
    assert finding.repro_confirmed == "yes"


@pytest.mark.parametrize("runner", ["export", "export+saved"])
def test_the_same_teacher_is_safe_when_exported_in_its_mode(evaluate, runner):
    outcome = evaluate(TEACHER, runner)
    assert outcome.status is Status.AGREE, outcome.detail


def test_fullgraph_declines_a_graph_break(evaluate):
    case = "def fn(x):\n    torch._dynamo.graph_break()\n    return x * 2"
    assert evaluate(case, "dynamo+fullgraph").status is Status.UNSUPPORTED


def test_dynamic_traces_with_symbolic_shapes(evaluate):
    case = """
        CALLS = ["grad"]
        def fn(x): return x * 2, torch.fx.experimental.symbolic_shapes.has_static_value(len(x))
        import torch.fx.experimental.symbolic_shapes
    """
    assert evaluate(case, "dynamo").status is Status.AGREE
    assert [m.actual for m in evaluate(case, "dynamo+dynamic").mismatches] == ["False"]


def test_tracing_leaves_inputs_and_state_as_they_were(evaluate):
    case = """
        CALLS = ["grad", "grad"]
        norm = torch.nn.BatchNorm1d(2)
        def fn(x, *, power):
            x.add_(1)
            return {"normed": norm(x) ** power, "power": power}
        def make_inputs(): return {"x": torch.randn(4, 2), "power": 2}
    """
    outcome = evaluate(case, "trace")
    assert outcome.status is Status.AGREE, outcome.detail


@pytest.mark.parametrize("runner", ["trace", "export"])
def test_a_tracer_is_not_held_to_a_later_eval(evaluate, runner):
    case = """
        CALLS = ["grad", "grad"]
        fn = torch.nn.BatchNorm1d(2)
        def make_inputs(call):
            fn.train(call == 0)
            return (torch.randn(4, 2),)
    """
    assert evaluate(case, runner).status is Status.UNSUPPORTED


@pytest.mark.parametrize(
    ("op", "runner", "status"),
    [
        ("triton_op", "dynamo", Status.AGREE),
        ("triton_op", "trace", Status.AGREE),
        ("triton_function", "eager", Status.AGREE),
        ("triton_op", "aot_eager", Status.UNSUPPORTED),
    ],
)
def test_a_triton_kernel_runs_through_the_interpreter(engine, op, runner, status):
    pytest.importorskip("triton")
    case = to_case(Program((Step(op),), calls=("grad",)))
    outcome = engine.evaluate(case, Target(runner, "cpu", "here"))
    assert (outcome.status, outcome.eager_error) == (status, ""), outcome.detail


@pytest.mark.parametrize("op", ["triton_op", "triton_function"])
@pytest.mark.gpu
def test_a_triton_kernel_compiles_on_a_gpu(engine, op):
    outcome = engine.evaluate(to_case(Program((Step(op),))), Target("inductor", "cuda", "here"))
    assert (outcome.status, outcome.eager_error) == (Status.AGREE, ""), outcome.detail


@pytest.mark.parametrize(("key", "status"), [("", "agree"), (FORGETFUL_KEY, "mismatch")])
def test_a_cache_key_that_leaves_the_mode_out_is_caught(evaluate, key, status):
    case = f"{key}\nCALLS = ['grad']\ndef fn(x): return x + x"
    outcome = evaluate(case, "inductor+cached")
    assert outcome.status == status, outcome.detail


@pytest.mark.usefixtures("repros_are_run")
@pytest.mark.slow
def test_a_fault_in_a_compiled_backward_is_that_variants(cli, tmp_path, write_case):
    write_case("case.py", "CALLS = ['grad']\ndef fn(x): return x.sin()")
    runner = "compile:planted:backward_only+compiled_autograd"
    run = cli(tmp_path, "run", "cases", "--runner", runner)
    columns = ["runner", "symptom", "repro_confirmed"]
    assert run.table("findings")[columns].values.tolist() == [[runner, "gradient:wrong", "yes"]]


def test_a_backward_that_was_not_compiled_does_not_agree(evaluate):
    case = """
        import contextlib
        from torch._dynamo import compiled_autograd
        compiled_autograd._enable = lambda compiler: contextlib.nullcontext()
        def fn(x): return x * 2
    """
    assert evaluate(case, "aot_eager+compiled_autograd").status is Status.NOT_COMPILED
