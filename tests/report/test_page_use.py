"""Getting about the report in a real browser: by its address, by keyboard and on a phone."""

import pytest

expect = pytest.importorskip("playwright.sync_api").expect

PHONE, DESKTOP = {"width": 390, "height": 844}, {"width": 1280, "height": 600}
RUNNERS = ("script", "trace", "dynamo", "export", "export+decomposed", "aot_eager", "inductor")
OLD_TEACHER = "gh-0000000003"
VIEW = """() => ({
  controls: [...document.querySelectorAll("input, select")].map((control) => control.value),
  open: [...document.querySelectorAll("details[open]")].map((details) => details.id),
  findings: [...document.querySelectorAll(".finding:not([hidden])")].map((card) => card.id),
  rows: [...document.querySelectorAll(".opener")].map((row) => row.value + row.ariaExpanded),
})"""


@pytest.fixture
def wide_run(make_run, smoke_cases):
    message = "gradient of x: expected [-0.4821258, 0.2548409], got " + "long_name" * 12
    run = make_run(smoke_cases[:2], smoke_cases[2:], RUNNERS, message)
    for info in run.asked:
        info.left_out["a slow runner gets only the plainest programs of this family"] = 1234
    return run


def test_every_step_survives_back_a_reload_and_a_copied_address(show, mixed_run):
    page = show(mixed_run)
    steps = [
        lambda: page.locator(".finding[open] > summary").first.click(),
        lambda: page.get_by_label("Search findings").press_sequentially("teach"),
        lambda: page.get_by_label("state", exact=True).select_option("accepted"),
        lambda: page.locator(f"#{OLD_TEACHER} > summary").click(),
        lambda: page.get_by_role("button", name="Show more").click(),
        lambda: page.get_by_label("status").select_option("mismatch"),
        lambda: page.locator(".opener").nth(1).click(),
    ]
    views = [page.evaluate(VIEW)]
    for step in steps:
        step()
        assert page.evaluate(VIEW) != views[-1]
        views.append(page.evaluate(VIEW))
    other = page.context.new_page()
    other.goto(page.url)
    assert other.evaluate(VIEW) == views[-1]
    page.reload()
    assert page.evaluate(VIEW) == views.pop()
    for earlier in reversed(views):
        page.go_back()
        assert page.evaluate(VIEW) == earlier


def test_an_opened_finding_is_the_address_even_in_a_fold(show, mixed_run):
    page = show(mixed_run)
    page.get_by_text("Deprecated (2)").click()
    page.locator(f"#{OLD_TEACHER} > summary").click()
    assert page.url.endswith(f"index.html#{OLD_TEACHER}")
    page = show(mixed_run, f"#{OLD_TEACHER}")
    expect(page.locator(f"#{OLD_TEACHER} .sides")).to_be_in_viewport()


def test_a_link_to_a_finding_lifts_the_filter_that_hides_it(show, mixed_run):
    page = show(mixed_run, "#findings?q=student")
    page.locator("#result-rows").get_by_role("link", name=OLD_TEACHER).click()
    expect(page.locator(f"#{OLD_TEACHER} .sides")).to_be_in_viewport()
    expect(page.get_by_label("Search findings")).to_have_value("")
    page.go_back()
    expect(page.locator(".finding:visible")).to_have_count(1)


def test_back_and_a_reload_return_to_where_the_reader_was(show, wide_run):
    page = show(wide_run, "#findings", viewport=DESKTOP)
    cell = page.locator("#positions a").last
    cell.click()
    expect(cell).not_to_be_in_viewport()
    page.go_back()
    expect(cell).to_be_in_viewport()
    page.reload()
    expect(cell).to_be_in_viewport()


def test_an_address_from_another_run_says_what_is_not_here(show, mixed_run):
    page = show(mixed_run, "#gh-ffffffffff?runner=<i>tvm&rows=many&open=%")
    expect(page.get_by_text("This run has no finding gh-ffffffffff.")).to_be_in_viewport()
    expect(page.get_by_label("shows on", exact=True)).to_have_value("<i>tvm")
    expect(page.locator("#finding-count")).to_have_text("Showing 0 of 5 findings")
    expect(page.locator("#result-rows tr")).to_have_count(100)


def test_tab_stops_once_at_each_table_and_arrows_move_in_it(show, wide_run):
    page, stops = show(wide_run), []
    while "result-more" not in stops and len(stops) < 100:
        page.keyboard.press("Tab")
        stops.append(page.evaluate("document.activeElement.name || document.activeElement.id"))
    assert stops.index("q") < 8
    assert len(stops) < 45
    page.locator("#positions a").first.focus()
    for key in ("ArrowRight", "ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    reached = page.locator("#positions tbody tr").nth(2).locator("a").nth(1)
    expect(reached).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_label("runner", exact=True)).to_have_value("trace")
    page.keyboard.press("Tab")
    expect(page.get_by_label("Search results")).to_be_focused()


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_headers_of_the_heat_map_stay_in_sight(show, wide_run, viewport):
    page = show(wide_run, "#positions", viewport=viewport)
    page.evaluate("positions.parentElement.scrollBy(1000, 200); scrollBy(0, 300)")
    uppermost = """(cell) => {
      const {x, y, width, height} = cell.getBoundingClientRect();
      return cell.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    }"""
    page.evaluate("new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)))")
    rows = page.locator("#positions tbody th")
    in_sight = rows.evaluate_all(f"(cells) => cells.map({uppermost})")
    assert (in_sight[0], any(in_sight)) == (False, True)
    assert page.locator("#positions thead th").last.evaluate(uppermost)


def test_on_a_phone_nothing_is_squeezed_or_off_the_page(show, wide_run):
    page = show(wide_run, "#?open=legend&open=coverage&open=repro-gh-0000000000", viewport=PHONE)
    page.locator(".opener").first.click()
    page.wait_for_selector("#result-rows .sides")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    widths = page.locator(".prose, dd, .sides td").evaluate_all(
        "(cells) => cells.map((cell) => cell.offsetWidth)"
    )
    assert min(widths) > 160
