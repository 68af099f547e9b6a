"""The report in a real browser: what it says, and its results."""

from dataclasses import replace
from pathlib import Path

import pytest

from gradharness.core.case import VariedCase
from gradharness.core.finding import Diagnosis, Known, Label, Severity, State
from gradharness.core.result import Outcome, Status
from gradharness.grammar.constructs import CONTEXTS, PAIRED
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import Block, Program, Step
from gradharness.store.merge import merge

expect = pytest.importorskip("playwright.sync_api").expect


def merged(*runs):
    return merge([(Path(f"run{number}"), run) for number, run in enumerate(runs)])


def test_the_page_answers_in_order(show, make_run, smoke_cases):
    page = show(make_run(smoke_cases[:2], smoke_cases[2:]))
    assert page.locator("h1, h2").all_inner_texts() == [
        "✗ 2 new findings",
        "Findings",
        "How each compiler does",
        "What was not tested, and why",
        "All results",
    ]


def test_a_cell_of_the_heat_map_leads_to_its_cases(show, make_run, smoke_cases):
    (failing,) = (case for case in smoke_cases if case.id.startswith("gen/mul+around.no_grad"))
    page = show(make_run([failing], smoke_cases))
    page.locator("#positions a", has_text="1/1").click()
    expect(page.locator("#result-rows tr")).to_have_count(1)
    page.get_by_role("button", name=failing.id, exact=True).click()
    assert page.locator("#result-rows .source").text_content() == failing.source
    page.locator("#result-place").click()
    expect(page.locator("#result-rows tr")).to_have_count(100)


def test_findings_can_be_searched_and_copied(show, make_run, user_case, tmp_path):
    page = show(make_run([user_case("teacher"), user_case("student")]))
    page.get_by_label("Search findings").fill("TEACH")
    expect(page.locator(".finding:visible")).to_have_count(1)
    page.locator(".finding:visible").get_by_text("A script that shows it").click()
    page.locator(".copy:visible").click()
    expect(page.locator(".copy:visible")).to_have_text("Copied")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == (tmp_path / "repros" / "gh-0000000000.py").read_text()


def test_case_text_and_messages_stay_text(show, make_run, user_case):
    attack = "</script><!--<img src=x onerror='window.hit=1'>"
    page = show(make_run([user_case(attack, f"# {attack}\n")], message=attack))
    page.locator("#result-rows button").first.click()
    page.wait_for_selector("#result-rows .sides")
    page.reload()  # with the name in the address
    page.wait_for_selector("#result-rows .sides")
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
    expect(page.locator("#result-count")).to_contain_text("100,000 results of 20,000 cases")
    assert page.evaluate("document.querySelectorAll('*').length") < 5000
    page.get_by_label("Search results").fill("case_19999")
    expect(page.locator("#result-rows tr")).to_have_count(5)


def test_the_page_shows_which_pairs_were_compared(show, make_run):
    hooked = to_case(Program((Block("no_grad", (Step("hook"),)),)))
    page = show(make_run([hooked], [to_case(Program((Step("mul"),)))]))
    page.get_by_text(f"1 of {len(CONTEXTS.names) * len(PAIRED)} pairs compared").click()
    page.locator("#coverage tr", has_text="hook").get_by_role("link", name="1/2").click()
    expect(page.locator("#result-rows button")).to_have_text([hooked.id] * 2)


def test_every_case_is_in_the_heat_map(show, make_run, user_case):
    placed = to_case(Program((Block("no_grad", (Step("mul"),)),)))
    varied = VariedCase("gen/model~1", "fn = abs\n", file="model")
    cases = [placed, to_case(Program((Step("mul"),))), user_case("model"), varied]
    page, reached = show(make_run([], cases, runners=("export",))), []
    for cell in page.locator("#positions a").all():
        cell.click()
        reached += page.locator("#result-rows button").all_inner_texts()
    assert sorted(reached) == sorted(case.id for case in cases)
    page.locator("#coverage summary").click()
    page.locator("#coverage").get_by_role("link", name="4 cases").click()
    expect(page.locator("#result-rows tr")).to_have_count(4)


def test_a_result_in_a_later_block_opens_its_own_source(show, make_run, user_case):
    cases = [user_case(f"case_{number}", f"fn = {number}\n") for number in range(450)]
    run = make_run(cases[-1:], cases[:-1], runners=("export",))
    page = show(run, "#results?text=case_437&row=case_437+on+export")
    expect(page.locator("#result-rows .source")).to_have_text("fn = 437")


def test_what_fails_the_run_is_never_folded(show, mixed_run):
    page = show(mixed_run)
    expect(page.locator(".finding:visible > summary strong")).to_have_text(
        ["fresh", "old_fresh", "teacher"]
    )
    expect(page.locator(".finding", has_text="old_fresh")).to_contain_text("deprecated")
    expect(page.locator("#finding-count")).to_have_text(
        "Showing 3 of 5 findings; 2 more folded below"
    )
    page.get_by_text("Deprecated (2)").click()
    expect(page.locator(".finding:visible")).to_have_count(5)
    expect(page.locator("#finding-count")).to_have_text("Showing 5 of 5 findings")


def test_a_fix_is_not_folded(show, mixed_run):
    mixed_run.findings[-1] = replace(mixed_run.findings[-1], state=State.FIXED)
    fixed = show(mixed_run).locator(".part", has_text="Fixed (1)")
    expect(fixed.locator(".finding:visible > summary strong")).to_have_text(["old_student"])


def test_a_filter_by_runner_finds_what_hits_it(show, mixed_run):
    page = show(mixed_run)
    page.get_by_label("shows on", exact=True).select_option("inductor")
    expect(page.locator(".finding:visible > summary strong")).to_have_text(
        ["teacher", "old_teacher"]
    )
    expect(page.locator("#finding-count")).to_have_text("Showing 2 of 5 findings")
    expect(page.locator(".part:visible .count")).to_have_text(["1", "1"])


def test_each_number_is_that_of_what_its_link_shows(show, mixed_run):
    page = show(mixed_run)
    links = page.locator(".tallies a, .counts a, .finding[open] dd a").all()
    assert len(links) == 11
    for link in links:
        page.get_by_role("link", name="Clear").evaluate_all("all => all.forEach(a => a.click())")
        number = int(link.inner_text().split()[0])
        rows = ".finding" if "#findings" in link.get_attribute("href") else "#result-rows tr"
        link.click()
        expect(page.locator(f"{rows}:visible")).to_have_count(number)


def test_a_search_counts_what_it_shows(show, mixed_run):
    page = show(mixed_run)
    count = page.locator("#result-count")
    expect(count).to_have_text(
        "130 results of 65 cases: 5 differing, 130 compared. Showing the first 100"
    )
    page.get_by_label("Search results").fill("teacher INDUCTOR")
    expect(count).to_have_text("2 results of 2 cases: 0 differing, 2 compared")
    page.get_by_label("Search findings").fill("Compiler at fault")  # a word of every card's frame
    expect(page.locator("#finding-count")).to_have_text("Showing 0 of 5 findings")


def test_what_is_known_of_a_finding_is_shown(show, make_run, user_case):
    run = make_run([user_case("a"), user_case("b")])
    run.findings[0] = replace(
        run.findings[0],
        title="`x.t()` sends `<b>`",
        known=Known("a view", Label.LIMITATION, "Documented.", searched="the tracker, for t()"),
        diagnosis=Diagnosis(False, ("inductor",), "config.cse = False", "2.16", stored=True),
    )
    page = show(run, "#findings?label=limitation&q=`x.t()`")
    card = page.locator(".finding:visible")
    expect(card.locator("summary strong code")).to_have_text(["x.t()", "<b>"])
    facts = dict(zip(*(card.locator(tag).all_inner_texts() for tag in ("dt", "dd")), strict=True))
    assert facts["Also shows on"].startswith("inductor (tried on torch 2.16, with a small example")
    assert facts["Setting"].startswith("The fault is gone when config.cse is off")
    assert facts["Upstream"] == "No report of it was found. The search: the tracker, for t()"
    assert facts["Warnings"] == "There were none."
    assert "They were not recorded." in page.locator("#gh-0000000001").text_content()


def test_the_headline_is_true_of_each_version(show, make_run, user_case):
    a, b = user_case("a"), user_case("b")
    old, new = make_run([a, b], torch="2.8.0"), make_run([a], [b], torch="2.13.0")
    old.findings[0] = replace(old.findings[0], state=State.ACCEPTED)
    broken = make_run([], [a, b], torch="2.16.0")
    for key, result in broken.results.items():
        broken.results[key] = replace(result, outcome=Outcome(Status.UNAVAILABLE, "no compiler"))
    page = show(merged(old, new, broken))
    expect(page.locator("h1")).to_have_text(
        "✗ 2 new findings 1 failing on torch-2.8; 1 failing on torch-2.13; "
        "nothing compared on torch-2.16"
    )
    summary = page.locator("#gh-0000000000 > summary")
    expect(summary).to_contain_text("new on torch-2.13 accepted on torch-2.8")
    expect(summary).to_contain_text("already in 2.8.0, still in 2.13.0, not tested in torch-2.16")
    page.locator(".tallies li", has_text="torch-2.8").get_by_role("link", name="1 new").click()
    expect(page.locator(".finding:visible > summary strong")).to_have_text(["b"])


def test_an_accepted_fault_that_only_its_witness_shows_is_a_finding(show, make_run, user_case):
    run = make_run([], [user_case("fine")])
    (accepted,) = make_run([user_case("witness")]).findings
    run.review = replace(
        run.review,
        reproduced=[replace(accepted, state=State.ACCEPTED, members=())],
        unmet=[["gh-1", "declined now", "unsupported"], ["gh-2", "raises now", "error"]],
    )
    page = show(run, f"#{accepted.id}")
    expect(page.locator(".fold > summary")).to_contain_text("Accepted, and still reproduce")
    expect(page.locator(".finding .sides")).to_be_visible()
    expect(page.locator("#untested li")).to_contain_text(["declined now"])
    expect(page.locator("#findings li")).to_contain_text(["raises now"])
    assert page.locator("a[href^='repros/']").count() == 0


@pytest.mark.parametrize("form", ["as it was left", "merged", "reported again in place"])
def test_an_interrupted_run_is_not_triaged_yet(show, make_run, user_case, form):
    run = replace(make_run([user_case("a")]), findings=[], review=None)
    if form != "as it was left":
        run = merged(run) if form == "merged" else replace(run, review=merged(run).review)
    page = show(run)
    expect(page.locator("#findings")).to_contain_text("Not finished.")
    expect(page.locator("#findings")).to_contain_text("1 differing result")
    expect(page.locator(".counts td").first).to_have_text("not finished")
    assert "None" not in page.locator("#findings").inner_text()


def test_the_legend_explains_every_word_and_colour(show, make_run, user_case):
    page = show(make_run([user_case("a")]))
    page.get_by_text("How to read this page").click()
    explained = page.locator("#legend dt:visible").all_inner_texts()
    assert {*Status, *Severity, *State, *Label, "witness", "baseline"} <= set(explained)
    shades = page.locator("#legend .shades span")
    looks = shades.evaluate_all("all => all.map(shade => getComputedStyle(shade).background)")
    assert len(set(looks)) == 6
