import itertools

import pytest
import torch

from gradharness.grammar import dataflow
from gradharness.grammar.dataflow import Flow
from gradharness.grammar.naming import case_id
from gradharness.grammar.printer import to_source
from gradharness.grammar.tree import Block, Program, Step


def names(programs):
    return {case_id(program).removeprefix("gen/").removesuffix("@grad") for program in programs}


def test_every_program_of_two_statements_but_dead_ones_and_other_orders():
    assert names(Flow(("sin", "view"), ("x",), blocks=0).every(2)) == {
        *(
            f"{hidden}{a}+{b}"
            for hidden in ("", "_")
            for a in ("sin", "view")
            for b in ("sin", "view")
        ),
        *("sin+sin_x", "sin+view_x", "view+view_x"),
    }


def test_an_update_is_live_only_if_an_output_or_an_input_sees_it():
    found = names(Flow(("sin", "view", "update"), ("data",), blocks=0).every(2))
    assert {"_view_data+update", "sin_data+update", "sin_data+update_data"} <= found
    assert "_sin_data+update" not in found


def test_an_older_tensor_comes_out_of_a_helper_that_made_it():
    made = (Step("mul", returned=False),) * 3
    source = to_source(Program((Block("no_grad", made, "decorator"), Step("sin", "back2"))))
    assert "    a, b, c = helper(x)\n    d = a.sin()\n" in source


def test_an_input_that_aliases_another_brings_that_one_along():
    namespace = {}
    exec(to_source(Program((Step("update", "data_view"),))), namespace)
    data, view = namespace["make_inputs"]()
    namespace["fn"](data, view)
    assert data.min() > 1


@pytest.mark.parametrize("family", [dataflow.enumerated, dataflow.drawn])
def test_eager_runs_nearly_all_of_them(family):
    def raises(program):
        exec(to_source(program), namespace := {})
        try:
            with torch.enable_grad():
                namespace["fn"](*namespace["make_inputs"]())
        except (RuntimeError, IndexError):
            return True
        return False

    programs = list(itertools.islice(family(), 0, None, 3))
    assert len(programs) > 200
    assert sum(map(raises, programs)) < 0.1 * len(programs)
