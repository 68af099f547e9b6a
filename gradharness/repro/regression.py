"""A finding as a regression test, in the style of the project at fault."""

import re

from gradharness.core.finding import Finding
from gradharness.grammar.code import indent
from gradharness.repro import script
from gradharness.repro.projects import project_of
from gradharness.repro.run_function import SUPPRESSED, RunFunction
from gradharness.store.run import Run
from gradharness.worker.compare.aspects import kind_of

_NAME_WORDS = 10
_COMPILED = "run(compiled=True)"


def regression_test(finding: Finding, run: Run) -> str:
    """The repro, with a test in place of its last lines."""
    project = project_of(finding.target.runner)
    name = "test_" + "_".join(re.findall(r"[a-z0-9_]+", finding.title.lower())[:_NAME_WORDS])

    def ending(side: RunFunction) -> list[str]:
        blocks, checks = _checks(finding, run, side)
        if project.test_case:
            # Imported this late, since it forbids the assignments that the lines above may make.
            framework = f"from {project.test_case} import TestCase, run_tests"
            test = ["class ReproTests(TestCase):", *indent([f"def {name}(self):", *indent(checks)])]
            main = "run_tests()"
        else:
            framework, test = "import pytest", [f"def {name}():", *indent(checks)]
            main = 'sys.exit(pytest.main([__file__, "-p", "no:cacheprovider"]))'
        return [*blocks, framework, "\n".join(test), f'if __name__ == "__main__":\n    {main}']

    owner = [f'# Owner(s): ["{project.owner}"]'] if project.owner else []
    return script.assembled(finding, run, [*owner, script.comment(finding.title)], [], ending)


def _checks(finding: Finding, run: Run, side: RunFunction) -> tuple[list[str], list[str]]:
    """The blocks that the test needs before it, and its body."""
    if not kind_of(finding.symptom).reading:
        survives = [f"with {SUPPRESSED}:  # it need only return", f"    {_COMPILED}"]
        alarm = script.alarm(finding, run)
        return [], [*alarm, *survives, "signal.alarm(0)"] if alarm else survives
    if side.reading.catches:
        is_meant = "is not None" if finding.symptom.kind.endswith("accepts") else "is None"
        return [], [f"error = {_COMPILED}", f"assert error {is_meant}, error"]
    blocks, expecting = script.reference(finding)
    if tolerance := script.tolerance(finding, side):
        check = f"torch.testing.assert_close(actual, expected, {tolerance}, equal_nan=True)"
    else:
        check = 'assert actual == expected, f"{actual} is not {expected}"'
    return blocks, [*expecting, f"actual = {_COMPILED}", check]
