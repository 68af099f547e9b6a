"""A repro that is forked ends as it would in a new interpreter."""

import pytest

from gradharness.core.result import Target
from gradharness.core.task import RunScript

pytestmark = pytest.mark.integration


@pytest.mark.parametrize(
    ("text", "status", "printed"),
    [
        ("print(__name__, sys.argv[1:])", "agree", "__main__ ['--eager']"),
        ("print('differs', end=''); sys.exit(True)", "mismatch", "differs"),
        ("sys.exit('why')", "mismatch", "why"),
        ("sys.exit(3)", "error", ""),
        ("import os; os.abort()", "error", ""),
        ("torch._functorch.config.cse", "mismatch", "has no attribute 'config'"),
        ("import torch._functorch.config; torch._functorch.config.cse", "agree", ""),
        ("print(torch.compile(abs, backend='aot_eager')(-torch.ones(1)))", "agree", "[1.]"),
        ("import os; print(os.getenv('TRITON_INTERPRET'), 'is set')", "agree", "None is set"),
    ],
)
def test_a_script_gets_no_help_from_the_fork(engine, text, status, printed):
    script = RunScript(f"import sys\nimport torch\n{text}\n", arguments=("--eager",))
    outcome = engine.run(script, Target("eager", "cpu", "here"))
    assert outcome.status == status
    assert printed in outcome.detail


def test_one_that_sets_a_variable_does_so_before_torch_is_imported(engine):
    text = "import os, sys\nos.environ['A'] = '1'\nprint('torch' in sys.modules)\n"
    outcome = engine.run(RunScript(text), Target("eager", "cpu", "here"))
    assert outcome.detail == "False"
