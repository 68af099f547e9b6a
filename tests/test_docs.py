"""The examples in the docs do what the docs say."""

import re
from pathlib import Path

from gradharness.collect import collect
from gradharness.generate import SUITES
from gradharness.generate.constructs import CONSTRUCTS

DOCS = Path(__file__).parent.parent / "docs"


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


def test_the_example_case_and_known_difference(cli, tmp_path):
    (tmp_path / "distill.py").write_text(example("cases.md", "python"))
    (tmp_path / "known.toml").write_text(example("triage.md", "toml"))
    run = cli(tmp_path, *example("cases.md", "sh").split()[1:], "--known", "known.toml")
    (finding,) = run.table("findings").itertuples()
    assert finding.title.startswith("export: distill gives teacher.weight a gradient")
    assert finding.known == "export drops inference_mode in our teacher"


def test_the_example_runner(cli, tmp_path, write_case):
    (tmp_path / "tracer.py").write_text(example("development.md", "python"))
    metadata = tmp_path / "tracer-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: tracer\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[gradharness.runners]\nfx = tracer:SymbolicTrace")
    write_case("plain.py", "def fn(x): return x * 2")
    write_case("branch.py", "def fn(x): return x if x.sum() > 0 else -x")
    write_case("block.py", "def fn(x):\n    with torch.no_grad(): return x * 2")
    run = cli(tmp_path, "run", "cases", "--runner", "fx", PYTHONPATH=str(tmp_path))
    assert run.statuses() == {"plain": "agree", "branch": "unsupported", "block": "mismatch"}


def test_the_stated_sizes_of_the_suites():
    text = (DOCS / "suites.md").read_text()
    for name in SUITES:
        assert re.search(rf"\| `{name}` \|.*\| {len(collect([], name, None, 0).cases):,} \|", text)


def test_every_construct_is_listed():
    text = (DOCS / "suites.md").read_text()
    assert [construct for construct in CONSTRUCTS if f"`{construct}`" not in text] == []
