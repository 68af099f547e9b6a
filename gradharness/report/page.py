"""index.html: one file that needs no network."""

import re
from pathlib import Path
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers.python import PythonLexer

from gradharness.core.runner_specs import as_the_user_named_it
from gradharness.core.text import counted
from gradharness.report import overview
from gradharness.report.gaps import gaps, scope
from gradharness.report.resuming import resume_command
from gradharness.report.sections import checks, findings, headline, heat, legend, results
from gradharness.report.tables import Tables
from gradharness.repro.prove import instead
from gradharness.store.run import Run

_MOST_HIGHLIGHTED = 20_000


def render(
    run: Run, tables: Tables, scripts: dict[str, str], drafts: dict[str, str], out: Path
) -> str:
    listing = findings.listing(run)
    shared = {
        "run": run,
        "headline": headline.headline(run, listing),
        "legend": legend,
        "listing": listing,
        "checks": checks.cards(run),
        "frame": checks,
        "scripts": scripts,
        "drafts": drafts,
        "instead": lambda finding: instead(finding, run, out),
        "gaps": gaps(run),
    }
    if run.header.arguments.watched:
        return _environment().get_template("watch.html.j2").render(shared)
    places, template = heat.places(run), _environment().get_template("index.html.j2")
    return template.render(
        shared,
        scope=scope(run),
        resume=resume_command(run),
        counts=overview.status_counts(run, tables),
        maps=heat.maps(run, places),
        index=results.index(run, places),
        details=results.details(run),
    )


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gradharness.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals["address"] = _address
    environment.filters.update(
        highlight=_highlight,
        compiler=as_the_user_named_it,
        with_code=_with_code,
        counted=counted,
        number="{:,}".format,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def _address(section: str, **filters: str) -> str:
    """Of a view of the page, as scripts/address.js reads it."""
    return f"#{section}?{urlencode({key: value for key, value in filters.items() if value})}"


def _highlight(source: str) -> Markup:
    if len(source) > _MOST_HIGHLIGHTED:
        return Markup.escape(source)
    return Markup(highlight(source, PythonLexer(), HtmlFormatter(nowrap=True)))


def _with_code(text: str) -> Markup:
    """Titles and reasons put code between backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(Markup.escape(text))))
