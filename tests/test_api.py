"""`check` on live objects, against the real compilers."""

import dataclasses
import functools
import random
import threading

import pytest
import torch
from torch import nn
from torch.ao import quantization

import gradharness

pytestmark = pytest.mark.integration

ONCE = {"calls": ["grad"]}
DROPS_NO_GRAD = "compile:planted:requires_grad"


def statuses(report):
    return dict(report.results[["runner", "status"]].itertuples(index=False))


def distillation():
    teacher, student = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2)), nn.Linear(4, 2)

    def step(x):
        with torch.no_grad():
            target = teacher(x)
        return (student(x) - target).square().mean()

    return step


@dataclasses.dataclass
class Scores:
    logits: torch.Tensor
    extra: dict


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))

    def forward(self, x):
        return self.net(x)

    def score(self, x, *, scale):
        with torch.no_grad():
            baseline = self.net(x)
        return Scores(self.net(x) * scale, {"baseline": [baseline]})


def test_a_dropped_no_grad_is_one_finding_that_names_the_teacher(tmp_path, run_repro):
    out = tmp_path / "my report"
    report = gradharness.check(distillation(), torch.randn(3, 4), runners=DROPS_NO_GRAD, out=out)
    (finding,) = report.findings.itertuples()
    assert (finding.runner, finding.aspect) == (DROPS_NO_GRAD, "gradient")
    teacher = {f"teacher.{layer}.{name}" for layer in "01" for name in ("weight", "bias")}
    assert set(report.mismatches["where"]) == teacher
    for text in [*teacher, "the 1st call", "no gradient", f"at fault: {DROPS_NO_GRAD}"]:
        assert text in str(report)
    assert not report
    assert gradharness.load(out).mismatches.equals(report.mismatches)
    assert run_repro(out / finding.repro, plugins=True) == 1
    with pytest.raises(AssertionError, match=r"teacher\.0\.weight"):
        gradharness.assert_agrees(distillation(), torch.randn(3, 4), runners=DROPS_NO_GRAD, **ONCE)


def test_the_message_has_the_known_entry_and_its_workaround():
    teacher = nn.Linear(4, 4)

    def step(x):
        with torch.inference_mode():
            target = teacher(x)
        return x - target

    x = torch.randn(2, 4, requires_grad=True)
    report = gradharness.check(step, (x,), runners=["reexport"], name="<b>step</b>")
    assert len(report.findings) == 1
    for text in ["Compiler at fault: export", "nown bug: ", "Fix: "]:
        assert text in str(report)
    assert "&lt;b&gt;step" in report._repr_html_()
    assert "<b>" not in report._repr_html_()


def test_a_closure_agrees_under_export():
    report = gradharness.assert_agrees(distillation(), (torch.randn(3, 4),), runners=["export"])
    assert len(report.calls) == 4


def test_a_bound_method_with_keywords_dropout_and_a_dataclass_output():
    arguments = Agent().score, (torch.randn(3, 4),), {"scale": 2.0}
    assert gradharness.check(*arguments, runners=["aot_eager"])
    wrong = gradharness.check(*arguments, runners=[DROPS_NO_GRAD], **ONCE)
    assert "output.extra['baseline'][0]" in set(wrong.mismatches["where"])


def test_the_options_of_a_case_file_are_keywords():
    check = functools.partial(
        gradharness.check, lambda x: (x + 1, x + 2), runners="compile:planted:value", **ONCE
    )
    x = torch.ones(2, requires_grad=True)
    assert set(check(x, ignore="output[0]").mismatches["where"]) == {"output[1]"}
    assert check({"x": x}, atol=0.1)
    assert not check(x, runners="compile:planted:gradient")
    assert check(x, runners="compile:planted:gradient", backward=False)


@pytest.mark.parametrize("runner", ["aot_eager", "compile:planted:crash"])
def test_the_caller_is_left_as_it_was(runner):
    model, x = Agent(), torch.randn(3, 4, requires_grad=True)
    model(x).sum().backward()

    def fn(x):
        with torch.inference_mode():
            view = x.t()  # on which aot_eager breaks its process, and the other dies
        return model(x), view

    def everything():
        tensors = [x, *model.parameters(), *model.buffers()]
        return (
            [(t.tolist(), t._version, t.grad is None or t.grad.tolist()) for t in tensors],
            (torch.get_rng_state().tolist(), random.getstate()),
            (torch.is_grad_enabled(), torch.is_inference_mode_enabled(), model.training),
        )

    graphs = []
    compiled = torch.compile(lambda x: x + 1, backend=lambda graph, _: graphs.append(1) or graph)
    with torch.no_grad():
        compiled(x)
        before = everything()
        report = gradharness.check(fn, (x,), runners=[runner], **ONCE)
        assert everything() == before
        compiled(x)
    assert statuses(report)[runner] in ("error", "crash")
    assert len(graphs) == 1


def test_a_runner_that_declines_does_not_pass():
    def fn(x):
        with torch.enable_grad():
            return x * 2

    with pytest.raises(AssertionError, match="script: unsupported"):
        gradharness.assert_agrees(fn, torch.ones(2), runners=["script"], **ONCE)


def test_a_backend_is_tested_as_it_is_now(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    reports = []
    for result in ("lambda x: [graph(x)[0] + 1]", "graph"):
        (tmp_path / "edited.py").write_text(f"backend = lambda graph, _: {result}")
        runner = "compile:edited:backend"
        reports.append(gradharness.check(lambda x: x * 2, torch.ones(2), runners=runner, **ONCE))
    assert [list(report.findings["grad_related"]) for report in reports] == [[False], []]


def test_an_eager_error_is_a_warning():
    with pytest.warns(UserWarning, match="eager itself raises in lambda: RuntimeError"):
        report = gradharness.check(lambda x: x @ x, torch.ones(2, 3), runners=["eager"], **ONCE)
    assert statuses(report) == {"eager": "inconclusive"}
    assert not report


def test_a_buffer_that_the_call_resizes():
    observer = quantization.MovingAveragePerChannelMinMaxObserver
    fake = quantization.FakeQuantize(observer, ch_axis=1, qscheme=torch.per_channel_affine)
    model = nn.Sequential(nn.Linear(4, 5), fake)
    options = {"runners": "dynamo", "calls": ["grad"] * 2}
    assert gradharness.assert_agrees(lambda x: model(x).sin(), torch.randn(3, 4), **options)
    assert fake.scale.shape == (1,)


def doubling(graph, inputs, factor=2, options=None):
    factor = (options or {}).get("factor", factor)
    return lambda *args: [out * factor for out in graph(*args)]


def test_what_is_compiled_is_checked_with_its_own_backend_and_options():
    def status(fn, **options):
        ((runner, found),) = statuses(
            gradharness.check(fn, torch.ones(3, 4), **ONCE, **options)
        ).items()
        assert runner == "as_compiled"
        return found

    outer, whole = nn.Sequential(Agent()), Agent()
    outer[0].compile(backend=doubling)
    whole.compile(backend=doubling, options={"factor": 1})
    assert status(outer.eval()) == status(torch.compile(Agent(), backend=doubling)) == "mismatch"
    assert status(whole) == "agree"
    assert status(whole, compile={"options": {"factor": 3}}) == "mismatch"

    def broken(x):
        torch._dynamo.graph_break()
        return x * 2

    assert status(torch.compile(broken, backend="eager", fullgraph=True)) == "unsupported"


def no_guards(guards):
    return [False] * len(guards)


@pytest.mark.parametrize("runner", ["as_compiled", "dynamo"])
def test_a_guard_filter_is_kept(runner):
    def scaled(x, by):
        return x * by

    fn = torch.compile(scaled, backend="eager", options={"guard_filter_fn": no_guards})
    report = gradharness.check(fn, lambda call: (torch.ones(3), call + 2), runners=runner)
    assert statuses(report) == {runner: "mismatch"}


def test_what_is_in_force_around_check_is_carried_or_named():
    def fn(x):
        config = torch._dynamo.config
        is_set = config.capture_scalar_outputs and config.specialize_int
        if not (
            is_set and torch.are_deterministic_algorithms_enabled() and (x @ x).dtype is torch.half
        ):
            raise AssertionError
        return x * 2

    config = {"torch._dynamo.config.specialize_int": True}
    torch.use_deterministic_algorithms(True)
    try:
        with (
            torch.autocast("cpu", torch.half),
            torch._dynamo.config.patch(capture_scalar_outputs=True),
            torch.autograd.set_detect_anomaly(True),
            pytest.warns(UserWarning, match="anomaly detection was in force"),
        ):
            report = gradharness.check(fn, torch.ones(2, 2), runners="eager", config=config, **ONCE)
    finally:
        torch.use_deterministic_algorithms(False)
    assert list(report.calls[["ambient", "eager_raised"]].iloc[0]) == ["grad+autocast", False]


def locked():
    model = Agent()
    model.guard = threading.Lock()
    return model


class Forgetful(nn.Linear):
    def __setstate__(self, state):
        super().__setstate__(state)
        self.reset_parameters()


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (locked, {}, "fn.guard, a lock, cannot be sent"),
        (lambda: Forgetful(4, 4), {}, "pickling changed fn.weight"),
        (
            Agent,
            {"compile": {"fulgraph": True}},
            "TORCH_COMPILE is not for torch.compile.*fulgraph",
        ),
        (Agent, {"compile": ["fullgraph"]}, "compile must be a dict of keywords"),
        (Agent, {"config": {"cse": False}}, "config must be a dict such as"),
        (lambda: nn.Linear(4, 4, device="meta"), {}, "fn.weight is on meta"),
        (lambda: Agent, {}, "Agent is a class"),
        (Agent, {"runners": ["indutcor"]}, "unknown runner 'indutcor'"),
        (Agent, {"runners": []}, "one or more names"),
        (Agent, {"calls": ["train"]}, "calls holds 'train'"),
        (Agent, {"timeout": 0}, "timeout must be a positive number"),
        (Agent, {"kwargs": [1]}, "kwargs must be a dict"),
    ],
)
def test_what_cannot_be_checked_is_refused_by_name(make, options, message):
    with pytest.raises(gradharness.InputError, match=message):
        gradharness.check(make(), (torch.ones(3, 4),), **{"runners": "eager", **options})
