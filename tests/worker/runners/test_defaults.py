"""Runners have torch's own settings: graph caches, Inductor's random numbers, and its strides."""

import pytest

from gradharness.core.result import Draws, Target
from gradharness.grammar.naming import program_of
from gradharness.grammar.printer import to_case

DROPOUT = """
    CALLS = ["grad"]
    def fn(x): return torch.nn.functional.dropout(x, 0.5)
    def make_inputs(): return (torch.randn(64, requires_grad=True),)
"""
OWN_STREAM = "compile:planted:wrong_rate_with_own_stream"


def test_a_case_has_graph_caches_and_none_of_an_earlier_cases_graphs(evaluate):
    """With a key that takes all graphs for one, whatever is served from the cache is wrong."""
    case = """
        from torch._functorch._aot_autograd import autograd_cache
        autograd_cache.autograd_cache_key = lambda *args, **kwargs: ("aalways", [])
        CALLS = ["no_grad"]
        def fn(x):
            y = {}
            torch._dynamo.graph_break()
            return {}
    """
    bodies = [("x + x", "y"), ("x * x", "y"), ("x + x", "y * y")]
    statuses = [evaluate(case.format(*body), "inductor").status for body in bodies]
    assert statuses == ["agree", "agree", "mismatch"]


@pytest.mark.parametrize(
    ("noise", "how"),
    [
        # Eager's two numbers and Inductor's one seed leave the generator in the same state.
        ("torch.rand(2)", "eager was given Inductor's"),
        ("torch.empty_like(x).exponential_()", "fallback_random"),
        ("torch.empty(()).exponential_()", "fallback_random"),
    ],
)
def test_other_random_numbers_are_no_mismatch(evaluate, noise, how):
    outcome = evaluate(f"CALLS = ['no_grad']\ndef fn(x): return x * {noise}", "inductor")
    assert (outcome.status, outcome.uncompared) == ("agree", ())
    assert how in outcome.detail


def test_a_fault_is_still_seen_beside_one_random_number(evaluate):
    case = "def fn(x): return x * torch.empty(()).exponential_()"
    assert evaluate(case, "compile:planted:gradient").status == "mismatch"


LAZY = """
    CALLS, layer = ["grad"], torch.nn.LazyLinear(3)
    def fn(x): return layer({})
    def make_inputs(): return (torch.randn(2, 3, requires_grad=True),)
"""


def test_a_lazy_module_may_draw_its_weights_before_the_graph_draws(evaluate):
    outcome = evaluate(LAZY.format("torch.nn.functional.dropout(x)"), "aot_eager")
    assert (outcome.status, outcome.mismatches) == ("inconclusive", ())
    assert "the sides drew other weights" in outcome.detail


def test_a_fault_is_still_seen_beside_a_lazy_module_whose_weights_are_eagers(evaluate):
    assert evaluate(LAZY.format("x"), "compile:planted:gradient").status == "mismatch"


def test_a_fault_that_needs_inductors_own_random_numbers_is_seen(evaluate):
    outcome = evaluate(DROPOUT, OWN_STREAM)
    assert {found.aspect for found in outcome.mismatches} == {"value", "gradient"}
    assert outcome.replay.draws is Draws.INDUCTORS


@pytest.mark.slow
def test_the_repro_of_that_fault_ends_with_it(cli, tmp_path, write_case, run_repro):
    run = cli(tmp_path, "run", write_case("case.py", DROPOUT), "--runner", OWN_STREAM)
    script = run.folder / run.table("findings")["repro"].item()
    assert [run_repro(script, plugins=True, PLANTED=on) for on in ("1", "")] == [1, 0]


def test_other_strides_are_a_mismatch_of_a_generated_program(engine):
    target = Target("compile:planted:layout", "cpu", "here")
    outcome = engine.evaluate(to_case(program_of("mul@grad")), target)
    assert [str(found.symptom) for found in outcome.mismatches] == ["layout:strides"]


def test_in_a_users_code_they_are_a_note(cli, tmp_path, write_case):
    case = write_case("case.py", "CALLS = ['grad']\ndef fn(x): return x * 2, x[:1] * 2")
    run = cli(tmp_path, "run", case, "--runner", "compile:planted:layout")
    assert (run.code, run.statuses()) == (0, {"case": "agree"})
    assert run.table("mismatches")[["aspect", "where"]].to_numpy().tolist() == [
        ["layout", "output[0]"]
    ]
    assert "eager strides [2, 1], compiled strides [1, 2]" in run.output


@pytest.mark.parametrize(("has", "status"), [("DEFAULT", "unsupported"), ("AVX2", "error")])
def test_a_kernel_that_needs_avx_is_declined_only_on_a_cpu_without_it(evaluate, has, status):
    case = f"""
        torch.backends.cpu.get_cpu_capability = lambda: {has!r}
        def backend(graph, inputs):
            raise RuntimeError("torch.compile on current platform is not supported for CPU.")
        CALLS, TORCH_COMPILE = ["grad"], {{"backend": backend}}
        def fn(x): return x * 2
    """
    assert evaluate(case, "as_compiled").status == status
