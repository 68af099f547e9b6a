"""Narrowing a user's finding and trying its workaround. The workers are made up."""

import ast
from dataclasses import replace

import pytest

from gradharness.core.case import FileCase
from gradharness.core.finding import Change, Diagnosis, Known, Location
from gradharness.core.request import Resources
from gradharness.core.result import Mismatch, Outcome, Replay, Status
from gradharness.core.survey import Line, ModuleCall, Survey
from gradharness.core.task import ListParts
from gradharness.execute.engine import Engine
from gradharness.store import known
from gradharness.triage import experiments, fixes, locate, remedy

MODEL = FileCase("model", "import torch\n\nwith torch.no_grad():\n    y = x.t()\n", "/at/model.py")
GAINED = Mismatch(0, "grad", "requires_grad", "gained", "output", "False", "True")
FAULTY = Outcome(Status.MISMATCH, "", mismatches=(GAINED,), replay=Replay(("grad",)))
SOUND = Outcome(Status.AGREE, "")
LINES = [Line("/at/model.py", number) for number in range(10, 18)]
CONTEXTS = (
    (replace(LINES[0], statement=((10, "with no_grad():"), (11, "    y = x.t()"))), "no_grad"),
    (replace(LINES[4], statement=((14, "with inference_mode(): pass"),)), "inference_mode"),
)


def part(name, parent=None):
    return ModuleCall(f"fn.{name}", f"fn.{name}", name.title(), parent, 0, LINES[7], ((0, "grad"),))


@pytest.fixture
def run(make_run):
    made = make_run([MODEL], env="env")
    made.findings = [replace(made.findings[0], outcome=FAULTY, mismatch=GAINED)]
    return made


@pytest.fixture
def on_workers(made_up_pool, run):
    """`gives` has the text that was added to the model and the runner, and gives an outcome."""

    def go(step, gives, survey, **changes):
        def outcome(task, runner, fresh):
            if isinstance(task, ListParts):
                return replace(SOUND, survey=survey)
            return gives(task.source.removeprefix(MODEL.source), runner)

        with Engine(Resources(jobs=1), made_up_pool(outcome)) as engine:
            return step(engine, replace(run.findings[0], **changes))

    return go


@pytest.fixture
def narrowed(on_workers):
    def go(is_faulty, survey):
        def step(engine, finding):
            return locate.narrowed(engine, finding, "/at").location

        return on_workers(step, lambda added, _: FAULTY if is_faulty(added) else SOUND, survey)

    return go


def test_the_innermost_module_that_shows_it_is_named(narrowed):
    parts = (part("body"), part("body.mlp", 0), part("body.mlp.act", 1), part("head"))
    found = narrowed(lambda added: "'fn.body'" in added or "'fn.body.mlp'" in added, Survey(parts))
    assert (found.module, found.source, found.what) == ("body.mlp", "model.py:17", "call")
    assert "focus_on" in found.smaller.witness.source


def test_the_line_is_that_of_the_context_without_which_it_is_gone(narrowed):
    found = narrowed(lambda added: ", 14)" not in added, Survey(contexts=CONTEXTS))
    assert (found.source, found.what, found.smaller) == ("model.py:14", "inference_mode", None)


@pytest.mark.parametrize("first", [1, 4, 8])
def test_with_no_such_context_it_is_the_first_statement_that_differs(narrowed, first):
    def is_faulty(added):
        return "cut_short" not in added or int(added.rpartition(", ")[2].strip(")\n")) >= first

    found = narrowed(is_faulty, Survey(contexts=CONTEXTS, statements=tuple(LINES)))
    assert (found.source, found.what) == (f"model.py:{9 + first}", "operation")


def with_fix(engine, finding):
    return fixes.fix_of(remedy.with_fix_tried(engine, finding, "/at"))


@pytest.mark.parametrize(
    ("change", "printed"),
    [
        (
            Change(setting="torch.a.config.b.c", value=False),
            ["import torch.a.config\n\ntorch.a.config.b.c = False"],
        ),
        (
            Change(context="inference_mode", by="no_grad"),
            ["import torch", "with torch.no_grad(): pass"],
        ),
        (Change(detach=True), ["    y = x.t().detach()"]),
        (Change(strict=True), [""]),
    ],
)
@pytest.mark.parametrize(("then", "said"), [(SOUND, "removed the fault."), (FAULTY, "not work")])
def test_the_printed_fix_is_what_is_tried(on_workers, change, printed, then, said):
    def gives(added, runner):
        is_it = printed[-1] in added if printed[-1] else runner == "export_strict"
        return then if is_it else Outcome(Status.INVALID, "")

    entry, location = Known("it", change=change), Location(what="no_grad")
    fix = on_workers(with_fix, gives, Survey(contexts=CONTEXTS), known=entry, location=location)
    assert [code for _, code in fix.steps] == printed
    assert said in fix.tried


def test_a_fix_that_fails_gives_way_to_the_setting_that_removes_the_fault(on_workers):
    fix = on_workers(
        with_fix,
        lambda added, _: SOUND if "torch.b = False" in added else FAULTY,
        Survey(),
        known=Known("it", change=Change(strict=True)),
        diagnosis=Diagnosis(goes_away_with="torch.b = False"),
    )
    assert fix.steps[0][1].endswith("torch.b = False")


def test_a_fix_that_fits_no_line_is_not_tried_and_a_setting_must_be_a_name(on_workers):
    entry = Known("it", change=Change(context="no_grad", by="inference_mode"))
    assert "not tried" in on_workers(with_fix, lambda *_: SOUND, Survey(), known=entry).tried
    entry = Known("it", change=Change(setting="torch.a = print(); b", value=1))
    assert on_workers(with_fix, lambda *_: SOUND, Survey(), known=entry) is None


@pytest.mark.parametrize(("what", "is_guessed"), [("no_grad", False), ("operation", True)])
def test_the_entry_of_a_twin_is_certain_only_by_its_context(
    on_workers, run, tmp_path, what, is_guessed
):
    (file := tmp_path / "known.toml").write_text(
        '[[known]]\nname = "views"\nlabel = "bug"\nrunner = "aot_eager"\nfirst_seen = "2.6"\n'
        'reason = "r"\nsymptom = "requires_grad"\ntrigger = ["no_grad", "view"]\n'
    )
    (entry,) = known.load(file)
    entry.is_built_in = True

    def gives(text, runner):
        has_both = not text or ("no_grad" in text and ".t()" in text)
        return FAULTY if has_both and runner == "aot_eager" else SOUND

    def step(engine, finding):
        return remedy.labelled_as_its_twin(engine.evaluate, run, finding, [entry])

    finding = on_workers(step, gives, Survey(), location=Location(what=what))
    assert (finding.known.name, finding.is_label_guessed) == ("views", is_guessed)


def test_an_experiment_keeps_the_files_lines_and_takes_any_path_as_text():
    odd = [Line('/it\'s "é"\n.py', 3)]
    for case in (
        experiments.without_context(MODEL, odd[0]),
        experiments.with_lines(MODEL, {odd[0].file: {3: "pass"}}),
        experiments.cut_short(MODEL, odd, 1),
    ):
        assert case.source.startswith(MODEL.source)
        texts = {n.value for n in ast.walk(ast.parse(case.source)) if isinstance(n, ast.Constant)}
        assert odd[0].file in texts
