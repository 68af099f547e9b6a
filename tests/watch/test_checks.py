"""What `watch` says of each scene in `programs/`, and that the program cannot tell it was there."""

import ast
import functools
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from gradharness.store import journal

pytestmark = pytest.mark.integration

PROGRAMS = Path(__file__).with_name("programs")


def scenes(program):
    body = ast.parse((PROGRAMS / f"{program}.py").read_text()).body
    found = (n for n in body if "scene" in map(ast.unparse, getattr(n, "decorator_list", ())))
    return [pytest.param(node, id=node.name) for node in found]


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    @functools.cache
    def play(program):
        out = tmp_path_factory.mktemp(program) / "out"
        watch = ["-m", "gradharness", "watch", "--narrow=0", f"--out={out}"]

        def run(before):
            command = [sys.executable, *before, f"{program}.py"]
            environ = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
            return subprocess.run(
                command, cwd=PROGRAMS, env=environ, capture_output=True, text=True
            )

        with ThreadPoolExecutor() as pool:
            alone, watched = pool.map(run, [[], watch])
        assert alone.returncode == 0, alone.stderr
        return SimpleNamespace(alone=alone, watched=watched, run=journal.read(out))

    return play


def outcomes(done, scene):
    """Of all that the scene compiles and calls, or else of what it only compiles."""
    lines = range(scene.lineno, scene.end_lineno + 1)
    results = done.run.ordered_results
    found = [r.outcome for r in results if int(r.case.split(":")[1].partition("#")[0]) in lines]
    assert found, done.watched.stderr
    return [outcome for outcome in found if outcome.in_program.calls_made] or found


@pytest.mark.parametrize(
    ("program", "status"), [("sound", 0), ("faulty", 1), ("unjudged", 2), ("inductor", 2)]
)
def test_the_program_cannot_tell(played, program, status):
    done = played(program)
    alone, watched = (
        [line for line in each.stdout.splitlines() if line.startswith("SHOWN")]
        for each in (done.alone, done.watched)
    )
    assert len(alone) >= len(scenes(program))
    assert watched == alone
    assert done.watched.returncode == status, done.watched.stdout
    assert "the check failed" not in done.watched.stdout


@pytest.mark.parametrize("scene", scenes("sound"))
def test_sound_code_agrees(played, scene):
    for outcome in outcomes(played("sound"), scene):
        assert (outcome.status, outcome.mismatches) == ("agree", ()), outcome.detail
        checks = [check for check in outcome.in_program.checks if check.reason == "scheduled"]
        assert (checks[-1].scope, checks[-1].status) == (ast.get_docstring(scene), "agree"), (
            outcome.detail
        )
        assert "gradients were not compared" not in outcome.detail
        if "train(" in ast.unparse(scene):
            assert checks[-1].has_gradients


@pytest.mark.parametrize("scene", scenes("faulty"))
def test_a_fault_is_found_in_the_first_check_that_can_show_it(played, scene):
    symptom, call, scope = ast.get_docstring(scene).split()
    done = played("faulty")
    outcome = outcomes(done, scene)[-1]
    calls = [m.call for m in outcome.mismatches if str(m.symptom) == symptom]
    assert calls[:1] == [int(call)], outcome
    assert [c.scope for c in outcome.in_program.checks if c.call == int(call)] == [scope]


@pytest.mark.parametrize("scene", scenes("unjudged"))
def test_what_cannot_be_judged_neither_agrees_nor_differs(played, scene):
    status, reason = ast.get_docstring(scene).split(": ")
    (outcome,) = outcomes(played("unjudged"), scene)
    assert (outcome.status, reason in outcome.detail) == (status, True), outcome.detail
    assert not (outcome.extent and outcome.extent.share and status == "not_compiled")


@pytest.mark.parametrize("scene", scenes("inductor"))
def test_draws_are_judged_under_inductors_own_stream(played, scene):
    (outcome,) = outcomes(played("inductor"), scene)
    assert outcome.status == ast.get_docstring(scene), outcome.detail
    assert ("fallback_random = True" in outcome.detail) == (outcome.status == "inconclusive")


def test_a_mismatch_is_printed_as_it_is_found(played):
    assert re.search(
        "differs from eager in the gradient of .* 32nd call", played("faulty").watched.stderr
    )


def test_calls_are_counted_but_recomputations_are_not(played):
    for scene in (each.values[0] for each in scenes("sound") if "checkpoints" in each.id):
        (outcome,) = outcomes(played("sound"), scene)
        assert outcome.in_program.calls_made == 3


def test_a_new_graph_has_the_next_call_checked_whole(played):
    (scene,) = (each.values[0] for each in scenes("faulty") if "new_length" in each.id)
    (outcome,) = outcomes(played("faulty"), scene)
    later = [(check.call, check.reason, check.scope) for check in outcome.in_program.checks[3:]]
    assert later == [(5, "new graph", "graphs"), (6, "after a new graph", "call")]
