"""The report in a real browser."""

import os
import shutil

import pytest

from gradharness.grammar.constructs import CONTEXTS, PAIRED
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import Block, Program, Step
from gradharness.report.write import write_reports

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
pytestmark = pytest.mark.skipif(
    not BROWSER and not os.getenv("CI"), reason="Chromium is not on PATH"
)


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as running:
        yield running.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def show(browser, tmp_path):
    problems = []

    def open_report(run, **options):
        write_reports(run, tmp_path)
        context = browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options)
        page = context.new_page()
        address = (tmp_path / "index.html").as_uri()
        page.on("pageerror", problems.append)
        page.on("request", lambda r: r.url.startswith(address) or problems.append(r.url))
        page.goto(address)
        return page

    yield open_report
    assert problems == []


def test_the_page_answers_in_order(show, make_run, smoke_cases):
    page = show(make_run(smoke_cases[:2], smoke_cases[2:]))
    assert page.locator("h1, h2").all_inner_texts() == [
        "✗ 2 new findings",
        "How each compiler does",
        "Findings",
        "What was not tested, and why",
        "All results",
    ]


def test_a_cell_of_the_heat_map_leads_to_its_cases(show, make_run, smoke_cases):
    (failing,) = (case for case in smoke_cases if case.id.startswith("gen/mul+around.no_grad"))
    page = show(make_run([failing], smoke_cases))
    page.locator(".heat a", has_text="1/1").click()
    expect(page.locator("#result-rows tr")).to_have_count(1)
    page.get_by_role("button", name=failing.id, exact=True).click()
    assert page.locator("#result-rows .source").inner_text() == failing.source
    page.locator("#result-place").click()
    expect(page.locator("#result-rows tr")).to_have_count(100)


def test_findings_can_be_searched_and_copied(show, make_run, user_case, tmp_path):
    page = show(make_run([user_case("teacher"), user_case("student")]))
    page.get_by_label("Search findings").fill("TEACH")
    expect(page.locator(".finding:visible")).to_have_count(1)
    page.locator(".finding:visible .copy").click()
    expect(page.locator(".finding:visible .copy")).to_have_text("Copied")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == (tmp_path / "repros" / "gh-0000000000.py").read_text()


def test_case_text_and_messages_stay_text(show, make_run, user_case):
    attack = "</script><!--<img src=x onerror='window.hit=1'>"
    page = show(make_run([user_case(attack, f"# {attack}\n")], message=attack))
    page.locator("#result-rows button").first.click()
    assert page.evaluate("[window.hit, document.images.length]") == [None, 0]
    for place in (".finding summary", ".finding .source", ".finding .sides", "#result-rows .sides"):
        assert attack in page.locator(place).first.inner_text()


def test_the_page_follows_the_colour_scheme(show, make_run, user_case):
    read = (
        "[getComputedStyle(document.body).color, getComputedStyle(document.body).backgroundColor]"
    )
    for scheme in ("light", "dark"):
        colours = show(make_run([user_case("a")]), color_scheme=scheme).evaluate(read)
        text, background = (int(colour[4:].split(",")[0]) for colour in colours)
        assert (background - text) * (1 if scheme == "light" else -1) > 180


@pytest.mark.slow
def test_a_hundred_thousand_results_make_one_page_of_rows(show, make_run, user_case):
    cases = [user_case(f"case_{number}") for number in range(20_000)]
    runners = ("aot_eager", "export", "script", "dynamo", "thunder")
    page = show(make_run(cases[:1], cases[1:], runners))
    expect(page.locator("#result-count")).to_have_text("100,000 of 100,000")
    assert page.evaluate("document.querySelectorAll('*').length") < 5000
    page.get_by_label("Search results").fill("case_19999")
    expect(page.locator("#result-rows tr")).to_have_count(5)


def test_the_page_shows_which_pairs_were_compared(show, make_run):
    hooked = to_case(Program((Block("no_grad", (Step("hook"),)),)))
    page = show(make_run([hooked], [to_case(Program((Step("mul"),)))]))
    page.get_by_text(f"1 of {len(CONTEXTS.names) * len(PAIRED)} pairs compared").click()
    page.locator("#coverage tr", has_text="hook").get_by_role("link", name="1/2").click()
    expect(page.locator("#result-rows button")).to_have_text([hooked.id] * 2)
