"""Shrinking against made-up compilers, whose faults are rules about programs."""

from hypothesis import given, settings

from gradharness.core.result import Aspect, Mismatch, Outcome, Status, Symptom, Target
from gradharness.grammar.strategies import programs
from gradharness.grammar.tree import (
    Block,
    Change,
    Context,
    Dtype,
    Enclosure,
    Form,
    Op,
    Operand,
    Program,
    Scope,
    Step,
    decode,
    nodes,
    steps,
)
from gradharness.triage import passes
from gradharness.triage.shrink import Lead, Shrinker

WRONG = Symptom(Aspect.VALUE, "wrong")
INDUCTOR = Target("inductor", "cpu", "env")
MUL, SIN, VIEW = Step(Op.MUL), Step(Op.SIN), Step(Op.VIEW)


def inside(context, op):
    def rule(program):
        blocks = [n for n in nodes(program.body) if isinstance(n, Block) and n.context is context]
        return any(getattr(n, "op", None) is op for block in blocks for n in nodes(block.body))

    return rule


def compiler(**rules):
    def evaluate(case, target):
        program = decode(case.program)
        if not any(rule(program) for rule in rules.get(target.runner, ())):
            return Outcome(Status.AGREE, "")
        found = (Mismatch(i, m, *WRONG, "output", "1", "2") for i, m in enumerate(program.calls))
        return Outcome(Status.MISMATCH, "", mismatches=tuple(found))

    return evaluate


def roots(evaluate, program, **options):
    found = Shrinker(evaluate, **options).roots(Lead(program, 0, WRONG, INDUCTOR))
    return [root.program for root in found]


def minimal(context, step):
    return Program((Block(context, (step,)),), calls=("grad",))


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(programs())
def test_any_program_around_a_fault_shrinks_to_the_same_one(program):
    culprit = Block(Context.INFERENCE, (*program.body, Step(Op.SIN, Operand.UNTRACKED, False)))
    around = Program((MUL, culprit), program.module, program.calls)
    evaluate = compiler(inductor=[inside(Context.INFERENCE, Op.SIN)])
    assert roots(evaluate, around) == [minimal(Context.INFERENCE, SIN)]


def test_shared_roots_change_no_result_at_any_budget():
    evaluate, known = compiler(inductor=[inside(Context.NO_GRAD, Op.SIN)]), {}
    program = Program((Block(Context.NO_GRAD, (SIN, VIEW)), Block(Context.NO_GRAD, (MUL, SIN))))
    for budget in (*range(1, 60), *range(60, 0, -1)):
        alone = roots(evaluate, program, budget=budget)
        assert roots(evaluate, program, budget=budget, known=known) == alone
    assert known


def test_two_faults_with_one_symptom_in_one_program_both_surface():
    body = (Block(Context.NO_GRAD, (MUL, SIN), Form.DECORATOR), Block(Context.INFERENCE, (VIEW,)))
    rules = [inside(Context.NO_GRAD, Op.SIN), inside(Context.INFERENCE, Op.VIEW)]
    assert roots(compiler(inductor=rules), Program(body)) == [
        minimal(Context.NO_GRAD, SIN),
        minimal(Context.INFERENCE, VIEW),
    ]


def test_an_inner_context_and_the_callers_stay_apart():
    rules = [inside(Context.NO_GRAD, Op.MUL), lambda program: "no_grad" in program.calls]
    program = minimal(Context.NO_GRAD, MUL)
    assert roots(compiler(inductor=rules), program) == [program]


def test_a_spent_budget_stops_the_work_and_keeps_the_symptom():
    rule, evaluated = inside(Context.NO_GRAD, Op.SIN), []
    evaluate = compiler(inductor=[lambda program: evaluated.append(program) or rule(program)])
    (root,) = roots(evaluate, Program((Block(Context.NO_GRAD, (MUL,) * 30 + (SIN,)),)), budget=5)
    assert len(evaluated) == 5
    assert rule(root)


def test_spare_outputs_are_dropped_last():
    def needs_two(program):
        return len(program.body) == 2 and program.body[1].returned

    lead = Lead(Program((MUL, MUL), calls=("grad",)), 0, WRONG, INDUCTOR)
    shrunk = Shrinker(compiler(inductor=[needs_two])).without_spare_outputs(lead)
    assert shrunk.program.body == (Step(Op.MUL, returned=False), MUL)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(programs())
def test_the_passes_come_to_an_end(program):
    for pick in (0, -1):
        current, seen = program, {program}
        while simpler := [s for reduce in passes.ALL_PASSES for s in reduce(current)]:
            current = simpler[pick]
            assert current not in seen
            seen.add(current)


def test_a_construct_that_fails_by_itself_is_one_fault_however_it_shows():
    def evaluate(case, target):
        program = decode(case.program)
        if target != INDUCTOR or Op.HOOK not in {step.op for step in steps(program.body)}:
            return Outcome(Status.AGREE, "")
        kind = "form" if inside(Context.NO_GRAD, Op.HOOK)(program) else "wrong"
        found = Mismatch(0, "grad", Aspect.VALUE, kind, "output", "1", "2")
        return Outcome(Status.MISMATCH, "", mismatches=(found,))

    lead = Lead(minimal(Context.NO_GRAD, Step(Op.HOOK)), 0, WRONG._replace(kind="form"), INDUCTOR)
    (root,) = Shrinker(evaluate).roots(lead)
    assert (root.program.body, root.symptom) == ((Step(Op.HOOK),), WRONG)


def test_a_construct_that_fails_only_under_a_context_keeps_both():
    body = (Scope(Enclosure.LOOP, (Block(Context.GRAD_OFF, (MUL, Step(Op.HOOK)), Form.STORED),)),)
    rules = [inside(Context.NO_GRAD, Op.HOOK), inside(Context.GRAD_OFF, Op.HOOK)]
    program = Program(body, dtype=Dtype.BFLOAT16, change=Change.SHAPE)
    assert roots(compiler(inductor=rules), program) == [minimal(Context.NO_GRAD, Step(Op.HOOK))]
