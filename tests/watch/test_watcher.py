"""Which calls are recorded, and how they are made again. Nothing is compiled."""

import sys
import threading

import pytest
import torch
from torch import nn

from gradharness.collect import recordings
from gradharness.core import conventions, limits
from gradharness.core.case import AUTOCAST
from gradharness.watch import watcher
from gradharness.watch.places import Place


@pytest.fixture
def watch(tmp_path, monkeypatch, request):
    """Makes a watcher. Its `cases` are those of all that were made."""
    (spool := tmp_path / "spool").mkdir()
    monkeypatch.setenv(conventions.WATCH_VARIABLE, str(spool))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, __name__, sys.modules[__name__])
    monkeypatch.setattr(watcher, "_recorded", type(watcher._recorded)())

    def make(fn):
        return watcher.Watcher(Place("train.py:7", True), fn, "as_compiled", {})

    def cases():
        (found := recordings.read(spool, tmp_path / "out")).deliver()
        return found.suite.cases

    make.cases = cases
    return make


class Scaled(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(2, 2), nn.Linear(2, 2))
        self.rate = 1.0


def test_the_first_calls_in_each_state_are_kept_in_their_order(watch):
    model = Scaled()
    found, numbers = watch(model), iter(range(100))

    def calls(count):
        for _ in range(count):
            found.note((torch.full([2], float(next(numbers))),), {})

    for _ in range(3):
        calls(5)
        with torch.no_grad():
            model.eval()
            calls(1)
            model.train()
    model[0].requires_grad_(False)
    model.rate = 0.5
    with torch.autocast("cpu"):
        calls(1)
    (case,) = watch.cases()
    loaded = case.load()

    def made(call):
        (x,) = loaded.make_inputs(call).args
        return loaded.CALLS[call], int(x[0]), loaded.fn[1].training, loaded.fn[0].bias.requires_grad

    # A return to a state repeats its last call, once for each way of getting there.
    assert list(map(made, range(len(loaded.CALLS)))) == [
        ("grad", 0, True, True),
        ("grad", 1, True, True),
        ("no_grad", 5, False, True),
        ("grad", 1, True, True),
        ("no_grad", 11, False, True),
        ("grad" + AUTOCAST, 18, True, False),
    ]
    assert (case.id, loaded.fn.rate, case.omitted) == ("train.py:7", 0.5, ())
    loaded.CALLS = ["no_grad"]
    assert made(0) == ("no_grad", 5, False, True)


def test_a_model_among_the_inputs_is_written_once_and_persists(watch, tmp_path):
    model = nn.Linear(300, 300)
    found = watch(lambda model, x: model(x))
    for _ in range(2):
        found.note((model, torch.ones(300)), {})
    loaded = watch.cases()[0].load()
    assert loaded.make_inputs(0).args[0] is loaded.make_inputs(1).args[0]
    assert sum(f.stat().st_size for f in tmp_path.rglob("*.pt")) < 1.1 * model.weight.nbytes


def test_recording_draws_no_numbers_and_changes_no_tensor(watch):
    model, x = Scaled(), torch.ones(2, requires_grad=True) * 2
    before = torch.get_rng_state().tolist(), x._version, model[0].weight._version
    watch(model).note((x,), {})
    assert (torch.get_rng_state().tolist(), x._version, model[0].weight._version) == before
    assert watch.cases()[0].source


def test_what_cannot_be_recorded_is_named(watch):
    locked, later = Scaled(), watch(Scaled())
    locked.guard = threading.Lock()
    later.note((torch.ones(2),), {})
    watch(locked).note((torch.ones(2),), {})
    later.note((torch.ones(2),), {"rows": (row for row in "ab")})
    first, second = watch.cases()
    assert first.source
    assert "later calls were not checked: rows, a generator, cannot be sent" in first.omitted[0]
    assert (second.id, second.source) == ("train.py:7#2", "")
    assert "fn.guard, a lock, cannot be sent" in second.omitted[0]


def test_a_model_with_new_modules_is_a_new_case(watch):
    found = watch(model := Scaled())
    found.note((torch.ones(2),), {})
    model.append(nn.ReLU())
    found.note((torch.ones(2),), {})
    assert [len(case.load().fn) for case in watch.cases()] == [2, 3]


def test_the_limits_are_told_of_once(watch, monkeypatch):
    monkeypatch.setattr(limits, "WATCHED_CALLS", 1)
    monkeypatch.setattr(limits, "WATCHED_PER_PLACE", 1)
    for _ in range(4):
        found = watch(nn.Linear(2, 2))
        for _ in range(3):
            found.note((torch.ones(2),), {})
    first, second = watch.cases()
    assert "more states than 1 calls" in first.omitted[0]
    assert second.omitted == ("only the first 1 like it were recorded",)


def test_inputs_given_by_keyword_are_kept(watch):
    watch(Scaled()).note((), {"input": torch.ones(2), "pair": (torch.zeros(1), 3), "mask": None})
    (case,) = watch.cases()
    given = case.load().make_inputs(0).kwargs
    assert (given["input"].tolist(), given["pair"][1], given["mask"]) == ([1, 1], 3, None)
