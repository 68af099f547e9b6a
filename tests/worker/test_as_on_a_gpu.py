"""What goes otherwise on a GPU, as far as a CPU can stand in for one. All in this process."""

import itertools
import runpy
import textwrap
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch._inductor import cudagraph_trees
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode

from gradharness.core.case import FileCase, GeneratedCase
from gradharness.execute.slots import GpuSlot
from gradharness.grammar.constructs import STATEMENTS
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import Program, Step
from gradharness.worker import runners
from gradharness.worker.compare.build import Job
from gradharness.worker.observe import gpu, randomness, session, widening
from gradharness.worker.observe.run import observe
from gradharness.worker.observe.side import Nudge, Side
from gradharness.worker.process import evaluate
from gradharness.worker.runners import Compiled, Runner, cudagraphs
from gradharness.worker.setup.load import LoadedCase
from gradharness.worker.state import backward, failure, modes
from gradharness.worker.state.snapshot import snapshot
from gradharness.worker.state.walk import Place


@pytest.fixture
def evaluate_case(monkeypatch):
    """The outcome and the process's fitness, on a compiler whose result is `compile_(subject)`."""
    monkeypatch.setattr(session, "_keep_alive", lambda error: None)
    eager = runners.load("eager")

    def run(case, compile_, **members):
        runner = type("MadeUp", (Runner,), {"build": staticmethod(compile_), **members})()
        monkeypatch.setattr(runners, "load", {"eager": eager, "made_up": runner}.get)
        job = Job(case, "made_up", "cpu", forks=True)
        return evaluate._evaluate(job, lambda side: observe(side, {}, lambda **_: None), False)

    return run


@pytest.fixture
def evaluate_here(evaluate_case, source):
    def run(text, compile_, **members):
        return evaluate_case(FileCase("case", source(text)), compile_, **members)[0]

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


@pytest.fixture
def as_cuda_graphs(evaluate_here, monkeypatch, invalidate):
    """On a compiler that prepares a graph twice, and from then on gives `replay` of its result."""
    manager = cudagraph_trees.CUDAGraphTreeManager
    for name in ("run_eager", "record_function", "execute_node"):
        monkeypatch.setattr(manager, name, lambda: None)
    cudagraphs.count_runs.__wrapped__()

    def run(text, replay=lambda output: output, is_variant=False):
        def compile_(subject):
            steps, last = [manager.run_eager, manager.record_function], []

            def call(x):
                if last:
                    invalidate(last.pop())
                if steps:
                    steps.pop(0)()
                    last.append(subject.fn(x))
                elif replay:
                    manager.execute_node()
                    last.append(replay(subject.fn(x)))
                else:
                    manager.record_function()
                    last.append(subject.fn(x))
                return last[0]

            whole = Compiled.whole(call)
            return cudagraphs.replayed(whole) if is_variant else whole

        return evaluate_here(text, compile_, warm_up_calls=2 * is_variant)

    with torch._inductor.config.patch({"triton.cudagraphs": False}):
        yield run


@pytest.mark.parametrize(("replay", "status"), [(abs, "agree"), (None, "not_compiled")])
def test_only_a_replay_counts_as_compiled(as_cuda_graphs, replay, status):
    outcome = as_cuda_graphs(COUNTED, replay, is_variant=True)
    assert outcome.status == status, outcome.detail


@pytest.mark.parametrize(
    ("replay", "status", "uncompared"),
    [
        (abs, "agree", ()),
        (torch.neg, "mismatch", ()),
        (None, "agree", ("in some calls a CUDA graph was not replayed",)),
    ],
)
def test_a_case_that_turns_graphs_on_itself_has_a_replay_compared(
    as_cuda_graphs, replay, status, uncompared
):
    outcome = as_cuda_graphs(COUNTED, replay)
    assert (outcome.status, outcome.uncompared) == (status, uncompared), outcome.detail


@pytest.mark.parametrize(
    ("keep", "status"), [("kept.append(y)", "unsupported"), ("kept[:] = [y]", "agree")]
)
def test_an_output_that_is_kept_past_a_replay_is_refused(as_cuda_graphs, keep, status):
    text = (
        f"CALLS = ['no_grad'] * 2\nkept = []\ndef fn(x):\n    y = x * 2\n    {keep}\n    return y"
    )
    outcome = as_cuda_graphs(text)
    assert outcome.status == status, outcome.detail


FULL = "CUDA out of memory. Tried to allocate 2.00 GiB"


def raising(error):
    def fail(*_):
        raise error

    return lambda subject: Compiled.whole(fail)


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (torch.OutOfMemoryError(FULL), "unsupported"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling"), "unsupported"),
        (RuntimeError("Triton Error [CUDA]: out of memory"), "unsupported"),
        # A kernel that asks for too much is the compiler's own fault.
        (torch.OutOfMemoryError("out of resource: triton_per_fused_0 Required: 232448"), "error"),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), "error"),
    ],
)
def test_a_full_gpu_is_not_the_compilers_fault(evaluate_here, error, status):
    outcome = evaluate_here(COUNTED, raising(error))
    assert (outcome.status, "--memory" in outcome.detail) == (status, status == "unsupported")
    assert failure.is_out_of_memory(error) == (status == "unsupported")


@pytest.mark.parametrize("place", ["def fn(x): {}", "fn = abs\n{}"])
def test_nor_is_it_when_eager_meets_it(evaluate_here, place):
    text = place.format(f"raise torch.OutOfMemoryError({FULL!r})")
    assert evaluate_here(text, lambda _: Compiled.whole(abs)).status == "unsupported"


HISTORY = """
    import torch
    def fn(x, y): return x * y.sum(), 0.5
    def history(fn):
        x = torch.linspace(0.1, 0.9, 8, device="cpu")
        fn(x[::2], x[1::4])
"""


def test_a_historys_device_is_not_that_of_the_harness():
    """With `meta` for the GPU, and tensors that stay on the CPU so that they can be read."""
    side = Side(FileCase("case", textwrap.dedent(HISTORY)), "eager", "meta")
    plain, moved = (
        observe(replace(side, nudge=nudge), {}, lambda **_: None).observations[0]
        for nudge in (None, Nudge(0, coarse=True))
    )
    assert plain.outputs["output[1]"].data.item() == 0.5
    assert not plain.outputs["output[0]"].is_identical(moved.outputs["output[0]"])
    assert not plain.aliases  # its two inputs interleave, which a mask on the CPU shows


def test_seeded_numbers_are_drawn_on_the_cpu_whatever_the_default_device():
    """As under a watched program's `set_default_device`, or in a build inside a history."""
    out = torch.full([4], 0.3)
    expected = backward.cotangent(out, 0, strided=False)
    with torch.device("meta"):
        assert backward.cotangent(out, 0, strided=False).equal(expected)
        widening.nudge([out], 0, coarse=True)
        assert snapshot(Place("", ""), 0.5, None).data.item() == 0.5
    assert (out < 0.3).all()


def test_a_result_on_another_device_is_not_identical():
    here = snapshot(Place("", ""), torch.ones(2), None)
    assert not here.is_identical(replace(here, numbers=torch.ones(2, device="meta")))


def test_a_worker_keeps_to_its_gpu_and_its_share(monkeypatch):
    cuda = mock.Mock(**{"mem_get_info.return_value": (1, 80), "current_device.return_value": 1})
    monkeypatch.setattr(torch, "cuda", cuda)
    for name, value in GpuSlot("3,5", 1, 20, 1).environ.items():
        monkeypatch.setenv(name, value)
    gpu.start()
    assert cuda.mock_calls[0] == mock.call.set_device(1)
    cuda.set_per_process_memory_fraction.assert_called_once_with(0.25)
    monkeypatch.setattr(torch.random, "fork_rng", list)
    assert modes.random_state_kept() == [1]


@pytest.mark.parametrize(
    ("only", "free"), [(None, {"5": 0, "GPU-ab": 7, "3": 8}), (2, {"5": 0, "GPU-ab": 0, "3": 8})]
)
def test_free_memory_goes_by_the_names_that_the_process_was_given(monkeypatch, only, free):
    def ask(index):
        if not index:
            raise RuntimeError("CUDA error: out of memory")
        return 6 + index, 80

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, GPU-ab,3,-1,0")
    monkeypatch.setattr(torch, "cuda", SimpleNamespace(device_count=lambda: 3, mem_get_info=ask))
    assert gpu.free_memory(only) == free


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


@pytest.mark.parametrize(("count", "status"), [(1, "agree"), (2, "mismatch")])
def test_a_triton_kernels_builds_are_no_state_of_the_case(evaluate_here, count, status):
    pytest.importorskip("triton")
    text = """
        import triton.runtime

        kernel = object.__new__(triton.runtime.JITFunction)  # a real one needs a file
        kernel.device_caches, calls = {}, []

        def fn(x, is_eager=True, count=1):
            kernel.device_caches["is_eager"] = is_eager
            calls.append(count)
            return x * 2
    """
    outcome = evaluate_here(text, lambda s: Compiled.whole(lambda x: s.fn(x, False, count)))
    assert outcome.status == status, outcome.detail


@pytest.mark.parametrize(("index", "status"), [(9, "unsupported"), (0, "error")])
def test_a_device_side_assert_is_the_compilers_only_if_eager_has_none(
    evaluate_case, monkeypatch, source, index, status
):
    monkeypatch.setattr(gpu, "fault", lambda: "device-side assert triggered")
    case = GeneratedCase("case", source(f"def fn(x): return x[{index}]"), program="")
    outcome, is_reusable = evaluate_case(case, lambda _: Compiled.whole(lambda x: x[9]))
    assert (outcome.status, is_reusable) == (status, False), outcome.detail
