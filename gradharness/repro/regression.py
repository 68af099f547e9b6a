"""A finding as a regression test, in the style of the project at fault."""

import ast
import re

from gradharness.core.finding import Finding
from gradharness.grammar.code import indent
from gradharness.repro import script
from gradharness.repro.projects import project_of
from gradharness.repro.side import Side
from gradharness.repro.subject import Subject
from gradharness.store.run import Run
from gradharness.worker.compare.aspects import kind_of

_SETTING = re.compile(r"(torch\._\w+\.config)\.([\w.]+) = (\w+)( +#.*)?")
_NAME_WORDS = 10


def regression_test(finding: Finding, run: Run) -> str:
    project, subject = project_of(finding.target.runner), script.subject_of(finding, run)
    side, setup = script.side_of(finding, run, subject)
    patches = [f'@{s[1]}.patch("{s[2]}", {s[3]})' for s in map(_SETTING.fullmatch, setup) if s]
    setup = [line for line in setup if not _SETTING.fullmatch(line)]
    # What comes before an import may be a patch that it needs. And once torch's test cases have
    # been imported, the flags of its backends can no longer be assigned.
    early = [
        at + 1 for at, line in enumerate(setup) if re.match(r"import |from |torch\.back", line)
    ]
    head, setup = setup[: max(early, default=0)], setup[max(early, default=0) :]
    own = [*subject.code, *_apart(setup), "", *side.function(looped=False)]
    checks = _checks(finding, run, side, bool(project.test_case))
    if _can_nest(finding, subject, own):
        outer, body = [], [*own[own[0] == "" :], "", *checks]
    else:
        outer, body = own, checks
    name = "_".join(re.findall(r"[a-z0-9_]+", finding.title.lower())[:_NAME_WORDS])
    test = [*patches, f"def test_{name}({'self' * bool(project.test_case)}):", *indent(body)]
    end = ["sys.exit(pytest.main([__file__]))"]
    framework = ["import pytest"]
    if project.test_case:
        test, end = ["class ReproTests(TestCase):", *indent(test)], ["run_tests()"]
        framework = [f"from {project.test_case} import TestCase, run_tests"]
    if any(script.REFERENCE in line for line in checks):
        end[:0] = script.AS_REFERENCE
    after = [*framework, "", "", *test, "", "", 'if __name__ == "__main__":', *indent(end)]
    if not outer:
        return _text(finding, subject, [], [*head, *after])
    return _text(
        finding, subject, subject.code, [*_apart(head), *outer[len(subject.code) :], "", *after]
    )


def _text(finding: Finding, subject: Subject, code: list[str], after: list[str]) -> str:
    owner = project_of(finding.target.runner).owner
    lines = [
        *[f'# Owner(s): ["{owner}"]'] * bool(owner),
        script.comment(finding.title),
        *script.assembled(finding, subject, subject.prelude, code, after),
    ]
    return "\n".join(line if line.strip() else "" for line in lines) + "\n"


def _apart(lines: list[str]) -> list[str]:
    return ["", *lines] if lines and lines[0] else lines


def _can_nest(finding: Finding, subject: Subject, lines: list[str]) -> bool:
    """Inside the test a global would become a closure's cell, which a compiler treats otherwise."""
    if not finding.witness.program or re.search(r"\bglobal|triton", "\n".join(lines)):
        return False
    body = ast.parse("\n".join(subject.code)).body
    return all(isinstance(node, ast.FunctionDef | ast.ClassDef) for node in body)


def _checks(finding: Finding, run: Run, side: Side, in_class: bool) -> list[str]:
    compiled = "run(compiled=True)"
    if not kind_of(finding.symptom).reading:
        survives = [
            "with contextlib.suppress(Exception):  # it need only return",
            f"    {compiled}",
        ]
        alarm = script.alarm(finding, run)
        return [*alarm, *survives, *["signal.alarm(0)"] * bool(alarm)]
    if side.reading.catches:
        raises = finding.symptom.kind.endswith("accepts")
        if in_class:
            return [f"self.assertIs{'Not' * raises}None({compiled})"]
        return [f"assert {compiled} is {'not ' * raises}None"]
    eager = "run(compiled=False)" if finding.witness.program else script.REFERENCE
    tolerance = script.tolerance(finding, side)
    if in_class:
        check = f"self.assertEqual({', '.join(filter(None, [compiled, 'expected', tolerance]))})"
    elif tolerance:
        check = f"torch.testing.assert_close({compiled}, expected, {tolerance}, equal_nan=True)"
    else:
        check = f"assert {compiled} == expected"
    return [f"expected = {eager}", check]
