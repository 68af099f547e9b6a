"""Who a fault hits, what it goes away with, and when it is fixed. The compilers are made up."""

from dataclasses import replace

import pytest

from gradharness.app import explain
from gradharness.core.errors import InputError
from gradharness.core.finding import Diagnosis, Known, Label, State
from gradharness.core.request import Request, Resources
from gradharness.core.result import COMPARED, CallResult, Mismatch, Outcome, Remarks, Status
from gradharness.execute.engine import Engine
from gradharness.execute.pool import Readiness
from gradharness.report import advice, tables
from gradharness.store import known
from gradharness.triage import labels
from gradharness.triage.diagnose import as_heard, built_on
from gradharness.triage.fate import Fate, fate

SETTINGS = [f"torch._dynamo.config.pass{number}" for number in range(64)]
RAN, SKIPPED = (CallResult(0, "grad", False, False, compiled) for compiled in (True, False))
GAINED = Mismatch(0, "grad", "requires_grad", "gained", "output", "False", "True")
WRONG = Mismatch(0, "grad", "value", "wrong", "output", "1", "2")
RAISES = Mismatch(0, "grad", "exception", "raises:KeyError", "call", "", "KeyError")
FAULTY = Outcome(Status.MISMATCH, "", (RAN,), (GAINED,), remarks=Remarks())
SOUND = Outcome(Status.AGREE, "", (RAN,), remarks=Remarks())
NOT_COMPILED = Outcome(Status.NOT_COMPILED, "", (SKIPPED,))
BROKEN = Outcome(Status.ERROR, "", (SKIPPED,), (RAISES,))


@pytest.fixture
def run(make_run, user_case):
    made = make_run([user_case("model")], env="env")
    made.header = replace(made.header, arguments=Request(skip=("narrowing",)))
    made.findings = [replace(made.findings[0], outcome=FAULTY)]
    return made


@pytest.fixture
def diagnosed(run, made_up_pool):
    """`effects` gives, the strongest first, what the witness does with each setting off."""

    def go(effects, inductor=FAULTY, **changes):
        def outcome(case, runner, fresh):
            if runner == "inductor":
                return inductor
            return next((o for n, o in effects.items() if SETTINGS[n] in case.turned_off), FAULTY)

        pool = made_up_pool(outcome)
        pool.readiness = lambda target: Readiness(settings=SETTINGS)
        with Engine(Resources(jobs=1), pool) as engine:
            finding = as_heard(replace(run.findings[0], **changes))
            run.findings = list(explain.steps(engine, run, finding, []))[-1:]
        return run.findings[0].diagnosis, len(pool.attempts)

    return go


@pytest.mark.parametrize("number", [0, 37, 63])
def test_the_one_setting_is_found_by_halving(diagnosed, number):
    found, attempts = diagnosed({number: SOUND})
    assert found == Diagnosis(False, ("inductor",), f"{SETTINGS[number]} = False", "2.13.0")
    assert attempts <= 1 + 1 + 2 * 6  # Inductor, all of them, and two halves at each level


def test_a_fault_that_outlives_every_setting_costs_one_run_and_one_on_inductor(diagnosed):
    assert diagnosed({}, inductor=SOUND) == (Diagnosis(False, (), "", "2.13.0"), 2)


@pytest.mark.parametrize(
    "decoy", [NOT_COMPILED, BROKEN, replace(SOUND, remarks=Remarks(graph_breaks=1))]
)
def test_a_setting_that_compiles_less_or_breaks_the_compiler_is_passed_over(diagnosed, decoy):
    assert diagnosed({3: decoy})[0].goes_away_with == ""
    assert diagnosed({3: decoy, 40: SOUND})[0].goes_away_with == f"{SETTINGS[40]} = False"


@pytest.mark.parametrize("old", [{"state": State.ACCEPTED}, {"known": Known("it", Label.BUG)}])
def test_what_is_accepted_or_labelled_is_not_run_again_but_is_still_heard(diagnosed, old):
    loud = replace(FAULTY, remarks=Remarks(warnings=("UserWarning: no",)))
    assert diagnosed({0: SOUND}, outcome=loud, **old) == (Diagnosis(warned=True), 0)


def test_the_answers_are_in_the_table_and_the_message(diagnosed, run):
    assert tables.build(run).findings["warned"].isna().all()
    diagnosed({5: SOUND})
    (row,) = tables.build(run).findings.itertuples()
    assert (row.warned, row.hits) == (False, "aot_eager inductor")
    assert row.goes_away_with == f"{SETTINGS[5]} = False"
    assert f"import torch._dynamo.config\n\n{row.goes_away_with}\n" in advice.message(run)


@pytest.mark.parametrize(
    ("runner", "asked", "others"),
    [
        ("aot_eager", (), {"inductor"}),
        (
            "dynamo",
            ("compile:tvm",),
            {"aot_eager", "inductor", "thunderfx", "export_strict", "compile:tvm"},
        ),
        ("aot_eager+dynamic", ("inductor",), {"inductor+dynamic"}),
        ("script", (), {"trace"}),
        ("compile:tvm", ("inductor",), set()),
    ],
)
def test_the_runners_that_can_inherit_a_fault(runner, asked, others):
    assert set(built_on(runner, asked)) == others


@pytest.mark.parametrize(
    ("before", "now", "verdict"),
    [
        ((GAINED,), FAULTY, Fate.PRESENT),
        ((GAINED,), SOUND, Fate.FIXED),
        ((GAINED,), BROKEN, Fate.CHANGED),
        ((GAINED, WRONG), replace(FAULTY, mismatches=(WRONG,)), Fate.FIXED),
        ((GAINED, RAISES), replace(BROKEN, calls=(RAN,)), Fate.UNTESTED),
        ((GAINED,), replace(SOUND, calls=(SKIPPED, replace(RAN, call=1))), Fate.UNTESTED),
        ((GAINED,), replace(SOUND, uncompared=("output was not compared",)), Fate.UNTESTED),
        *(
            ((GAINED,), replace(SOUND, status=status), Fate.UNTESTED)
            for status in sorted(set(Status) - COMPARED)
        ),
    ],
)
def test_a_fault_is_fixed_only_if_it_would_have_shown(run, before, now, verdict):
    finding = replace(run.findings[0], outcome=replace(FAULTY, mismatches=before))
    assert fate(finding, now) is verdict


ENTRY = """
[[known]]
name = "mine"
label = "bug"
runner = "aot_eager"
first_seen = "2.6"
reason = "It is so."

[[known.match]]
symptom = "value"
case = "model"

[[known.match]]
symptom = "requires_grad"
case = "model"
tried_on = "2.16.0"
warned = true
hits = ["Inductor"]
goes_away_with = "torch._functorch.config.cse = False"
"""


def test_an_entry_lends_the_answers_of_the_match_that_holds(run, tmp_path):
    (tmp_path / "known.toml").write_text(ENTRY)
    finding = labels.labelled(run.findings[0], known.load(tmp_path / "known.toml"), run)
    setting = "torch._functorch.config.cse = False"
    assert finding.diagnosis == Diagnosis(True, ("inductor",), setting, "2.16.0", stored=True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Inductor", "induct", "key 'hits': unknown runner"),
        ('tried_on = "2.16.0"', "", "key 'tried_on': is required"),
        ("2.16.0", "newest", "key 'tried_on': .* not a release"),
    ],
)
def test_a_bad_answer_names_its_key(tmp_path, old, new, message):
    (tmp_path / "known.toml").write_text(ENTRY.replace(old, new))
    with pytest.raises(InputError, match=message):
        known.load(tmp_path / "known.toml")


@pytest.mark.parametrize(
    ("text", "setting", "is_known"),
    [
        (ENTRY, "cse", True),
        (ENTRY, "static_weight_shapes", False),
        (ENTRY.replace('"requires_grad"', '"aliasing"'), "cse", False),
        (ENTRY.replace('"aot_eager"', '"dynamo"'), "cse", False),
        (ENTRY.replace("reason", 'fixed_in = "2.8"\nreason'), "cse", False),
        (ENTRY + ENTRY.replace("mine", "another"), "cse", False),
    ],
    ids=["alike", "setting", "symptom", "runner", "fixed", "two"],
)
def test_a_setting_names_an_entry_only_if_all_else_fits(run, tmp_path, text, setting, is_known):
    (tmp_path / "known.toml").write_text(text.replace('"model"', '"elsewhere"'))
    found = Diagnosis(goes_away_with=f"torch._functorch.config.{setting} = False")
    finding = replace(run.findings[0], diagnosis=found)
    assert bool(labels.by_setting(finding, known.load(tmp_path / "known.toml"), run)) is is_known
