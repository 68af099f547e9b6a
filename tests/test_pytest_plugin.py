import subprocess
import sys
from xml.etree import ElementTree

import pytest

from gradharness.core.case import curated_folder

pytestmark = pytest.mark.integration

KNOWN = """
[[known]]
name = "{case}"
label = "bug"
runner = "script"
torch = ">=2"
reason = "The decorator is ignored."
symptom = "requires_grad"
case = "{case}"
"""
FINE = "CALLS = ['grad']\ndef fn(x):\n    return x * 2"
DECORATED = "CALLS = ['grad']\n@torch.no_grad()\ndef fn(x):\n    return x * 2"


def outcomes(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "--junitxml=out.xml", *map(str, arguments)]
    command += ["--gradharness-skip=narrowing", "--gradharness-skip=diagnosis"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    found = {}
    for test in ElementTree.parse(folder / "out.xml").iter("testcase"):
        said = next(iter(test), None)
        kind = "passed" if said is None else said.get("type", said.tag).removeprefix("pytest.")
        found[test.get("classname").rpartition(".")[2], test.get("name")] = kind
    return found, done.stdout


def test_case_files_are_tests_under_xdist(tmp_path, write_case):
    write_case("fine.py", "from models import fn")
    (tmp_path / "cases" / "models.py").write_text("def fn(x):\n    return x * 2\n")
    (tmp_path / "cases" / "tool.py").write_text("for fn in 'ab':\n    raise SystemExit('no case')")
    (tmp_path / "cases" / "half.py").write_text("def fn(): ...\nopen('ran', 'w')")
    (tmp_path / "cases" / "test_own.py").write_text("def test_own(): assert True")
    write_case("known_bug.py", DECORATED)
    write_case("now_fixed.py", FINE)
    write_case("wrong.py", "CALLS = ['grad']\ndef fn(x):\n    return x * torch.jit.is_scripting()")
    write_case("declined.py", "def fn(x):\n    with torch.enable_grad():\n        return x * 2")
    write_case("broken.py", "def fn(x:")
    known = "".join(KNOWN.format(case=case) for case in ("known_bug", "now_fixed"))
    (tmp_path / "known.toml").write_text(known)
    options = ["--gradharness-runner=script", "--gradharness-known=known.toml"]
    found, output = outcomes(tmp_path, "--gradharness", "cases", "-n2", *options)
    assert found == {
        ("fine", "script"): "passed",
        ("known_bug", "script"): "xfail",
        ("now_fixed", "script"): "failure",
        ("wrong", "script"): "failure",
        ("declined", "script"): "skip",
        ("broken", "script"): "failure",
        ("half", "script"): "failure",
        ("test_own", "test_own"): "passed",
    }
    assert "does not define make_inputs" in output
    assert not (tmp_path / "ran").exists()
    assert "[XPASS(strict)] now_fixed now agrees on script" in output
    assert "Compiler at fault: script" in output


@pytest.mark.thunder
def test_a_curated_bug_is_expected_and_a_dead_runner_fails(tmp_path):
    options = ["--gradharness-runner=thunder", "--gradharness-runner=compile:planted:never_works"]
    case = curated_folder() / "decorator_hides_grad_mode.py"
    found, _ = outcomes(tmp_path, "--gradharness", case, *options)
    assert list(found.values()) == ["xfail", "failure"]


def test_it_costs_nothing_until_used(tmp_path, write_case):
    write_case("case.py", FINE)
    (tmp_path / "test_light.py").write_text(
        "import sys\n"
        "def test_light():\n"
        "    ours = {m for m in sys.modules if m.startswith(('gradharness', 'torch', 'pandas'))}\n"
        "    assert ours == {'gradharness', 'gradharness.pytest_plugin'}\n"
    )
    assert outcomes(tmp_path)[0] == {("test_light", "test_light"): "passed"}
