"""A finding as a draft of a bug report."""

import functools
import re

import jinja2

from gradharness.core.finding import Finding
from gradharness.core.text import in_markdown, title_in_markdown
from gradharness.store.run import Run


def draft(finding: Finding, run: Run, script: str, warning: str) -> str:
    info = run.targets[finding.target]
    return _template().render(
        finding=finding, mismatch=finding.mismatch, info=info, script=script, warning=warning
    )


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


@functools.cache
def _template() -> jinja2.Template:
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
    return environment.get_template("draft.md.j2")
