"""What goes otherwise on a GPU, as far as a CPU can stand in for one. All in this process."""

import itertools
import runpy
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode

from gradharness.core.case import FileCase
from gradharness.grammar.constructs import STATEMENTS
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import Program, Step
from gradharness.worker import runners
from gradharness.worker.compare.build import Job, builds_of
from gradharness.worker.compare.verdict import settle
from gradharness.worker.observe import randomness, session
from gradharness.worker.observe.run import observe
from gradharness.worker.runners import Compiled, Runner, cudagraphs
from gradharness.worker.setup.load import LoadedCase


@pytest.fixture
def evaluate_here(monkeypatch, source):
    """On a compiler whose result is `compile_(subject)`."""
    monkeypatch.setattr(session, "_keep_alive", lambda error: None)
    eager = runners.load("eager")

    def run(text, compile_, **members):
        runner = type("MadeUp", (Runner,), {"build": staticmethod(compile_), **members})()
        monkeypatch.setattr(runners, "load", {"eager": eager, "made_up": runner}.get)
        job = Job(FileCase("case", source(text)), "made_up", "cpu", forks=True)
        return settle(job, builds_of(job, lambda side: observe(side, {}, lambda **_: None)))

    return run


def test_the_op_that_fails_as_it_runs_does_so_on_the_cpu():
    devices = []

    class Noting(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.Tensor.gather:
                devices.extend([args[0].device.type, args[2].device.type])
                raise IndexError
            return func(*args, **kwargs or {})

    case = to_case(Program((Step("fail_running"),))).load()
    with pytest.raises(RuntimeError, match="out of bounds"):
        case.fn(*case.make_inputs())
    with FakeTensorMode(), Noting(), pytest.raises(IndexError):
        case.fn(torch.empty(2, 2, device="meta"))
    assert devices == ["cpu", "cpu"]


# The first two need real tensors, and the third an untracked one.
NOT_ON_META = ("item", "flex_attention", "out_into")


@pytest.mark.parametrize(
    "op", [s.name for s in STATEMENTS if s.plainest() and s.name not in NOT_ON_META]
)
def test_a_statement_keeps_to_the_device_of_its_inputs(op):
    loaded = LoadedCase(to_case(Program((Step("mul"), Step(op), Step("add")))), "meta")
    outputs = torch.utils._pytree.tree_leaves(loaded.fn(*loaded.inputs(0).args))
    assert {out.device.type for out in outputs if torch.is_tensor(out) and out.ndim} == {"meta"}


COUNTED = """
    CALLS = ["grad"]
    steps = torch.zeros(1)
    def fn(x): return x * steps.add_(1).clone()
"""


@pytest.mark.parametrize(("error", "status"), [(0, "agree"), (1, "mismatch")])
def test_the_call_after_the_warm_up_is_the_one_compared(evaluate_here, error, status):
    def wrong_when_replayed(subject):
        turns = itertools.count()
        return Compiled.whole(lambda x: subject.fn(x) + error * (next(turns) >= 2))

    assert evaluate_here(COUNTED, wrong_when_replayed).status == "agree"
    outcome = evaluate_here(COUNTED, wrong_when_replayed, warm_up_calls=cudagraphs.WARM_UP_CALLS)
    assert outcome.status == status, outcome.detail


def overwrite(tensor):
    """As cudagraph_trees does, with a function that only CUDA builds have."""
    message = "accessing tensor output of CUDAGraphs that has been overwritten"
    if hasattr(torch._C, "_set_storage_access_error_msg"):
        torch._C._set_storage_access_error_msg(tensor, message)
    else:
        tensor.data_ptr = mock.Mock(side_effect=RuntimeError(message))


@pytest.fixture
def as_cuda_graphs(evaluate_here, monkeypatch):
    """With the real wrapper, around a function that says whether it replayed."""
    monkeypatch.setattr(cudagraphs, "_replays", lambda: lambda: graphs.replays)
    graphs = SimpleNamespace(replays=0, output=None)

    def run(text, replays):
        def compile_(subject):
            def call(x):
                if graphs.output is not None:
                    overwrite(graphs.output)
                graphs.replays += replays
                graphs.output = subject.fn(x)
                return graphs.output

            graphs.output = None
            return cudagraphs.replayed(Compiled.whole(call), subject)

        return evaluate_here(text, compile_, warm_up_calls=2, refusals=(cudagraphs.OVERWRITTEN,))

    with torch._inductor.config.patch({"triton.cudagraphs": False}):
        yield run


@pytest.mark.parametrize(("replays", "status"), [(1, "agree"), (0, "not_compiled")])
def test_only_a_replay_counts_as_compiled(as_cuda_graphs, replays, status):
    outcome = as_cuda_graphs(COUNTED, replays)
    assert outcome.status == status, outcome.detail


@pytest.mark.parametrize(
    ("keep", "status"), [("kept.append(y)", "unsupported"), ("kept[:] = [y]", "agree")]
)
def test_an_output_that_is_kept_past_a_replay_is_refused(as_cuda_graphs, keep, status):
    text = (
        f"CALLS = ['no_grad'] * 2\nkept = []\ndef fn(x):\n    y = x * 2\n    {keep}\n    return y"
    )
    outcome = as_cuda_graphs(text, 1)
    assert outcome.status == status, outcome.detail


# As on CUDA, the mask depends on the dtype, and the generator's last state does not.
DROPOUT = """
    CALLS = ["grad"]
    first, last = torch.nn.Linear(8, 32).bfloat16(), torch.nn.Linear(32, 8).bfloat16()
    real = torch.nn.functional.dropout
    def fn(x):
        hidden = first(x).tanh()
        if x.dtype is torch.float64 and torch.nn.functional.dropout is real:
            return last(real(hidden.flip(0)).flip(0))
        return last(torch.nn.functional.dropout(hidden))
    def make_inputs(): return (torch.randn(16, 8, dtype=torch.bfloat16, requires_grad=True),)
"""


@pytest.mark.parametrize(
    ("fault", "status"),
    [("", "agree"), ("rounds", "agree"), ("gradients_tenth_off", "mismatch")],
)
def test_a_float64_run_with_another_mask_excuses_nothing(
    evaluate_here, monkeypatch, pytestconfig, fault, status
):
    planted = runpy.run_path(pytestconfig.rootpath / "benchmarks" / "faults.py")["AROUND"]
    planted |= {"": lambda run: run, "rounds": lambda run: lambda x: [run(x)[0] * (1 + 2**-8)]}
    monkeypatch.setattr(randomness, "is_alike_in_float64", lambda device: False)

    def compile_(subject):
        run = planted[fault](lambda x: [subject.fn(x)])
        return Compiled.whole(lambda x: run(x)[0])

    outcome = evaluate_here(DROPOUT, compile_)
    assert outcome.status == status, outcome.detail
    assert outcome.resolution <= 0.1
