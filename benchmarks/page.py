"""page [FOLDER]: the page of a run of the standard suite's size, and of one ten times as large.

No compiler runs. The cases, the runners that get each, and the findings are the real ones, and the
outcomes are drawn at random. The pages are left in FOLDER, if there is one.
"""

import random
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks.measure import judge
from gradharness.app.run import header
from gradharness.core import runner_names
from gradharness.core.finding import Finding, Member
from gradharness.core.request import Request
from gradharness.core.result import Mismatch, Outcome, Result, Status, Target
from gradharness.grammar import suites
from gradharness.report import page, tables
from gradharness.store import baseline_file
from gradharness.store.run import Review, Run, TargetInfo
from gradharness.triage.review import Expectations

BASELINE = Path(__file__).parent.parent / "reports" / "baseline.json"
ENV = "torch-2.13"
# As in a real standard run.
DIFFERING = 0.35
REPEATS = 5
# Does the action, and waits until all that follows from it has been drawn.
ACT = """async ([selector, value]) => {
  const control = document.querySelector(selector);
  if (value === null) control.click();
  else Object.assign(control, {value}).dispatchEvent(new Event("input", {bubbles: true}));
  do await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
  while (document.querySelector(".opened:empty"));
}"""
ACTIONS = {
    "search the results": ("[name=text]", "no_grad view"),
    "follow a cell of the heat map": ("#positions a", None),
    "open a result": (".opener", None),
    "filter the findings": ("[name=runner]", "inductor"),
}


def main(arguments: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        folder = Path(arguments[0] if arguments else scratch).resolve()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        small, large = (measure(times, folder / f"{times}x", browser) for times in (1, 10))
    for name in small:
        print(f"  {name}: {small[name]:,.2f} and {large[name]:,.2f}")
    judge("time to build for ten times the rows", large["build"] / small["build"], most=12)
    judge("CPU seconds to open the larger page", large["open"], most=3)
    judge("CPU seconds for its slowest action", max(large[name] for name in ACTIONS), most=0.5)


def measure(times: int, out: Path, browser: Browser) -> dict[str, float]:
    run = made_up(times)
    built, scripts = tables.build(run), {f.id: f.witness.source for f in run.findings}
    started = time.process_time()
    text = page.render(run, built, scripts, out)
    figures = {"results": len(run.results), "build": time.process_time() - started}
    out.mkdir(parents=True, exist_ok=True)
    figures["MB"] = (file := out / "index.html").write_bytes(text.encode()) / 1e6
    visits = []
    for _ in range(REPEATS):
        with browser.new_page() as tab:
            visits.append(visit(tab, file))
    return figures | {name: statistics.median(each[name] for each in visits) for name in visits[0]}


def visit(tab: Page, file: Path) -> dict[str, float]:
    """CPU seconds of the page's thread, which other work on the machine hardly changes."""
    session = tab.context.new_cdp_session(tab)
    session.send("Performance.enable")

    def spent() -> float:
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")

    tab.goto(file.as_uri())
    tab.evaluate("new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)))")
    figures = {"open": spent()}
    for name, action in ACTIONS.items():
        before = spent()
        tab.evaluate(ACT, list(action))
        figures[name] = spent() - before
    return figures


def made_up(times: int) -> Run:
    suite, draw = suites.build("standard"), random.Random(0)
    run = Run(header(Request(), suite.cases, Expectations(None, []), ()), review=Review())
    accepted = [f for f in baseline_file.load(BASELINE).findings if f.target.env == ENV]
    copies = {
        case: [
            replace(case, id=f"{case.id}#{copy}", source=f"{case.source}# {copy}\n")
            for copy in range(times)
        ]
        for case in suite.cases
    }
    run.cases = {each[copy].id: each[copy] for copy in range(times) for each in copies.values()}
    members: dict[Finding, list[Member]] = defaultdict(list)
    for runner in runner_names.defaults("standard"):
        target = Target(runner, "cpu", ENV)
        ladder = {runner, *runner_names.bases(runner)}
        faults = [finding for finding in accepted if finding.target.runner in ladder]
        given = [case for case in suite.cases if not suite.leaves_out(case, runner, named=False)]
        planned = len(given) * times
        run.targets[target] = TargetInfo(target, {"torch": "2.13.0"}, [], "", True, planned)
        for case in (copy for original in given for copy in copies[original]):
            outcome = Outcome(Status.AGREE, "4 calls compared")
            if draw.random() < DIFFERING:
                outcome = differing(draw)
                at = range(len(outcome.mismatches))
                members[draw.choice(faults)] += (Member(case.id, runner, each) for each in at)
            run.results[case.id, target] = Result(case.id, target, outcome)
    run.findings = [replace(finding, members=tuple(some)) for finding, some in members.items()]
    return run


def differing(draw: random.Random) -> Outcome:
    """With numbers of its own, so that no two share their text."""
    want, got = (str([round(draw.gauss(), 7) for _ in range(3)]) for _ in range(2))
    found = [Mismatch(call, "grad", "gradient", "wrong", "x", want, got) for call in range(3)]
    detail = f"call 0 (grad): gradient of x: expected {want}, got {got} (and 2 more)"
    return Outcome(Status.MISMATCH, detail, mismatches=tuple(found))
