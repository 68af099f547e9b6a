"""The tutorials work as they are written, and what a report says to paste can be pasted."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gradharness.report.resuming import resume_command
from gradharness.store import journal

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parent.parent
# An instruction, and the code that stands between it and the next line of words.
STEP = re.compile(r"(Add this at the top|Replace line (\d+))[^\n]*:\n\n(.*?)\n\n(?=[A-Z])", re.S)


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def is_shown(text, printed):
    return re.fullmatch(re.escape(text).replace(r"\.\.\.", ".*"), printed, re.S)


@pytest.fixture
def shell(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])

    def run(line, cwd=tmp_path):
        environ = os.environ | {"PATH": path}
        done = subprocess.run(
            line, shell=True, cwd=cwd, env=environ, capture_output=True, text=True
        )
        assert done.returncode == line.endswith("# exits 1"), done.stdout + done.stderr
        return done.stdout

    return run


def paste(printed, file):
    steps = STEP.findall(printed)
    assert steps, printed
    lines = file.read_text().split("\n")
    for _, number, code in steps:
        if number:
            lines[int(number) - 1] = code
    file.write_text("\n".join([*(code for _, number, code in steps if not number), *lines]))
    return [code for _, _, code in steps]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["training", "regression"])
def test_a_tutorial(name, shell, tmp_path):
    for language, text in blocks(f"docs/tutorial-{name}.md"):
        if language == "sh":
            *_, printed = map(shell, text.splitlines())
        elif language == "text":
            assert is_shown(text, printed), printed
        else:
            readme = next(text for language, text in blocks("README.md") if language == "text")
            assert is_shown(readme.replace("examples/watched/", "my_"), printed), printed
            assert printed.endswith("Exit 1: 1 new finding\n")  # though it shows at two lines
            assert paste(printed, tmp_path / "my_train.py") == [text.strip()]


@pytest.mark.slow
def test_the_fix_of_the_example_of_check_can_be_pasted(shell, tmp_path):
    example = next(text for language, text in blocks("docs/python.md") if language == "python")
    (file := tmp_path / "example.py").write_text(example.replace('"aot_eager", ', ""))
    assert paste(shell("python example.py"), file) == ["    with torch.no_grad():"]
    assert shell("python example.py").startswith("step: 1 agree; 0 findings")


def test_the_printed_command_resumes_a_run_from_any_folder(shell, tmp_path, write_case):
    for name in ("it's one.py", "-two.py", "three.py"):
        write_case(f"my files/{name}", "def fn(x):\n    return x * 2")
    shell("gradharness run 'cases/my files' --runner eager --shard 1/2 --skip repros --out 'a run'")
    file = tmp_path / "a run" / journal.NAME
    whole = journal.read(file.parent)
    assert resume_command(whole) == ""
    file.write_text(file.read_text().rpartition('{"result":')[0])
    shell(resume_command(journal.read(file.parent)), cwd="/")
    resumed = journal.read(file.parent)
    assert (resumed.results.keys(), resumed.shortfalls) == (whole.results.keys(), [])
    assert file.read_text().count('{"run":') == 2
