"""Reducing and grouping against made-up compilers, whose faults are rules about programs."""

import pytest
from hypothesis import given, settings

from gradharness.core import limits
from gradharness.core.result import Mismatch, Outcome, Result, Status, Symptom, Target
from gradharness.grammar.constructs import CONSTRUCTS, CONTEXTS, STATEMENTS
from gradharness.grammar.printer import to_case
from gradharness.grammar.strategies import programs
from gradharness.grammar.tree import (
    ADD,
    MUL,
    SIN,
    VIEW,
    BareCall,
    Block,
    Program,
    Scope,
    Step,
    decode,
    nodes,
    steps,
)
from gradharness.triage.causes import Causes
from gradharness.triage.confirm import plainest
from gradharness.triage.identity import id_of
from gradharness.triage.order import sort_key
from gradharness.triage.passes import program as passes
from gradharness.triage.reduce import reduce, simpler
from gradharness.triage.witness import Witness

WRONG = Symptom("value", "wrong")
INDUCTOR = Target("inductor", "cpu", "env")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)


def inside(context, op):
    def rule(program):
        blocks = [n for n in nodes(program.body) if isinstance(n, Block) and n.context == context]
        return any(getattr(n, "op", None) == op for block in blocks for n in nodes(block.body))

    return rule


def compiler(**rules):
    def evaluate(case, target):
        program = decode(case.program)
        if not any(rule(program) for rule in rules.get(target.runner, ())):
            return Outcome(Status.AGREE, "")
        found = (Mismatch(i, m, *WRONG, "output", "1", "2") for i, m in enumerate(program.calls))
        return Outcome(Status.MISMATCH, "", mismatches=tuple(found))

    return evaluate


def faults(evaluate, program):
    case = to_case(program)
    result = Result(case.id, INDUCTOR, evaluate(case, INDUCTOR))
    behind = Causes(evaluate).of(case, result)
    return list(dict.fromkeys(fault for each in behind for fault in each))


def roots(evaluate, program):
    return [fault.program for fault in faults(evaluate, program)]


def minimal(context, step):
    return Program((Block(context, (step,)),), calls=("grad",))


@seeded
@given(programs())
def test_any_program_around_a_fault_shrinks_to_the_same_one(program):
    culprit = Block("inference_mode", (*program.body, Step("sin", "data", False)))
    around = Program((MUL, culprit), program.module, program.calls)
    evaluate = compiler(inductor=[inside("inference_mode", "sin")])
    assert roots(evaluate, around) == [minimal("inference_mode", SIN)]


@seeded
@given(programs())
def test_a_pass_may_propose_anything_and_the_reducer_still_only_goes_down(program):
    def grow(program):
        yield from (program, Program((*program.body, MUL), calls=program.calls))

    witness = Witness(program, 0, WRONG, INDUCTOR)
    always = compiler(inductor=[lambda _: True])
    reduced = reduce(always, witness, [grow, *passes.ALL_PASSES])
    assert reduced.minimal
    assert sort_key(reduced.program) <= sort_key(program)
    assert len(list(nodes(reduced.program.body))) == 1


@pytest.mark.parametrize("construct", list(CONSTRUCTS), ids=lambda construct: construct.name)
def test_what_a_record_calls_plainer_is_of_its_kind_and_sorts_first(construct):
    for name in construct.plainer:
        assert type(CONSTRUCTS[name]) is type(construct)
        assert CONSTRUCTS.rank(name) < CONSTRUCTS.rank(construct.name)
    if construct.name in STATEMENTS:
        witness = Witness(Program((Step(construct.name),)), 0, WRONG, INDUCTOR)
        offered = {each.program for each in simpler(witness, [passes.plain_statement])}
        assert offered >= {Program((step,)) for step in construct.resembles}


def test_two_faults_with_one_symptom_in_one_program_both_surface():
    body = (Block("no_grad", (MUL, SIN), "decorator"), Block("inference_mode", (VIEW,)))
    rules = [inside("no_grad", "sin"), inside("inference_mode", "view")]
    assert roots(compiler(inductor=rules), Program(body)) == [
        minimal("no_grad", SIN),
        minimal("inference_mode", VIEW),
    ]


def test_an_inner_context_and_the_callers_stay_apart():
    rules = [inside("no_grad", "mul"), lambda program: "no_grad" in program.calls]
    program = minimal("no_grad", MUL)
    assert roots(compiler(inductor=rules), program) == [program]


def test_a_fault_is_blamed_on_the_lowest_compiler_that_shows_it():
    rules = [inside("no_grad", "sin")]
    (fault,) = faults(compiler(inductor=rules, aot_eager=rules), minimal("no_grad", SIN))
    assert fault.target.runner == "aot_eager"


def test_spent_steps_stop_the_work_keep_the_symptom_and_are_owned_up_to(monkeypatch):
    monkeypatch.setattr(limits, "SHRINK_STEPS", 5)
    rule, evaluated = inside("no_grad", "sin"), []
    evaluate = compiler(inductor=[lambda program: evaluated.append(program) or rule(program)])
    program = Program((Block("no_grad", (MUL,) * 30 + (SIN,)),))
    reduced = reduce(evaluate, Witness(program, 0, WRONG, INDUCTOR), passes.ALL_PASSES)
    assert (len(set(evaluated)), reduced.minimal) == (5, False)
    assert rule(reduced.program)


def test_a_construct_that_fails_by_itself_is_one_fault_however_it_shows():
    def evaluate(case, target):
        program = decode(case.program)
        if target != INDUCTOR or "hook" not in {step.op for step in steps(program.body)}:
            return Outcome(Status.AGREE, "")
        kind = "form" if inside("no_grad", "hook")(program) else "wrong"
        found = Mismatch(0, "grad", "value", kind, "output", "1", "2")
        return Outcome(Status.MISMATCH, "", mismatches=(found,))

    (fault,) = faults(evaluate, minimal("no_grad", Step("hook")))
    assert (fault.program.body, fault.symptom) == ((Step("hook"),), WRONG)


def test_a_construct_that_fails_only_under_a_context_keeps_both():
    body = (Scope("loop", (Block("set_grad_enabled_false", (MUL, Step("hook")), "stored"),)),)
    rules = [inside("no_grad", "hook"), inside("set_grad_enabled_false", "hook")]
    program = Program(body, dtype="bfloat16", change="shape_changes")
    assert roots(compiler(inductor=rules), program) == [minimal("no_grad", Step("hook"))]


def ignoring(*ignored):
    """A compiler that leaves out the switches of grad mode to these values."""

    def run(body, on, skipped):
        tracked = []
        for node in body:
            if isinstance(node, Step):
                tracked.append(on)
                continue
            before, wanted = on, CONTEXTS[node.context].turns_on
            on = on if wanted in skipped else wanted
            if isinstance(node, Block):
                inner, on = run(node.body, on, skipped)
                tracked, on = tracked + inner, on if before in skipped else before
        return tracked, on

    def evaluate(case, target):
        program, found = decode(case.program), []
        for call, mode in enumerate(program.calls if target == INDUCTOR else ()):
            start = mode == "grad"
            (want, left), (got, leaves) = (run(program.body, start, s) for s in ((), ignored))
            kinds = [
                ("requires_grad", "gained" if b else "lost")
                for a, b in zip(want, got, strict=True)
                if a != b
            ]
            kinds += [("mode_after", "grad_kept" if leaves == start else "grad_leaked")] * (
                left != leaves
            )
            found += [Mismatch(call, mode, *kind, "output", "", "") for kind in kinds]
        return Outcome(Status.MISMATCH if found else Status.AGREE, "", mismatches=tuple(found))

    return evaluate


@pytest.mark.parametrize("ignored", [(True,), (False,), (True, False)])
def test_a_switch_that_is_ignored_is_at_most_two_faults_on_entry_on_exit_and_bare(ignored):
    evaluate, ids = ignoring(*ignored), set()
    for context in CONTEXTS.names[:4]:
        bodies = [(Block(context, (MUL,)),), (MUL, Block(context, (MUL,)), ADD)]
        bodies += [(MUL, BareCall(context))] * CONTEXTS[context].switches_when_called
        for body in bodies:
            ids |= {id_of(f) for f in faults(evaluate, Program(body, calls=("grad", "no_grad")))}
    assert 1 <= len(ids) <= 2


def test_a_fault_that_needs_no_history_is_not_blamed_on_one():
    evaluate = compiler(inductor=[inside("no_grad", "view")])
    body = (SIN, Block("no_grad", (VIEW,)))
    (plain,) = faults(evaluate, Program(body))
    (found,) = faults(evaluate, Program(body, history="two_forwards", setting="no_memory_budget"))
    assert id_of(found) == id_of(plain)


def test_a_history_shrinks_to_the_plainest_that_shows_the_fault():
    evaluate = compiler(inductor=[lambda p: p.history in ("retain_graph", "later_retain_graph")])
    (found,) = faults(evaluate, Program((SIN, VIEW, ADD), history="later_retain_graph"))
    assert found.case.id == "gen/mul@retain_graph"


def test_a_statement_between_a_tensor_and_its_reader_can_go():
    def reads_an_updated_view(program):
        source = to_case(program).source
        return any(f"{v} = x.t()" in source and f"{v}.add_(1)" in source for v in "abcd")

    body = (VIEW, Step("sin", "x"), Step("exp"), Step("mul"), Step("update", "back3"))
    (found,) = faults(compiler(inductor=[reads_an_updated_view]), Program(body, calls=("grad",)))
    assert found.case.id == "gen/view+update@grad"


@pytest.mark.parametrize(("origin", "count"), [("views.py in replay", 1), ("fill.py in lower", 2)])
def test_errors_are_one_fault_only_if_they_have_one_origin(origin, count):
    def evaluate(case, target):
        for op, where in (("view", "views.py in replay"), ("fill_row", origin)):
            if target == INDUCTOR and inside("inference_mode", op)(decode(case.program)):
                error = "exception", "raises:RuntimeError", "call", "", ""
                return Outcome(Status.ERROR, "", (), (Mismatch(0, "grad", *error, origin=where),))
        return Outcome(Status.AGREE, "")

    bodies = [(SIN, Block("inference_mode", (ADD, Step(op)))) for op in ("view", "fill_row")]
    found = [fault for body in bodies for fault in faults(evaluate, Program(body))]
    assert len({id_of(fault) for fault in found}) == count
    assert plainest(evaluate, found[0]).program == minimal("inference_mode", VIEW)


def test_a_construct_that_raises_by_itself_does_not_explain_a_silent_fault():
    def evaluate(case, target):
        program = decode(case.program)
        if target != INDUCTOR or "hook" not in {step.op for step in steps(program.body)}:
            return Outcome(Status.AGREE, "")
        symptom = WRONG if inside("no_grad", "hook")(program) else ("exception", "raises:KeyError")
        return Outcome(Status.MISMATCH, "", (), (Mismatch(0, "grad", *symptom, "", "", ""),))

    assert [f.symptom for f in faults(evaluate, minimal("no_grad", Step("hook")))] == [WRONG]


def test_shrinking_does_not_slip_into_a_base_compilers_fault():
    def only_sin(program):
        return [step.op for step in steps(program.body)] == ["sin"]

    def has_sin(program):
        return SIN in steps(program.body)

    evaluate = compiler(inductor=[has_sin], dynamo=[only_sin])
    witness = Witness(Program((SIN, VIEW, ADD), calls=("grad",)), 0, WRONG, INDUCTOR)
    assert reduce(evaluate, witness, [passes.drop_node]).program.body == (SIN, VIEW)
