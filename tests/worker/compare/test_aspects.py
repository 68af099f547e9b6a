"""Each aspect's comparison, on observations that are made by hand."""

import graphlib
import subprocess
import sys
from fnmatch import fnmatchcase

import pytest
import torch

from gradharness.core import limits
from gradharness.core.options import Options
from gradharness.worker.compare.aspects import ASPECTS
from gradharness.worker.compare.mismatches import mismatches
from gradharness.worker.compare.pair import Pair
from gradharness.worker.observe.side import Observation
from gradharness.worker.observe.variation import Variation
from gradharness.worker.runners.base import Freezing
from gradharness.worker.state.failure import Failure
from gradharness.worker.state.snapshot import snapshot
from gradharness.worker.state.spill import Spill
from gradharness.worker.state.walk import Place

GRAD = "torch.is_grad_enabled()"
ONES = torch.ones(2)
with torch.inference_mode():
    INFERENCE = torch.ones(2)


def copy_of(name, value):
    observers = {aspect.name: aspect.observe for aspect in ASPECTS if aspect.observe}
    return snapshot(Place(name, name), value, Spill(None), observers)


def observed(output=ONES, state=ONES, gradient=ONES, mode=True, **fields):
    def copies(name, value):
        return {} if value is None else {name: copy_of(name, value)}

    groups = {
        "outputs": copies("output", output),
        "state": copies("x", state),
        "gradients": copies("x", gradient),
    }
    return Observation(
        0,
        "grad",
        compiled=True,
        modes_before={GRAD: True},
        modes_after={GRAD: mode},
        **groups,
        **fields,
    )


def symptoms(expected, actual):
    pair = Pair(observed(**expected), observed(**actual), Options.read({}))
    return [str(mismatch.symptom) for mismatch in mismatches(pair)]


def failure(stage, refused=False):
    return {"failure": Failure(stage, "KeyError", "KeyError: 1", refused)}


def sharing(how):
    return {"aliases": {("output", "x"): how}}


def varying(spread, seed):
    variation, generator = Variation(), torch.Generator().manual_seed(seed)
    for _ in range(limits.SAMPLED_CALLS):
        variation.add("outputs", "output", 1 + spread * torch.randn(50, generator=generator))
    return {"variation": variation.statistics}


DIFFERENCES = [
    ({}, failure("call"), "exception:raises:KeyError"),
    ({}, failure("backward"), "exception:backward_raises:KeyError"),
    (failure("call"), {}, "exception:accepts"),
    (failure("backward"), {}, "exception:backward_accepts"),
    (failure("backward"), failure("call"), "exception:raises:KeyError"),
    ({}, {"mode": False}, "mode_after:grad_leaked"),
    ({"mode": False}, {}, "mode_after:grad_kept"),
    ({}, {"changed_internals": {"dtype": "float64"}}, "process_state:changed"),
    ({}, {"graph_defects": ("empty",)}, "graph:malformed"),
    ({}, {"freezing": Freezing.SKIPPED}, "optimisation:not_frozen"),
    ({}, {"cache_miss": "recompile"}, "optimisation:recompile"),
    ({}, {"output": torch.ones(2, requires_grad=True)}, "requires_grad:gained"),
    ({"output": INFERENCE}, {}, "is_inference:lost"),
    ({"output": False}, {"output": True}, "observed_flag:reads_true"),
    ({}, {"output": ONES * 2}, "value:wrong"),
    ({}, {"output": ONES.double()}, "value:form"),
    ({}, {"output": torch.ones(4)[::2]}, "layout:strides"),
    ({}, {"state": ONES * 2}, "mutation:wrong"),
    ({}, {"state": None}, "mutation:absent"),
    ({}, {"state": torch.ones(2, requires_grad=True)}, "mutation:requires_grad_gained"),
    ({}, {"gradient": ONES * 2}, "gradient:wrong"),
    ({}, {"gradient": None}, "gradient:missing"),
    ({"gradient": None}, {}, "gradient:unexpected"),
    ({"gradient": None}, {"gradient": ONES * 0}, "gradient:zeros"),
    ({"bumped": frozenset("x")}, {}, "mutation:version"),
    ({"values": {"steps": copy_of("steps", 1)}}, {}, "mutation:wrong"),
    ({}, {"values": {"log[0]": copy_of("log[0]", "text")}}, "mutation:wrong"),
    ({}, sharing("shared memory"), "aliasing:gained"),
    (sharing("shared memory"), {}, "aliasing:lost"),
    (sharing("one object"), sharing("shared memory"), "aliasing:identity"),
    (varying(1, seed=0), varying(0, seed=1), "randomness:constant"),
    (varying(1, seed=0), varying(2, seed=1), "randomness:distribution"),
]


@pytest.mark.parametrize(("expected", "actual", "symptom"), DIFFERENCES)
def test_one_difference_gives_exactly_its_symptom(expected, actual, symptom):
    assert symptoms(expected, actual) == [symptom]


def test_every_aspect_that_compares_is_tested_here():
    tested = {symptom.partition(":")[0] for *_, symptom in DIFFERENCES}
    assert tested == {aspect.name for aspect in ASPECTS if aspect.compare}


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        ({}, {}),
        (failure("call"), failure("build")),
        ({}, failure("build", refused=True)),
        ({}, {"bumped": frozenset("x")}),
        (varying(1, seed=0), varying(1, seed=1)),
    ],
)
def test_what_is_no_difference(expected, actual):
    assert symptoms(expected, actual) == []


def test_no_symptom_accounts_for_itself_by_way_of_others():
    kinds = {f"{aspect.name}:{k.pattern}": k for aspect in ASPECTS for k in aspect.kinds}
    effects = {
        name: {
            other for other in kinds for pattern in kind.accounts_for if fnmatchcase(other, pattern)
        }
        for name, kind in kinds.items()
    }
    order = list(graphlib.TopologicalSorter(effects).static_order())
    assert order.index("gradient:wrong") < order.index("requires_grad:gained")


def test_the_records_need_no_torch():
    script = "import sys, gradharness.worker.compare.aspects; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
