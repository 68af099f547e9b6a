"""Spellings of one fault of a real compiler, which must have one id or one entry."""

import pytest

from gradharness.app import run as pipeline
from gradharness.core.request import SKIPPABLE, Request
from gradharness.grammar.naming import program_of
from gradharness.grammar.printer import to_case
from gradharness.grammar.suites import Suite
from gradharness.store.journal import Journal
from gradharness.triage.review import Expectations

EXPECTED = Expectations.load(None, ())

# The runner, the start of the symptom, the plainest program, and another.
ALIKE = [
    ("export", "mode_after", "call.set_grad_enabled_false+mul@grad",
     "no_grad(stored.set_grad_enabled_false(mul))@grad"),
    ("export", "exception", "unsqueeze_in_place_data@grad", "unsqueeze_in_place@no_grad"),
    ("export", "", "read_requires_grad@grad2@input_gains_grad",
     "autograd_grad@grad2@input_gains_grad"),
    ("aot_eager", "exception", "mul_paired+update_data+mul_data_view@grad",
     "_mul_jagged+mul_data+update_data_view@grad"),
    ("dynamo", "exception", "retain_grad+leaf_function@grad",
     "exit_stack.no_grad(leaf_function)@grad"),
    ("aot_eager", "exception", "mul+mul_paired@accumulation", "mul+mul_paired@in_autocast"),
    ("dynamo", "requires_grad", "no_grad(identity_function)@grad",
     "_mul+identity_function_x@no_grad"),
    ("export", "", "mul_data+track@grad", "track_data@grad"),
    ("aot_eager", "requires_grad", "dual_level(probe)@inference", "dual_level(view)@inference"),
    ("aot_eager", "exception", "mul+row+detach@grad", "mul+unsqueeze_in_place+detach@grad"),
    ("aot_eager", "exception", "update+mul_x_view@no_grad", "dot_data_update+mul_x_view@grad"),
]  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize(("runner", "symptom", "plainest", "other"), ALIKE)
def test_two_spellings_of_a_fault_have_one_cause(engine, runner, symptom, plainest, other):
    def causes(name):
        cases = (to_case(program_of(name)),)
        request = Request(runners=(runner,), skip=SKIPPABLE)
        journal = Journal(pipeline.header(request, cases, EXPECTED, engine.environments))
        pipeline.carry_out(request, Suite(cases), EXPECTED, engine, journal)
        found = (f for f in journal.run.findings if str(f.symptom).startswith(symptom))
        return {finding.known.name or finding.id for finding in found}

    assert len(expected := causes(plainest)) == 1
    assert causes(other) == expected
