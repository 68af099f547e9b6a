"""What a compiler says besides its results, as a real worker hears it."""

import pytest
import torch

from gradharness.core.case import FileCase, GeneratedCase
from gradharness.core.result import Status, Target
from gradharness.core.task import Compare
from gradharness.worker.setup import remarks

TARGET = Target("compile:talkative:backend", "cpu", "here")
CSE = "torch._functorch.config.cse"


@pytest.fixture
def case(source):
    def make(expression, is_file=False):
        text = source(f"CALLS = ['grad']\ndef fn(x): return {expression}")
        return FileCase("case", text) if is_file else GeneratedCase("case", text, "")

    return make


@pytest.mark.parametrize(
    ("expression", "heard"),
    [
        ("x.abs().sin()", ["UserWarning: sines are rounded"]),
        ("x.abs().cos()", ["torch._dynamo.talkative: cosines are rounded"]),
        ("x.abs().tan().exp()", []),
        # Eager warns of the implicit dimension too.
        ("torch.nn.functional.softmax(x.abs())", []),
    ],
)
def test_only_what_the_compiler_adds_is_a_warning(engine, case, expression, heard):
    outcome = engine.evaluate_fresh(case(expression), TARGET)
    assert (outcome.status, list(outcome.remarks.warnings)) == (Status.MISMATCH, heard)


def test_a_warning_that_a_reused_worker_has_spent_is_still_heard(engine, case):
    engine.evaluate(case("x.neg()"), TARGET)
    outcome = engine.evaluate_fresh(case("x.abs().neg()"), TARGET)
    assert outcome.remarks.warnings == ("UserWarning: said only once",)


def test_an_error_of_a_file_has_its_frame_and_graph(engine, case):
    outcome = engine.evaluate(case("x.log()", is_file=True), TARGET)
    (error,), (graph,) = outcome.remarks.errors, outcome.remarks.graphs
    assert error.message == outcome.mismatches[0].actual
    assert error.frame.startswith("talkative.py:")
    assert error.frame.endswith(" in _fail")
    assert error.traceback.endswith("KeyError: 'lost'")
    assert ".log()" in graph


def test_a_setting_is_off_only_for_the_case_that_asks(engine, case):
    assert CSE in engine.pool.readiness(TARGET).settings
    wrong = case("x.abs()")
    assert engine.run(Compare(wrong, (CSE,)), TARGET).status is Status.AGREE
    assert engine.evaluate(wrong, TARGET).status is Status.MISMATCH


def test_only_the_breaks_that_the_program_did_not_ask_for_are_counted(engine, case):
    asked = case("(torch._dynamo.graph_break(), x.abs())[1]")
    forced = case("(print(end=''), x.abs())[1]")
    breaks = [engine.evaluate_fresh(c, TARGET).remarks.graph_breaks for c in (asked, forced)]
    assert breaks[0] == 0 < breaks[1]


def test_an_error_has_the_same_origin_whatever_the_program(engine, case):
    target = TARGET._replace(runner="compile:planted:exception")
    found = [engine.evaluate(case(text), target).mismatches[0] for text in ("x.t()", "x.cos().t()")]
    assert {each.origin for each in found} == {"planted.py in fail_on_views: t"}


@pytest.mark.parametrize(
    "texts",
    [
        ("<function f at 0x7fab12cd> takes one", "<function f at 0x5e0ff1> takes one"),
        ("kernel, /tmp/ab/cab.cpp:25, bad index", "kernel, /home/me/xy/cxy.cpp:9, bad index"),
    ],
)
def test_an_origin_is_the_same_in_every_process_and_on_every_machine(texts):
    code = compile("raise RuntimeError(text)", "/thunder/core.py", "exec")

    def origin_of(text):
        with pytest.raises(RuntimeError) as raised:
            exec(code, {"__name__": "thunder.core", "text": text})
        return remarks.origin(raised.value, "dynamo")

    first, second = map(origin_of, texts)
    assert first == second
    assert first.endswith(("takes one", "bad index"))


def test_two_errors_that_dynamo_wraps_alike_have_two_origins():
    def origin_of(fn):
        torch.compiler.reset()
        with pytest.raises(RuntimeError) as raised:
            torch.compile(fn, backend="eager", fullgraph=True)(torch.ones(2, 2))
        return remarks.origin(raised.value, "dynamo")

    assert origin_of(lambda x: x + torch.ones(5)) != origin_of(lambda x: x @ torch.ones(5, 5))


def test_an_error_that_dynamo_raises_anew_has_the_origin_of_the_first():
    class ObservedRuntimeError(Exception):
        pass

    source = "try: raise RuntimeError(text)\nexcept RuntimeError: raise Observed('raised')"
    names = {"__name__": "thunder.core", "text": "bad mask", "Observed": ObservedRuntimeError}
    with pytest.raises(ObservedRuntimeError) as raised:
        exec(compile(source, "/thunder/core.py", "exec"), names)
    assert remarks.origin(raised.value, "dynamo").endswith(": bad mask")
