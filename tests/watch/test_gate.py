"""From what a program's processes write down to its exit status and its reports. Nothing runs."""

import itertools
import json
import math
import struct
from dataclasses import replace

import pandas as pd
import pytest

from gradharness.app import interrupts, watch
from gradharness.core import watch_log
from gradharness.core.request import Request
from gradharness.core.result import CheckedCall, CheckScope, Mismatch, fields_of
from gradharness.core.watch_log import CallEntry, CompiledEntry
from gradharness.report.sections import checks
from gradharness.store import baseline, baseline_file, journal

LOW, HIGH, CRITICAL = ("is_inference", "lost"), ("requires_grad", "lost"), ("gradient", "wrong")


def call(number, *symptoms, state="grad, train", status="agree", error=0.002, **more):
    found = tuple(Mismatch(number, "grad", *symptom, "fn.<w>", "1", "2") for symptom in symptoms)
    numbers = ("fn.<w>", error, 0.003, bool(found), 0.05, True) if status == "agree" else ()
    status = "mismatch" if found else status
    check = CheckedCall(number, "grad", state, "scheduled", CheckScope.CALL, status, *numbers)
    return CallEntry(0, check, mismatches=found, graphs=(0,), graphs_checked=(0,), **more)


@pytest.fixture
def report(tmp_path, monkeypatch, capsys):
    """Takes each compiled thing's calls by its name, and an earlier report as a baseline."""
    monkeypatch.setattr(interrupts, "ignore", lambda: None)
    serial = itertools.count()

    def make(accepted=None, line=7, has_failed=False, **things):
        (home := tmp_path / f"scratch{next(serial)}" / "process").mkdir(parents=True)
        entries = []
        for index, (name, calls) in enumerate(things.items(), 1):
            given = "train.py", line + index, name.strip("_"), "as_compiled", 0, index
            entries.append({"compiled": CompiledEntry(index, *given, {"torch": "2.13.0"})})
            entries += [{"call": replace(each, index=index)} for each in calls]
        lines = "".join(json.dumps(entry, default=fields_of) + "\n" for entry in entries)
        (home / watch_log.LOG_NAME).write_text(lines + '{"call": {"torn')
        counts = [has_failed, *(400 * bool(calls) for calls in things.values())]
        (home / watch_log.COUNTS_NAME).write_bytes(struct.pack(f"{len(counts)}q", *counts))
        out, file = home.parent.with_suffix(".out"), accepted and tmp_path / "baseline.json"
        if accepted:
            baseline_file.write(baseline.from_run(journal.read(accepted)), file)
        request = Request(out=out, baseline=file, watched=("train.py",), narrow=0)
        status = watch.report(request, watch.expectations(request), home.parent)
        return status, out, capsys.readouterr().out

    return make


def findings(out):
    return pd.read_csv(out / "findings.csv")[["severity", "state"]].to_numpy().tolist()


def test_the_terminal_and_the_page_say_whether_it_is_rounding(report):
    zero = {"fn.a": True, "fn.b": True}
    status, out, said = report(
        Model=[call(0, is_zero=zero), call(1, is_zero=zero | {"fn.b": False})]
    )
    page = (out / "index.html").read_text()
    assert status == 0
    for text in (
        "Checked 2 of 400 calls and 1 of 1 graph, with gradients in 2.",
        "The largest difference, 0.2% in ",
        "is rounding: eager",
        "own rounding there is 0.3%.",
        "A fault of 5% in any result would have been seen.",
        "zero throughout, so a lost one could not show: a.",
    ):
        assert text in said
        assert text in page
    assert (page.count('<circle class="difference"'), "<w>" in page) == (2, False)


def test_what_went_unjudged_exits_2_unless_the_baseline_has_it_so(report):
    things = {"Model": [call(0, status="unchecked")], "helper": [call(0)], "unused": []}
    status, first, said = report(**things)
    assert (status, "compiled and called, but not judged: train.py:8\n" in said) == (2, True)
    assert report(first, line=20, **things)[0] == 0
    assert report(first, **things | {"helper": things["Model"]})[0] == 2


def test_evaluation_that_agrees_does_not_vouch_for_training(report):
    status, _, said = report(Model=[call(0, status="inconclusive"), call(1, state="no_grad, eval")])
    assert (status, "train.py:8: inconclusive" in said) == (2, True)


def test_checks_that_could_not_be_written_down_are_no_pass(report):
    assert report(has_failed=True, Model=[call(0)])[0] == 2


def test_a_baseline_outlasts_a_new_line_and_another_call(report):
    status, first, _ = report(Model=[call(0), call(1, CRITICAL)])
    assert status == 1
    assert report(first, line=30, Model=[call(0), call(1), call(31, CRITICAL)])[0] == 0
    assert report(first, Other=[call(1, CRITICAL)])[0] == 1
    assert report(first, Model=[call(1, CRITICAL, state="grad, eval")])[0] == 1


def test_an_accepted_finding_hides_no_worse_one(report):
    _, first, _ = report(Model=[call(0, LOW), call(1, HIGH)])
    status, out, _ = report(first, Model=[call(0, LOW, CRITICAL), call(1, HIGH, CRITICAL)])
    assert status == 1
    assert findings(out) == [["critical", "regression"]] * 2 + [["low", "accepted"]]


@pytest.mark.parametrize(
    ("change", "status"), [({"error": 0.03}, 0), ({"error": 2.0}, 1), ({"where": "fn.other"}, 1)]
)
def test_a_baseline_accepts_no_more_than_the_error_and_the_tensors_that_it_had(
    report, change, status
):
    def wrong(number, **fields):
        entry = call(number, CRITICAL)
        return replace(entry, mismatches=(replace(entry.mismatches[0], **fields),))

    _, first, _ = report(Model=[wrong(0, error=0.001), wrong(1, error=0.01)])
    assert report(first, Model=[wrong(7, **{"error": 0.01} | change)])[0] == status


def test_one_fault_in_several_blocks_is_one_finding(report):
    _, out, _ = report(Block=[call(0, CRITICAL)], Block_=[call(3, CRITICAL)])
    assert list(pd.read_csv(out / "findings.csv")["cases"]) == [2]


def test_the_plot_holds_zero_infinity_and_the_worst_of_a_long_run():
    errors = [0.0, *[1e-7] * 5000, math.inf, *[1e-6] * 5000]
    plot = checks.plot([call(at, error=error).check for at, error in enumerate(errors)])
    heights = [point.y for point in plot.differences]
    assert len(heights) <= 400
    assert min(heights) == checks.TOP
    assert all(checks.LEFT <= point.x <= checks.RIGHT for point in plot.differences)
    assert max(heights) <= checks.BOTTOM
