import os
import shutil
from dataclasses import replace

import pytest

from gradharness.core.finding import Diagnosis, State
from gradharness.report import grouped
from gradharness.report.sections import findings
from gradharness.report.write import write_reports

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not BROWSER and not os.getenv("CI"):
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as running:
        yield running.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def show(browser, tmp_path, monkeypatch):
    """Opens a run's page, on which a finding is folded if its title says "old"."""
    problems, contexts = [], []

    def causes(run):
        return [
            replace(group, folded="deprecated" * ("old" in group.first.title))
            for group in grouped.causes(run)
        ]

    monkeypatch.setattr(findings, "causes", causes)

    def open_report(run, at="", **options):
        write_reports(run, tmp_path)
        permissions = ["clipboard-read", "clipboard-write"]
        contexts.append(browser.new_context(permissions=permissions, **options))
        page = contexts[-1].new_page()
        address = (tmp_path / "index.html").as_uri()
        page.set_default_timeout(15_000)
        page.on("pageerror", problems.append)
        page.on("request", lambda r: r.url.startswith(address) or problems.append(r.url))
        page.goto(address + at)
        return page

    yield open_report
    for context in contexts:
        context.close()
    assert problems == []


@pytest.fixture
def mixed_run(make_run, user_case):
    """Two new findings and three accepted. Two of the five also hit inductor."""
    names = ["fresh", "old_fresh", "teacher", "old_teacher", "old_student"]
    fine = [user_case(f"fine_{number}") for number in range(60)]
    run = make_run(list(map(user_case, names)), fine, runners=("aot_eager", "inductor"))
    run.findings = [
        replace(
            finding,
            state=State.NEW if "fresh" in finding.title else State.ACCEPTED,
            diagnosis=Diagnosis(hits=("inductor",) * ("teacher" in finding.title)),
        )
        for finding in run.findings
    ]
    return run
