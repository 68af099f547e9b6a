"""Titles and severities: whole, true of the witness, and the same whichever case met the fault."""

import itertools
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gradharness.core.case import FileCase, VariedCase
from gradharness.core.finding import Severity
from gradharness.core.result import Mismatch, Outcome, Status, Symptom
from gradharness.grammar import strategies, trigger
from gradharness.grammar.constructs import CONSTRUCTS, STATEMENTS
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import (
    MUL,
    SIN,
    UPDATE,
    VIEW,
    Block,
    Operator,
    Program,
    Scope,
    Step,
    decode,
    steps,
)
from gradharness.store import baseline_file, journal
from gradharness.store.merge import merge
from gradharness.triage import symptoms
from gradharness.triage.titles import title
from gradharness.worker.compare.aspects import ASPECTS

TESTS = Path(__file__).parents[1]
SYMPTOMS = [
    Symptom(aspect.name, kind.pattern.replace("*", "InternalTorchDynamoError"))
    for aspect in ASPECTS
    for kind in aspect.kinds
]
GRAD = ("grad",)


def mismatch(symptom, where="x", ambient="grad"):
    return Mismatch(0, ambient, *symptom, where, "", "")


def titled(program, symptom="gradient:unexpected", where="x"):
    seen = mismatch(symptom.split(":", 1) if isinstance(symptom, str) else symptom, where)
    return title(to_case(program), seen, trigger.of_program(program))


def is_well_formed(text):
    return "etc." not in text and text.count("`") % 2 == 0 and text.isprintable()


@pytest.mark.parametrize(
    ("body", "options", "expected"),
    [
        ((Block("no_grad", (VIEW,)),), {}, "`x.t()` under `no_grad` sends a gradient to `x`"),
        # The view is not under it.
        ((VIEW, Block("no_grad", (MUL,))), {}, "`no_grad` with `t()` sends a stray gradient"),
        (
            (VIEW,),
            {"calls": ("no_grad",)},
            "`x.t()` (with `no_grad` around the call) sends a gradient to `x`",
        ),
        (
            (Scope("checkpoint", (Block("inference_mode", (MUL,)),)),),
            {},
            "`inference_mode` in `checkpoint` sends a gradient to `x`",
        ),
        (
            (SIN,),
            {"history": "double_backward"},
            "`x.sin()` in double backward sends a gradient to `x`",
        ),
        # In one call, the model never gets to train.
        (
            (Step("norm"),),
            {"change": "eval_then_train"},
            "`BatchNorm1d` in `eval()` sends a gradient to `x`",
        ),
        (
            (Step("operator", operator=Operator("softmax", "{a}.softmax(0)", (), ())),),
            {},
            "`softmax` sends a stray gradient",
        ),
    ],
)
def test_a_title_is_in_the_words_of_the_code(body, options, expected):
    assert titled(Program(body, **{"calls": GRAD, **options})) == expected


def test_a_fault_of_any_context_names_none():
    """Its trigger is that of an empty `no_grad` block, whatever its witness holds."""
    witness = to_case(Program((Block("inference_mode", (UPDATE,)),), calls=GRAD))
    text = title(witness, mismatch(("graph", "malformed")), ["no_grad"])
    assert text == "a grad-mode switch leaves a malformed graph"


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(strategies.programs(1, 7), st.booleans())
def test_every_symptom_of_any_program_has_a_well_formed_title(program, once):
    program = replace(program, calls=program.calls[-1:]) if once else program
    for symptom in SYMPTOMS:
        assert is_well_formed(text := titled(program, symptom, "fn.spectral_layer.weight")), text


def test_a_title_names_all_that_its_fault_needs():
    body = (Scope("checkpoint", (Block("no_grad", (VIEW, UPDATE)), SIN, Step("detach"))),)
    text = titled(Program(body, calls=("inference",), history="double_backward"))
    needed = ["checkpoint", "no_grad", "t()", "add_()", "sin()", "detach()", "double backward"]
    assert [word for word in needed if word not in text] == []


def test_each_construct_has_a_phrase_of_its_own():
    by_word = {each.word or each.name: each.phrase for each in CONSTRUCTS if each.phrase}
    assert len(set(by_word.values())) == len(by_word)


def test_what_a_statements_phrase_calls_is_in_its_code():
    for statement in STATEMENTS:
        source = " ".join([statement.code, statement.state, *statement.definitions])
        for name in re.findall(r"\w+", " ".join(re.findall("`(.*?)`", statement.phrase))):
            assert name in source or name in ("new", "operand", "Function"), statement.name


def test_no_two_symptoms_read_alike():
    for program in (Program((VIEW,), calls=GRAD), Program((VIEW, VIEW), calls=GRAD)):
        assert len({titled(program, symptom) for symptom in SYMPTOMS}) == len(SYMPTOMS)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.text(min_size=1, max_size=200), st.text(max_size=200), st.booleans())
@example("{subject}`\n" * 30, "{0}" * 50, False)
def test_any_name_of_a_file_or_tensor_gives_a_well_formed_title(name, where, varied):
    case = VariedCase(name, "", file="v" * len(name)) if varied else FileCase(name, "")
    for symptom in SYMPTOMS:
        seen = mismatch(symptom, where, "inference+autocast")
        assert is_well_formed(text := title(case, seen, ())), text


def test_a_files_title_names_it_and_its_tensor_and_a_variations_only_what_its_id_holds():
    seen = mismatch(("gradient", "unexpected"), "teacher.weight", "no_grad")
    own = title(FileCase("step", ""), seen, ())
    assert own == "`step` (with `no_grad` around the call) sends a gradient to `teacher.weight`"
    varied = title(VariedCase("gen/step~reduced", "", file="step"), seen, ())
    assert varied == "a variation of `step` sends a stray gradient"


def test_the_findings_of_the_committed_baseline_read_apart():
    accepted = baseline_file.load(TESTS.parent / "reports" / "baseline.json").findings
    titles = [(f.target, title(f.witness, f.mismatch, f.trigger)) for f in accepted]
    alike = {(target.runner, text) for target, text in titles if titles.count((target, text)) > 1}
    # A flaw that is left: a title does not say that a transform's function closes over its input.
    assert alike == {("export", "`func.grad` raises `RuntimeError`")}


def test_only_silently_wrong_numbers_and_gradients_are_critical():
    critical = {str(s) for s in SYMPTOMS if symptoms.severity(s) is Severity.CRITICAL}
    assert critical == {
        *("value:wrong", "mutation:wrong", "randomness:constant", "randomness:distribution"),
        *("gradient:wrong", "gradient:missing", "gradient:unexpected"),
    }


def faulty(is_wrong):
    """A compiler that tracks what it should not, and in a long program gets the gradient wrong."""

    def outcome(case, runner, fresh):
        program = decode(case.program)
        ops = [step.op for step in steps(program.body)]
        found = [mismatch(("requires_grad", "gained"), "output")]
        found += [mismatch(("gradient", "wrong"))] * (len(ops) > 3)
        if runner == "export" and is_wrong(ops):
            return Outcome(Status.MISMATCH, "", mismatches=tuple(found))
        return Outcome(Status.AGREE, "")

    return outcome


@pytest.mark.parametrize(
    ("is_wrong", "bodies", "expected"),
    [
        # Neither witness shrinks to the other.
        (
            lambda ops: {"view", "sin"} <= set(ops),
            [(VIEW, SIN), (SIN, VIEW), (MUL, SIN, MUL, VIEW)],
            "`t()` with `sin()` makes a result require grad",
        ),
        # The last cannot be shrunk to the first, since what lies between them agrees.
        (
            lambda ops: set(ops) == {"view"} and len(ops) in (1, 3),
            [(VIEW,), (VIEW, VIEW, VIEW)],
            "`x.t()` makes a result require grad",
        ),
    ],
)
def test_a_fault_reads_the_same_from_any_case_and_after_a_merge(
    made_up_run, is_wrong, bodies, expected
):
    cases = [to_case(Program(body, calls=GRAD)) for body in bodies]
    runs = [made_up_run([case], ["export"], faulty(is_wrong)) for case in cases]
    merged = [
        merge([(Path(str(at)), run) for at, run in enumerate(order)])
        for order in itertools.permutations(runs)
    ]
    found = {(f.id, f.title, f.severity) for run in (*runs, *merged) for f in run.findings}
    assert [each[1:] for each in found] == [(expected, Severity.HIGH)]


@pytest.mark.parametrize("folder", ["format1", "format2", "format3"])
def test_a_stored_title_that_begins_with_its_runner_is_not_given_it_twice(folder):
    stored = TESTS / "stored" / folder
    found = [*journal.read(stored).findings, *baseline_file.load(stored / "baseline.json").findings]
    assert {f.heading for f in found} == {"export: output of teacher requires grad"}
