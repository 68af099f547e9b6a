"""`watch` beside CUDA graphs and a GPU's generator, with a CPU standing in. All in this process."""

import gc
import itertools
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from functorch.compile import make_boxed_func
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.output_graph import OutputGraph
from torch._inductor import compile_fx, cudagraph_trees  # noqa: F401 - `watch` looks for both
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint

from gradharness.collect import watched as logs
from gradharness.core.watch_log import Orders
from gradharness.watch import calls, hooks
from gradharness.watch.compilers import Compiler
from gradharness.watch.eager import cuda_graphs, draws, threads
from gradharness.watch.eager.saved_call import Call
from gradharness.watch.graphs import Graph
from gradharness.watch.places import SourcePlace
from gradharness.watch.watcher import Watcher


@pytest.fixture
def watch(tmp_path):
    """Takes a function and what stands for its compiled form, which is run as one graph."""

    def wrap(fn, compiled, backend="aot_eager", **options):
        tables = {"TORCH_COMPILE": {"backend": backend, "options": options}}
        orders, place = Orders(str(tmp_path), every=1), SourcePlace("train.py", 1, True)
        watcher = Watcher(orders, place, "fn", Compiler("as_compiled", tables))
        graph = Graph(torch.fx.symbolic_trace(nn.Identity()), None)
        graph.eager = fn

        def call(x):
            def run():
                return calls.thread.call.run_graph(graph, compiled, (x,))

            return calls.make(watcher, run, Call(fn, (x,), {}))

        return call

    wrap.outcome = lambda: logs.read(tmp_path)[0].result.outcome
    torch.manual_seed(0)
    with mock.patch("gradharness.watch.saving.save", return_value=None):
        yield wrap


@pytest.fixture
def gpu(monkeypatch):
    """The tensors in its `pool` lie in that of a CUDA graph."""
    state = SimpleNamespace(pool=[], is_capturing=False)

    def segments():
        own = {"address": 0, "total_size": 1 << 62, "segment_pool_id": (0, 0)}
        return [own] + [
            {"address": address, "total_size": size, "segment_pool_id": (0, 1)}
            for address, size in state.pool
        ]

    for name, function in {
        "is_initialized": lambda: True,
        "current_stream": lambda: None,
        "is_current_stream_capturing": lambda: state.is_capturing,
        "memory_snapshot": segments,
    }.items():
        monkeypatch.setattr(torch.cuda, name, function)
    state.place = lambda tensor: state.pool.append((tensor.data_ptr(), tensor.nbytes))
    return state


def scribble(tensor):
    """As a replay does, with no new version."""
    tensor.data.add_(1)


@pytest.mark.parametrize("how", ["scribbled", "invalidated", "invalidated before"])
@pytest.mark.parametrize(("factor", "status"), [(1, "agree"), (1.1, "mismatch")])
def test_gradients_that_wait_to_be_cleared_may_be_written_over(
    watch, gpu, invalidate, how, factor, status
):
    model = nn.Linear(4, 4)

    def compiled(x):
        if (old := model.weight.grad) is None:
            return model(x)
        if how != "invalidated before":
            (scribble if how == "scribbled" else invalidate)(old)
        return model(x) * factor

    step = watch(model, compiled)
    for _ in range(2):
        loss = step(torch.randn(3, 4)).square().sum()
        model.zero_grad()
        loss.backward()
        gpu.place(model.weight.grad)
        if how == "invalidated before":
            invalidate(model.weight.grad)
    last = watch.outcome().in_program.checks[-1]
    assert (last.status, last.scope, last.has_gradients) == (status, "call", True)


@pytest.mark.parametrize(("in_pool", "write"), [(False, scribble), (True, torch.Tensor.neg_)])
def test_any_other_write_to_a_gradient_is_a_fault(watch, gpu, in_pool, write):
    model = nn.Linear(4, 4)
    model.weight.grad = torch.ones(4, 4)
    if in_pool:
        gpu.place(model.weight.grad)
    watch(model, lambda x: (write(model.weight.grad), model(x))[1])(torch.ones(4))
    assert watch.outcome().status == "mismatch"


@pytest.mark.parametrize(("in_pool", "status"), [(True, "unsupported"), (False, "mismatch")])
def test_an_input_that_the_next_replay_writes_over_is_not_judged(watch, gpu, in_pool, status):
    x = torch.ones(4)
    if in_pool:
        gpu.place(x)
    watch(torch.sin, lambda x: (x.sin(), scribble(x))[0])(x)
    outcome = watch.outcome()
    assert (outcome.status, "output of a CUDA graph" in outcome.detail) == (status, in_pool)


def test_torchs_error_for_an_old_output_is_no_fault(watch, invalidate):
    invalidate(old := torch.ones(1))
    with pytest.raises(RuntimeError, match="overwritten"):
        watch(torch.sin, lambda x: old.data_ptr())(torch.ones(4))
    assert not watch.outcome().mismatches


def test_a_replay_is_judged_before_the_next_writes_over_it(watch, gpu):
    memory, turns = torch.empty(4), itertools.count()
    gpu.place(memory)
    step = watch(torch.sin, lambda x: memory.data.copy_(x.sin() + (next(turns) == 2)))
    for _ in range(4):
        step(torch.randn(4))
    assert {mismatch.call for mismatch in watch.outcome().mismatches} == {2}


def stopped(x):
    open(__file__).close()
    return x * 2


def raises_on_copies(x):
    raise KeyError


@pytest.mark.parametrize("fn", [lambda x: x * 2, stopped, raises_on_copies])
def test_a_check_keeps_none_of_the_programs_memory(watch, gpu, fn):
    """A replay needs the tensors freed that were freed when it was recorded."""
    step = watch(fn, lambda x: x * 2)
    gc.disable()
    try:
        for _ in range(2):
            x = torch.ones(4, requires_grad=True) + 1
            y = step(x)
            loss, memory = y.sum(), [StorageWeakRef(t.untyped_storage()) for t in (x, y)]
            del x, y
            assert [each.expired() for each in memory] == [True, True]
            loss.backward()
    finally:
        gc.enable()


def test_a_backward_holds_its_cotangent_alike_whether_or_not_it_is_checked(monkeypatch):
    freed = []

    def backward(graph, _):
        def run(given):
            memory, copies = StorageWeakRef(given[-1].untyped_storage()), [t + 0 for t in given]
            given.clear()
            freed.append(memory.expired())
            return graph(*copies)

        run._boxed_call = True
        return run

    monkeypatch.setattr(OutputGraph, "call_user_compiler", OutputGraph.call_user_compiler)
    monkeypatch.setattr(cuda_graphs, "may_be_in_use", lambda: True)
    hooks._hook_graphs.__wrapped__()
    backend = aot_autograd(fw_compiler=lambda g, _: make_boxed_func(g), bw_compiler=backward)
    step = torch.compile(lambda x: x.sin(), backend=backend)
    for has_hook in (False, True):
        y = step(torch.ones(3, requires_grad=True))
        if has_hook:
            y.grad_fn.register_hook(lambda *_: None)
        (y * torch.ones(3)).sum().backward()
    assert freed == [False, False]


@pytest.mark.parametrize("captured", ["forward", "backward", "recomputation"])
def test_nothing_runs_beside_a_capture(watch, gpu, monkeypatch, captured):
    step, x = watch(torch.sin, torch.sin), torch.ones(4, requires_grad=True)
    loss = (
        checkpoint(step, x, use_reentrant=True) if captured == "recomputation" else step(x)
    ).sum()
    gpu.is_capturing = True
    monkeypatch.setattr(threads, "on_new_thread", work := mock.Mock())
    monkeypatch.setattr(draws, "states", work)
    step(x) if captured == "forward" else loss.backward()
    assert not work.called
    assert ("being captured" in watch.outcome().detail) == (captured != "recomputation")


@pytest.fixture
def gpu_generator(monkeypatch):
    """The CPU's, under a GPU's name."""
    own = torch.default_generator
    twin = SimpleNamespace(device="cuda:0", get_state=own.get_state, set_state=own.set_state)
    monkeypatch.setattr(torch.cuda, "default_generators", (twin,))
    monkeypatch.setattr(torch, "default_generator", torch.Generator())


def masked(x):
    return x * torch.poisson(torch.ones(64))


@pytest.mark.parametrize(
    ("backend", "options", "status"),
    [
        ("inductor", {}, "inconclusive"),
        ("inductor", {"fallback_random": True}, "mismatch"),
        ("aot_eager", {}, "mismatch"),
    ],
)
def test_a_gpus_generator_ends_alike_after_inductors_other_numbers(
    watch, gpu_generator, backend, options, status
):
    watch(masked, lambda x: masked(x).flip(0), backend, **options)(torch.ones(64))
    outcome = watch.outcome()
    assert (outcome.status, "fallback_random" in outcome.detail) == (status, status != "mismatch")


@pytest.mark.parametrize(
    ("backend", "compiled_mask", "status"),
    [
        ("inductor", torch.clone, "agree"),
        ("inductor", lambda mask: mask.flip(0), "inconclusive"),
        ("aot_eager", lambda mask: mask.flip(0), "mismatch"),
    ],
)
def test_a_loss_that_agrees_under_any_mask_does_not_show_the_same_draws(
    watch, gpu_generator, backend, compiled_mask, status
):
    def loss(x, arranged=torch.clone):
        return (x * arranged(masked(1))).sum()

    step = watch(loss, lambda x: loss(x, compiled_mask), backend)
    step(torch.ones(64, requires_grad=True)).backward()
    outcome = watch.outcome()
    assert outcome.status == status, outcome.detail
    assert ("fallback_random" in outcome.detail) == (status == "inconclusive")


def test_inductor_that_leaves_its_draws_out_is_still_at_fault(watch, gpu_generator):
    watch(masked, torch.clone, "inductor")(torch.ones(64))
    assert watch.outcome().status == "mismatch"


def attends(x):
    """As fused attention with dropout, whose stand-in for float64 moves the generator as far."""
    if x.dtype is torch.float64:
        return x * torch.cat([torch.poisson(torch.ones(32)) for _ in range(2)]).flip(0)
    return masked(x)


@pytest.mark.parametrize(
    ("fault", "status"),
    [(torch.clone, "agree"), (lambda y: y * 0.7, "inconclusive"), (torch.detach, "mismatch")],
)
def test_a_float64_run_with_another_mask_excuses_nothing(watch, gpu_generator, fault, status):
    watch(attends, lambda x: fault(attends(x)))(torch.randn(64, requires_grad=True))
    outcome = watch.outcome()
    assert outcome.status == status, outcome.detail
    assert (outcome.resolution or 0) < 0.01


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("error", "status"), [(1, "agree"), (1.001, "mismatch")])
def test_an_optimizer_that_dynamo_makes_capturable_is_still_judged(watch, device, error, status):
    weight = torch.zeros(64, device=device, requires_grad=True)
    optimizer = torch.optim.Adam([weight])

    def step(gradient):
        weight.grad = gradient
        optimizer.step()

    def compiled(gradient):
        torch.compile(step, backend="aot_eager")(gradient)
        weight.detach().mul_(error)

    watch(step, compiled)(torch.randn(64, device=device))
    assert optimizer.param_groups[0]["capturable"] == (device == "cuda")
    assert watch.outcome().status == status, watch.outcome().detail
