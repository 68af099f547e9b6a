"""Faults from public reports that the generated cases of `standard` find by themselves."""

import functools

import pytest
import torch

from gradharness.core.result import Target
from gradharness.grammar import suites

# The report, a case, its runner, the symptom, and the releases on which that was seen.
FOUND = [
    (190758, "_random+sin@grad@no_memory_budget", "aot_eager", "gradient:wrong", "2.13 2.16"),
    (197893, "times_one@grad-no_grad", "inductor", "aliasing:gained", "2.16"),
    (197039, "_sin_data+product_x+update_data@grad", "inductor", "gradient:wrong", "2.13 2.16"),
    (193279, "func_grad(context_function)@grad", "aot_eager", "value:wrong", "2.13"),
    (118396, "sparing_function@grad-no_grad", "aot_eager", "gradient:wrong", "2.13 2.16"),
    (181581, "create_graph@grad-no_grad", "aot_eager", "exception:backward_raises", "2.13 2.16"),
    (131794, "sin+sin_y@first_output", "aot_eager", "gradient:zeros", "2.13 2.16"),
    (197887, "contract_data@edit_input", "inductor", "exception:backward_accepts", "2.13 2.16"),
    (179804, "no_autocast(matmul)@in_autocast", "aot_eager", "gradient:wrong", "2.13 2.16"),
    (187284, "sin@forward_ad", "inductor", "value:", "2.13"),
]
each_fault = pytest.mark.parametrize("row", FOUND, ids=lambda row: str(row[0]))
standard = functools.cache(lambda: suites.build("standard"))


def case_of(name):
    return next(case for case in standard().cases if case.id == f"gen/{name}")


@each_fault
def test_a_default_run_gives_the_case_to_that_runner(row):
    _, name, runner, *_ = row
    assert not standard().leaves_out(case_of(name), runner, named=False)


@pytest.mark.slow
@each_fault
def test_the_case_shows_the_fault(row, engine):
    _, name, runner, symptom, releases = row
    if ".".join(torch.__version__.split(".")[:2]) not in releases.split():
        pytest.skip("not seen on this torch")
    outcome = engine.evaluate(case_of(name), Target(runner, "cpu", "here"))
    assert any(str(m.symptom).startswith(symptom) for m in outcome.mismatches), outcome.detail
