"""Findings in users' own files, on the real compilers."""

import pytest

TEACHER = """
    from models import student, teacher

    def fn(x):
        with torch.inference_mode():
            target = teacher(x)
        return student(x) - target

    def make_inputs():
        return {"x": torch.randn(3, 2)}

    if __name__ == "__main__":
        raise SystemExit("a repro must not run this")
"""


def test_one_wrong_context_is_one_finding_on_the_base_compiler(
    cli, tmp_path, write_case, run_repro
):
    write_case("it's a teacher.py", TEACHER)
    models = "import torch\nteacher, student = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)"
    (tmp_path / "cases" / "models.py").write_text(models)
    run = cli(tmp_path, "run", "cases", "--runner", "reexport")
    (finding,) = run.table("findings").itertuples()
    assert (finding.runner, finding.severity, finding.grad_related) == ("export", "critical", True)
    assert "teacher.weight" in finding.title
    assert set(run.table("mismatches")["finding"]) == {finding.finding}
    assert run_repro(run.folder / finding.repro) == 1
    assert run_repro(run.folder / finding.repro, "--eager") == 0


def test_an_intended_difference_fails_a_users_case(cli, tmp_path, write_case):
    write_case("switch.py", "def fn(x):\n    torch.set_grad_enabled(False)\n    return x * 2")
    run = cli(tmp_path, "run", "cases", "--runner", "export_strict")
    assert run.table("findings").query("aspect == 'mode_after'")["label"].item() == "intended"
    assert run.code == 1


@pytest.mark.thunder
def test_a_fault_with_no_context_in_it_is_not_grad_related(cli, tmp_path, write_case, run_repro):
    case = """
        CALLS = ["grad"]
        def fn(x):
            with torch.no_grad():
                data = torch.ones(2)
            return x * 2, data * 2
    """
    write_case("sibling.py", case)
    run = cli(tmp_path, "run", "cases", "--runner", "thunder")
    (finding,) = run.table("findings").itertuples()
    assert not finding.grad_related
    assert "patched" in run.output
    assert run_repro(run.folder / finding.repro) == 1


@pytest.mark.usefixtures("repros_are_run")
@pytest.mark.slow
def test_a_users_repro_shows_each_kind_of_fault(cli, tmp_path, write_case):
    planted = {
        f"compile:planted:{a}": a for a in ("crash", "process_state", "mode_after", "gradient")
    }
    write_case("case.py", "CALLS = ['grad']\ndef fn(x): return x.t() * 2")
    findings = cli(tmp_path, "run", "cases", *(f"--runner={r}" for r in planted)).table("findings")
    assert sorted(zip(findings["runner"], findings["aspect"], strict=True)) == sorted(
        planted.items()
    )
    assert set(findings["repro_confirmed"]) == {"yes"}


@pytest.mark.slow
def test_a_repro_runs_the_case_as_the_harness_did(cli, tmp_path, write_case, run_repro):
    case = """
        import pathlib, random
        from project.settings import WIDTH
        CALLS = ["no_grad"] * 2
        scale = torch.full((1,), float((pathlib.Path(__file__).parent / "scale.txt").read_text()))
        fn = torch.nn.Linear(WIDTH, 1)
        fn.register_forward_hook(lambda module, args, output, by=scale: output * by)
        def make_inputs(): return (torch.full((WIDTH,), random.random()),)
    """
    write_case("module.py", case)
    (tmp_path / "cases" / "scale.txt").write_text("2")
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "settings.py").write_text("WIDTH = 3")
    run = cli(tmp_path, "run", "cases", "--runner=compile:planted:optional_value", PLANTED="1")
    script = run.folder / run.table("findings")["repro"].item()
    assert run_repro(script, plugins=True, PLANTED="1") == 1
    assert run_repro(script, plugins=True) == 0


@pytest.mark.parametrize(
    ("runner", "context", "name"),
    [("export", "inference_mode", "main"), ("compile:planted:requires_grad", "no_grad", "in")],
)
@pytest.mark.usefixtures("repros_are_run")
@pytest.mark.slow
def test_other_names_for_a_context_and_a_submodule(
    cli, tmp_path, write_case, runner, context, name
):
    case = f"""
        from torch import {context} as off
        from shared import make_inputs
        CALLS = ["grad"]
        parts = torch.nn.ModuleDict({{"{name}": torch.nn.Linear(2, 2)}})
        scale = torch.nn.Parameter(torch.ones(2))
        def fn(x, *, power):
            with off():
                target = parts["{name}"](x)
            return x**power * scale - target
    """
    write_case("case.py", case)
    write_case("shared.py", "def make_inputs(): return {'x': torch.rand(2), 'power': 2}")
    run = cli(tmp_path, "run", "cases", "--runner", runner)
    assert run.statuses() == {"case": "mismatch"}
    (finding,) = run.table("findings").itertuples()
    assert (finding.grad_related, finding.repro_confirmed) == (True, "yes")
    assert f"parts.{name}.weight" in finding.title


@pytest.mark.usefixtures("repros_are_run")
@pytest.mark.slow
def test_a_repro_forgets_the_gradients_that_tracing_left(cli, tmp_path, write_case):
    case = """
        CALLS, BACKWARD, layer = ["grad"], False, torch.nn.Linear(2, 1)
        def fn(x):
            (loss := layer(x).sum()).backward()
            return loss.detach()
        def make_inputs(): return (torch.ones(2),)
    """
    write_case("step.py", case)
    (finding,) = cli(tmp_path, "run", "cases", "--runner=trace").table("findings").itertuples()
    assert (finding.symptom, finding.repro_confirmed) == ("gradient:missing", "yes")


@pytest.mark.slow
def test_the_repro_of_state_that_an_earlier_backward_has_changed(cli, write_case, repros_are_run):
    text = """
        from torch.utils.checkpoint import checkpoint
        CALLS, norm = ["grad", "no_grad"], torch.nn.BatchNorm1d(2)
        def fn(x): return checkpoint(norm, x, use_reentrant=False)
    """
    case = write_case("recomputed.py", text)
    findings = cli(case.parent, "run", case, "--runner", "aot_eager").table("findings")
    assert findings[["aspect", "repro_confirmed"]].to_numpy().tolist() == [["mutation", "yes"]]


def test_the_repro_of_a_history_whose_export_fails(cli, write_case, repros_are_run):
    text = """
        def fn(x):
            if torch.compiler.is_compiling():
                raise KeyError("traced")
            return x * 2
        def history(fn): return fn(torch.ones(2))
    """
    case = write_case("unbuilt.py", text)
    findings = cli(case.parent, "run", case, "--runner", "export").table("findings")
    assert findings[["aspect", "repro_confirmed"]].to_numpy().tolist() == [["exception", "yes"]]
