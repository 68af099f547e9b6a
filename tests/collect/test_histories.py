import pytest

from gradharness.collect import histories
from gradharness.collect.cases import requested
from gradharness.core.errors import InputError
from gradharness.core.request import Request
from gradharness.grammar.constructs.histories import HISTORIES, NAMED
from gradharness.grammar.printer import to_case

PLAIN = "def fn(x): return x.sin()\n"
MODEL = """
from types import SimpleNamespace
# Names that the histories use too.
inputs = head = loss = model = tensors = None
net = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Tanh())
SCALE, REPEATS = 0.5, 1
def fn(count, *, batch):
    count = count * SCALE * REPEATS
    return {"first": (hidden := net(batch) * count), "rest": [hidden.sin(), 3]}
def make_inputs(call, size=3):
    return SimpleNamespace(args=(2,), kwargs={"batch": torch.randn(2, size, requires_grad=True)})
"""


def cases(path, *names):
    return {case.id: case for case in requested(Request((path,), histories=names)).cases}


def test_a_file_gets_histories_only_when_asked(write_case):
    assert list(cases(write_case("a.py", PLAIN))) == ["a"]
    listing = write_case("a.py", PLAIN + "HISTORIES = ['retain_graph']")
    assert list(cases(listing, "Two_Forwards")) == ["a", "a@two_forwards", "a@retain_graph"]


def test_under_all_only_a_history_that_is_named_too_must_fit(write_case):
    found = cases(write_case("a.py", PLAIN), "all", "in_vmap")
    assert len(found) == 1 + len(NAMED)
    assert [name for name, case in found.items() if not case.optional] == ["a", "a@in_vmap"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("HISTORIES = ['retain_graph', 'twice']", "unknown history 'twice'. The histories are"),
        ("HISTORIES = list(range(2))", "must be a list of names"),
        ("HISTORIES = [3]", "must be a list of names"),
    ],
)
def test_a_bad_name_costs_its_own_row(write_case, line, cause):
    found = cases(write_case("a.py", PLAIN + line))
    (broken,) = (case for case in found.values() if case.defect)
    assert cause in broken.defect
    assert not found["a"].defect


def test_a_bad_name_with_no_file_is_refused():
    with pytest.raises(InputError, match="unknown history 'twice'"):
        requested(Request(fuzz=1, histories=("twice",)))


def test_a_case_that_was_written_out_with_a_history_gets_no_more(write_case):
    under = cases(write_case("a.py", PLAIN + "HISTORIES = ['chained']"))["a@chained"]
    assert not list(histories.of(under, ["all"]))


def test_the_plainer_cases_are_those_that_a_run_has(write_case):
    found = cases(write_case("a.py", PLAIN), "all")
    plainer = [(case.id, case.digest) for case in histories.plainer(found["a@two_forwards"])]
    assert plainer == [(name, found[name].digest) for name in ("a", "a@accumulation")]


@pytest.mark.parametrize("name", NAMED)
def test_each_history_runs_on_its_plainest_program(name):
    module, calls = to_case(HISTORIES[name].plainest()).load(), []
    if hasattr(module.fn, "register_forward_pre_hook"):
        module.fn.register_forward_pre_hook(lambda *_: calls.append(1))
        counted = module.fn
    else:
        counted = lambda *args: calls.append(1) or module.fn(*args)  # noqa: E731
    assert outcome(module.history, counted) == name.startswith(
        ("edit_input", "edit_par", "step_", "inference_input")
    )
    assert calls


@pytest.mark.parametrize("name", [name for name in NAMED if name != "each_output_freed"])
def test_each_history_runs_on_a_model_with_keywords_and_nested_outputs(write_case, name):
    module = cases(write_case("a.py", MODEL), name)[f"a@{name}"].load()
    provokes = name.startswith(("edit_", "step_", "inference_input"))
    assert outcome(vars(module)["__history__"], module.fn) == provokes


def outcome(history, fn):
    """Whether autograd refused what the history did."""
    try:
        history(fn)
    except RuntimeError as error:
        if "inplace operation" not in str(error) and "Inference tensors" not in str(error):
            raise
        return True
    return False
