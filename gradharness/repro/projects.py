"""Where each runner's faults are reported, and how that project writes its tests."""

from dataclasses import dataclass

from gradharness.core import runner_names

_PYTORCH = "https://github.com/pytorch/pytorch/issues/new?template="
_COMPILER_FORM = _PYTORCH + "pt2-bug-report.yml"


@dataclass(frozen=True)
class Project:
    # In `templates`. Its headings are those of the project's own form.
    template: str
    new_issue: str = ""
    # The module that has its TestCase and run_tests. Without one, a test is a pytest function.
    test_case: str = ""
    # The label that heads each of PyTorch's test files.
    owner: str = ""


_EXPORT = Project("compiler", _COMPILER_FORM, "torch._dynamo.test_case", "oncall: export")
# By the module of the runner's class.
_PROJECTS = {
    ".dynamo": Project("compiler", _COMPILER_FORM, "torch._dynamo.test_case", "oncall: pt2"),
    ".export": _EXPORT,
    ".aot_inductor": _EXPORT,
    ".script": Project(
        "torch", _PYTORCH + "bug-report.yml", "torch.testing._internal.common_utils", "oncall: jit"
    ),
    ".thunder": Project(
        "thunder",
        "https://github.com/Lightning-AI/lightning-thunder/issues/new?template=bug_report.md",
    ),
}
_UNKNOWN = Project("compiler")


def project_of(runner: str) -> Project:
    if runner.startswith(runner_names.COMPILE_PREFIX):
        return _UNKNOWN
    return _PROJECTS.get(runner_names.spec(runner).implementation.partition(":")[0], _UNKNOWN)
