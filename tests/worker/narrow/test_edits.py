"""Edits of loaded code, which need no compiler."""

import runpy
import textwrap

import pytest
import torch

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
    edits.replace_context(file, line)
    assert fn(X).requires_grad


@pytest.mark.parametrize("form", ["block", "decorator"])
def test_a_context_is_swapped(load, form):
    file, fn, line = load(CONTEXTS[form])
    edits.replace_context(file, line, "inference_mode")
    assert fn(X).is_inference()


def test_the_results_of_a_block_are_detached(load):
    file, fn, line = load("""
        def fn(x):
            with torch.enable_grad():  # here
                a, b = x * 2, x * 3
            return a, b, x * 4
    """)
    edits.detach_results(file, line)
    assert [out.requires_grad for out in fn(X)] == [False, False, True]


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
