"""A finding as a draft of a bug report, under the headings of the project at fault."""

import functools
import re

import jinja2

from gradharness.core.finding import Finding
from gradharness.core.result import Remarks
from gradharness.core.text import in_markdown, title_in_markdown
from gradharness.repro.projects import project_of
from gradharness.store.presence import presence
from gradharness.store.run import Run
from gradharness.triage.account import account
from gradharness.triage.diagnose import built_on
from gradharness.worker.compare.aspects import kind_of


def draft(finding: Finding, run: Run, script: str, warning: str) -> str:
    said = account(finding, run)
    finding = finding.smallest  # which is what the script shows
    project = project_of(finding.target.runner)
    text = (
        _templates()
        .get_template(f"{project.template}.md.j2")
        .render(
            finding=finding,
            said=said,
            mismatch=finding.mismatch,
            found=finding.diagnosis,
            above=_above(finding),
            remarks=finding.outcome.remarks or Remarks(),
            silent=kind_of(finding.symptom).silent,
            presence=presence(run, [other for other in run.findings if other.id == finding.id]),
            info=run.targets[finding.target],
            project=project,
            script=script,
            warning=warning,
        )
    )
    return text.rstrip() + "\n"


def _above(finding: Finding) -> list[tuple[str, str]]:
    """What the runners that stand on the one at fault give, as far as that was tried."""
    found = finding.diagnosis
    if found.stored or not found.tried_on:
        return [(runner, "not run") for runner in built_on(finding.target.runner)]
    return [
        (runner, "the same symptom" if runner in found.hits else "not this symptom")
        for runner in dict.fromkeys([*built_on(finding.target.runner), *found.hits])
    ]


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gradharness.repro"),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "fenced": _fenced,
        "markdown": in_markdown,
        "title_in_markdown": title_in_markdown,
    }
    return environment
