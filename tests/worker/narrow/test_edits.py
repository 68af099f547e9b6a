"""Edits of loaded code, which need no compiler."""

import runpy
import textwrap

import pytest
import torch

from gradharness.core.finding import Change, Location
from gradharness.core.survey import Line
from gradharness.triage import fixes
from gradharness.worker.narrow import edits

X = torch.ones(2, requires_grad=True)


@pytest.fixture
def load(tmp_path):
    """The file, its `fn`, and the number of the line that is marked."""

    def run(text, newline="\n"):
        text = "import contextlib\nimport torch\n" + textwrap.dedent(text)
        (file := tmp_path / "my model.py").write_text(text, "utf-8-sig", newline=newline)
        marked = [n for n, line in enumerate(text.split("\n"), 1) if line.endswith("# here")]
        return str(file), runpy.run_path(str(file))["fn"], *marked

    return run


CONTEXTS = {
    "block": """
        def fn(x):
            with torch.no_grad():  # here
                return x * 2
    """,
    "one line": """
        def fn(x):
            é = 2
            with torch.inference_mode(): return x * é  # here
    """,
    "in brackets": """
        def fn(x):
            with (  # here
                torch.no_grad(),
                contextlib.nullcontext(),
            ):
                return x * 2
    """,
    "stored in a closure": """
        def make(context):
            def fn(x):
                with context:  # here
                    return x * 2
            return fn
        fn = make(torch.no_grad())
    """,
    "decorator": """
        class Model(torch.nn.Module):
            @torch.no_grad()  # here
            def forward(self, x):
                return x * 2
        fn = Model()
    """,
    "exit stack": """
        def fn(x):
            with contextlib.ExitStack() as stack:
                stack.enter_context(torch.no_grad())  # here
                return x * 2
    """,
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("form", CONTEXTS)
def test_a_context_is_taken_away(load, form, newline):
    file, fn, line = load(CONTEXTS[form], newline)
    assert not fn(X).requires_grad
    edits.remove_context(file, line)
    assert fn(X).requires_grad


def pasted(file, line, name, change, way=0):
    """Makes the edit that a report would print, and gives its steps."""
    context = Line(file, line, statement=edits.lines_of_statement(file, line)), name
    edit = list(fixes.edits(change, Location(what=name), [context], ""))[way]
    edits.replace_lines(file, edit.lines[file])
    return [code for _, code in edit.steps]


@pytest.mark.parametrize(
    ("form", "printed"),
    [
        ("block", "    with torch.inference_mode():  # here"),
        ("decorator", "    @torch.inference_mode()  # here"),
    ],
)
def test_a_context_is_swapped_by_the_printed_line(load, form, printed):
    file, fn, line = load(CONTEXTS[form], "\r\n")
    change = Change(context="no_grad", by="inference_mode")
    assert pasted(file, line, "no_grad", change) == [printed]
    assert fn(X).is_inference()


@pytest.mark.parametrize("way", [0, 1])
def test_the_results_of_a_block_are_detached_by_the_printed_lines(load, way):
    file, fn, line = load("""
        def fn(x):
            with torch.enable_grad():  # here
                é, b = x * 2, x.add(
                    3
                )
            return é, b, x * 4
    """)
    printed = pasted(file, line, "enable_grad", Change(detach=True), way)
    assert [out.requires_grad for out in fn(X)] == [False, False, True]
    assert way or printed == ["        é, b = (x * 2).detach(), x.add(", "        ).detach()"]


@pytest.mark.parametrize(("count", "made"), [(1, [2]), (2, [2, 3]), (4, [2, 3, 6, 7])])
def test_a_call_is_cut_short_in_a_helper_or_a_loop(load, count, made):
    file, fn, *lines = load("""
        def helper(x):
            return x * 2  # here
        def fn(x):
            for _ in range(5):
                x = (  # here
                    helper(x) + 1
                )
            return x
    """)
    shorter = edits.cut_short(fn, [(file, line) for line in lines], count)
    assert [[out[0].item() for out in shorter(X)] for _ in range(2)] == [made] * 2
