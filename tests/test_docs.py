"""Every example in the README and the docs runs, and does what they say."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from gradharness.collect.cases import collect
from gradharness.grammar import SUITES
from gradharness.grammar.constructs import PAIRED
from gradharness.grammar.constructs.histories import NAMED

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SET_UP = "python3 -m venv .venv && .venv/bin/pip install nox && .venv/bin/"
IN_THIS_ENVIRONMENT = ["--no-venv", "--no-install", "--"]
SLOW = (
    *("README.md", "baselines.md", "compilers.md", "findings.md"),
    *("nightly.md", "python.md", "watch.md"),
)
NARROWED = {
    "smoke": ["--shard=1/60", "--runner=dynamo"],
    "tests": ["tests/execute/test_slots.py"],
}


def blocks(page):
    """Each fenced block as (language, the file that its first line names, text)."""
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S):
        if text.startswith("# appended to "):  # test_records.py runs these
            continue
        named = re.match(r"# (\S+\.(py|toml))\n", text)
        yield language, named and named[1], text[named.end() if named else 0 :]


@pytest.fixture
def clone(tmp_path):
    """With the files that the docs show. One that the project has must be shown as it is."""
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "build", "dist", "latest", "nightly")
    folder = shutil.copytree(ROOT, tmp_path / "clone", ignore=unwanted)
    for _, name, text in (block for page in PAGES for block in blocks(page)):
        if name and not (folder / name).exists():
            (folder / name).write_text(text)
        assert not name or (folder / name).read_text() == text
    return folder


def command(line):
    """The line as a command for this environment, and the statuses that it may exit with."""
    program, *words = shlex.split(line.removeprefix(SET_UP), comments=True)
    statuses = [1] if line.endswith("# exits 1") else [0]
    if program == "nox":
        words += [*IN_THIS_ENVIRONMENT, *NARROWED[words[-1]]]
    elif program == "pip":
        words += ["--target=site"] if "examples" in line else ["--dry-run"]
    elif line.endswith("# needs a GPU"):
        statuses = [0] if torch.cuda.is_available() else [2]
    elif "--suite" in words:
        # A shard that is to fail must be large enough to hold a fault.
        words += ["--shard=1/250" if statuses == [1] else "--shard=1/1000"]
    return [sys.executable, "-m", program, *words], statuses


def example_pages():
    for page in filter(lambda page: any(blocks(page)) and "tutorial" not in page.name, PAGES):
        yield pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in SLOW))


@pytest.mark.parametrize("page", list(example_pages()))
def test_the_examples(page, clone):
    def run(arguments, statuses=(0,)):
        environ = os.environ | {"PYTHONPATH": str(clone / "site")}
        done = subprocess.run(arguments, cwd=clone, env=environ, capture_output=True, text=True)
        assert done.returncode in statuses, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout

    printed = None
    for language, name, text in blocks(page):
        if language == "sh":
            for line in text.splitlines():
                run(*command(line))
            printed = None
        elif language == "python" and not name:
            (clone / "example.py").write_text(text)
            printed = run([sys.executable, "example.py"])
        elif language == "text" and printed is not None:
            assert re.fullmatch(re.escape(text).replace(r"\.\.\.", ".*"), printed), printed
        else:
            assert name or language == "text", f"no test runs this block:\n{text}"
    if page.name == "baselines.md":
        assert "in our teacher" in (clone / "reports" / "first" / "findings.csv").read_text()


def test_the_stated_sizes_of_the_suites():
    text = (ROOT / "docs" / "suites.md").read_text()
    for name in set(SUITES) - {
        "operators",
        "deep",
        "known",
    }:  # which grow
        assert re.search(rf"\| `{name}` \|.*\| {len(collect([], name).cases):,} \|", text)


def test_every_construct_and_model_is_listed():
    models = [case.id.rpartition("/")[2] for case in collect([], "models").cases]
    constructs = [each.name for each in PAIRED if each.name not in NAMED]
    for page, names in (("suites.md", constructs), ("histories.md", NAMED), ("models.md", models)):
        text = (ROOT / "docs" / page).read_text()
        assert [name for name in names if f"`{name}`" not in text] == []
