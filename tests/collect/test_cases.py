import pytest

from gradharness.collect.cases import collect
from gradharness.core.errors import InputError

FINE = "def fn(x):\n    return x * 2"
INPUTS = "def make_inputs():\n    return (1,)\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_files_are_read_as_people_save_them(tmp_path, encoding):
    text = f"# coding: {'latin-1' if encoding == 'latin-1' else 'utf-8'}\nfn = 'é'\n"
    (tmp_path / "My Case.PY").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    (case,) = collect([tmp_path], None).cases
    assert (case.id, case.source) == ("My Case", text)


def test_a_module_that_a_case_imports_is_no_case(tmp_path, write_case):
    write_case("case.py", "from models import fn")
    (tmp_path / "cases" / "models.py").write_text("fn = abs")
    (tmp_path / "cases" / "forgotten.py").write_text("x = 1")
    ids = [case.id for case in collect([tmp_path / "cases"], None).cases]
    assert ids == ["case", "forgotten"]


def test_two_cases_cannot_share_a_name(write_case):
    paths = [write_case("a/case.py", FINE), write_case("b/case.py", FINE)]
    assert len(collect(paths[:1] * 2, None).cases) == 1
    with pytest.raises(InputError, match="both be called 'case'"):
        collect(paths, None)


@pytest.mark.parametrize(
    ("shared", "importing", "cases"),
    [
        (INPUTS, "from shared import make_inputs", ["case"]),
        (INPUTS, "from shared import *", ["case"]),
        ("make_inputs = lambda: ()  # for each fn", "import shared", ["case"]),
        ("fn = abs  # give it a make_inputs", "from shared import fn", ["case"]),
        (f"{INPUTS}fn = abs", "from shared import make_inputs", ["case", "shared"]),
        ("from case import *\nfn = abs", f"import shared\n{INPUTS}", ["case", "shared"]),
        ("def make_inputs(:", "from shared import make_inputs", ["case", "shared"]),
        (INPUTS, INPUTS, ["case", "shared"]),
    ],
)
def test_a_neighbour_is_a_case_only_if_it_is_a_whole_one(tmp_path, shared, importing, cases):
    (tmp_path / "shared.py").write_text(shared)
    (tmp_path / "case.py").write_text(f"{importing}\nfn = make_inputs = abs")
    assert [case.id for case in collect([tmp_path], None).cases] == cases


def test_the_known_suite_gives_each_example_to_the_runners_whose_entries_name_it():
    suite = collect([], "known")
    assert [case.id for case in suite.cases] == list(suite.only_for)
    assert set(suite.only_for["gen/view+update+break"]) == {"dynamo"}
    assert {"thunder"} <= set(suite.only_for["gen/mul+reinterpret+add"])
