"""Kernels that are built in batches: who waits and who builds, and the verdicts on them."""

import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gradharness.core.case import GeneratedCase
from gradharness.core.result import Status, Target
from gradharness.execute.cores import Cores
from gradharness.execute.process import Stopped

INDUCTOR = Target("inductor", "cpu", "here")


def test_cases_that_wait_let_others_start_and_never_exceed_the_cores():
    cores, batches, busy = Cores(2, threading.Event()), [], []

    def work():
        busy.append(None)
        assert len(busy) <= 2
        time.sleep(0.001)
        busy.pop()

    def case(number):
        with cores.admitted(), cores.taken():
            work()
            env = f"torch {number % 2}"
            cores.await_kernels(env, [number], lambda batch: batches.append(batch) or work())
            assert any(number in batch for batch in batches)
            work()

    with ThreadPoolExecutor(2 + cores.most_waiting) as threads:
        list(threads.map(case, range(100)))
    assert sorted(number for batch in batches for number in batch) == list(range(100))
    assert all(len({number % 2 for number in batch}) == 1 for batch in batches)
    assert len(batches) < 50


def test_a_run_that_is_stopped_ends_the_wait_for_a_core():
    cores = Cores(1, stop := threading.Event())
    stop.set()
    with cores.taken(), pytest.raises(Stopped), cores.taken():
        pass


def case(body, setup=""):
    """With a constant that no cache has seen."""
    source = (
        f"import torch\nCALLS = ['grad']\n{setup}\ndef fn(x, index):\n"
        f"    x = x * {1 + uuid.uuid4().int % 10**6 / 10**7}\n    return {body}\n"
        "def make_inputs():\n"
        "    return torch.arange(5.0).requires_grad_(), torch.tensor([1, 9])\n"
    )
    return GeneratedCase("kernel", source, program="")


def libraries():
    from torch._inductor.runtime.runtime_utils import cache_dir

    return {link: link.resolve() for link in Path(cache_dir()).glob("*/*.kernels/*.so")}


def test_several_cases_share_a_library_and_a_wrong_kernel_is_still_caught(engine):
    wrong = (
        "import torch._inductor.config\n"
        "TORCH_CONFIG = {'torch._inductor.config.cpp.inject_relu_bug_TESTING_ONLY': '%s'}"
    )
    cases = {
        **{case(f"x.{name}()"): Status.AGREE for name in ("sin", "exp", "tanh")},
        case("x.relu()", wrong % "accuracy"): Status.MISMATCH,
        case("x.relu()", wrong % "compile_error"): Status.ERROR,
        # The kernel throws, as eager does.
        case("x[index]"): Status.AGREE,
    }
    engine.pool.readiness(INDUCTOR)
    before = libraries()
    outcomes = dict(engine.map(lambda each: engine.evaluate(each, INDUCTOR), cases))
    assert {each: outcome.status for each, outcome in outcomes.items()} == cases
    assert "CppCompileError" in str([outcome.detail for outcome in outcomes.values()])
    built = [library for link, library in libraries().items() if link not in before]
    assert len(set(built)) < len(built)
