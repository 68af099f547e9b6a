"""What a reader must learn from a page, in a real browser."""

from dataclasses import replace
from pathlib import Path

import pytest

from gradharness.core.case import WatchedCase
from gradharness.core.finding import Diagnosis, Known, Label, Location
from gradharness.core.result import CheckedCall, CheckScope, Mismatch, Outcome, Status, Watched
from gradharness.store.merge import merge

expect = pytest.importorskip("playwright.sync_api").expect

PHONE = {"width": 390, "height": 844}
MODEL = WatchedCase("train.py:27", "", name="train.py: Model", omitted=("it was not narrowed",))


def asking(run, **arguments):
    run.header = replace(run.header, arguments=replace(run.header.arguments, **arguments))
    return run


def watched(run):
    check = CheckedCall(0, "grad", "grad, train", "scheduled", CheckScope.CALL, "agree", "x", 0.0)
    for key, result in run.results.items():
        outcome = replace(result.outcome, in_program=Watched(0, 400, (check,), 1, 1))
        run.results[key] = replace(result, outcome=outcome)
    return asking(run, watched=("train.py",))


def test_a_watch_page_has_the_harm_the_line_and_the_fix_on_a_phones_first_screen(show, make_run):
    run = watched(make_run([MODEL], runners=("as_compiled",)))
    excerpt = tuple((number, "with torch.no_grad():") for number in range(11, 16))
    lost = (Mismatch(0, "grad", "gradient", "missing", f"fn.body.{n}", "", "") for n in "abcd")
    found = replace(
        run.findings[0],
        title="`Model` detaches a result",
        location=Location("examples/watched/train.py:13", "no_grad", excerpt, "head", "Head"),
        diagnosis=Diagnosis(False, (), "torch._functorch.config.cse = False", "2.13.0"),
        consequences=tuple(lost),
    )
    at_another_line = replace(found.location, source="train.py:15")
    run.findings = [found, replace(found, id="gh-1", location=at_another_line)]
    page = show(run, viewport=PHONE)
    expect(page.locator("h1")).to_have_text("✗ 1 new finding")
    harm, place, fix = (page.locator(name).first for name in (".harm", ".place", ".fix"))
    expect(harm).to_contain_text("body.a and 3 more get no gradient when compiled")
    expect(place).to_contain_text("train.py:13")
    for part in (harm, place, fix):
        expect(part).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    page.get_by_role("button", name="Copy").first.click()
    assert page.evaluate("navigator.clipboard.readText()").startswith("import torch._functorch.")
    expect(page.locator(".filters, #compilers, #legend")).to_have_count(0)
    assert "as_compiled" not in page.locator("main").inner_text()


def test_a_watch_page_with_no_finding_says_what_was_checked(show, make_run):
    page = show(watched(make_run([], [MODEL], runners=("as_compiled",))), viewport=PHONE)
    expect(page.locator("h1")).to_have_text("✓ Checked 1 of 400 calls, and found no fault")
    expect(page.get_by_text("The numbers are eager's, bit for bit.")).to_be_in_viewport()


def test_a_shard_says_what_it_left_out(show, make_run, smoke_cases):
    page = show(asking(make_run([], smoke_cases[:9]), suite="standard", shard=(3, 20)))
    for gap in ("the suite standard", "only shard 3 of 20", "plain torch.compile, did not run"):
        expect(page.locator("#untested")).to_contain_text(gap)
    empty = page.locator("#coverage td.none").count()
    expect(page.locator("#untested")).to_contain_text(f"{empty:,} are in no case of this run")


def test_a_fault_is_present_absent_or_not_tested_on_each_version(show, make_run, user_case):
    a = user_case("a")
    runs = make_run([], [a], torch="2.6.0"), make_run([], [a]), make_run([a], torch="2.16.0")
    for key, result in runs[1].results.items():
        runs[1].results[key] = replace(result, outcome=Outcome(Status.UNSUPPORTED, "declined"))
    card = show(merge([(Path(str(at)), run) for at, run in enumerate(runs)])).locator(".finding")
    expect(card.locator("dd strong")).to_have_text(["absent", "not tested", "present"])
    expect(card).to_contain_text("first bad in 2.16.0, not tested in torch-2.13")


def test_the_counts_agree_when_a_finding_is_intended_or_has_two_ids(show, make_run, smoke_cases):
    run = make_run(smoke_cases[:4])
    known = [Known("one", Label.BUG), Known("one", Label.BUG), Known("it", Label.INTENDED), Known()]
    run.findings = [replace(f, known=k) for f, k in zip(run.findings, known, strict=True)]
    page = show(run)
    expect(page.locator("h1")).to_have_text("✗ 2 new findings")
    expect(page.locator(".tallies a")).to_have_text(["2 failing", "2 new", "1 new but intended"])
    page.get_by_role("link", name="2 new", exact=True).click()
    expect(page.locator(".finding:visible")).to_have_count(2)


def test_an_interrupted_run_links_to_what_differs_and_gives_its_command(show, make_run, user_case):
    run = asking(make_run([user_case("a")], [user_case("b")]), seed=3, out=Path("my run"))
    run.findings, run.review = [], None
    page = show(run)
    expect(page.locator(".resume")).to_contain_text("run --resume --seed=3 '--out=my run'")
    page.get_by_role("link", name="1 differing result").click()
    expect(page.locator("#result-rows tr")).to_have_count(1)


def test_a_finding_is_found_by_its_mismatches_and_its_draft_is_copied(
    show, make_run, smoke_cases, tmp_path
):
    run = make_run(smoke_cases[:2])
    key, result = next(iter(run.results.items()))
    other = replace(result.outcome.mismatches[0], where="teacher.weight")
    run.results[key] = replace(result, outcome=replace(result.outcome, mismatches=(other,)))
    card = show(run, "#findings?q=teacher.weight").locator(".finding:visible")
    expect(card).to_have_count(1)
    card.get_by_text("A draft of a bug report").click()
    card.get_by_role("button", name="Copy draft").click()
    copied = card.page.evaluate("navigator.clipboard.readText()")
    assert copied == (tmp_path / "repros" / "gh-0000000000.md").read_text()


def test_back_returns_the_focus_and_a_reload_keeps_an_open_row(show, make_run, smoke_cases):
    page = show(make_run(smoke_cases[:30]), viewport={"width": 1280, "height": 400})
    cell = page.locator("#positions .heat4 a").last
    cell.focus()
    page.keyboard.press("Enter")
    page.go_back()
    expect(cell).to_be_focused()
    assert "inset" in cell.evaluate("cell => getComputedStyle(cell).boxShadow")
    page.keyboard.press("Enter")
    page.locator(".opener").last.click()
    page.wait_for_selector("#result-rows .source")
    place = page.evaluate("scrollTo(0, document.body.scrollHeight), scrollY")
    page.reload()
    page.wait_for_selector("#result-rows .source")
    assert page.evaluate("scrollY") == place
