"""How many interpreters a GPU's workers cost. They are made up, so no GPU is needed."""

import sys

import pytest

import gradharness
from gradharness.app import session
from gradharness.core.conventions import GPU_INDEX_VARIABLE, GPU_SHARE_VARIABLE
from gradharness.core.limits import GIB
from gradharness.core.request import Resources
from gradharness.core.result import Target
from gradharness.core.task import Compare
from gradharness.execute.local import LocalPool
from gradharness.execute.process import Worker
from gradharness.live import pack

ANSWERS = {
    "describe": {"torch": "2.11.0"},
    "gpus": {"free": {"0": 16 * GIB}},
    "prepare": {},
    "task": {"outcome": {"status": "agree", "detail": ""}, "reusable": True, "eager": {}},
}
RESOURCES = Resources(jobs=16)


class MadeUpWorker:
    def __init__(self):
        self.alive, self.runners = True, set()

    def ask(self, request, **_):
        assert self.alive
        self.runners.update(filter(None, [request.get("runner")]))
        return ANSWERS[request["do"]]

    def close(self):
        self.alive = False


@pytest.fixture
def workers_for(monkeypatch, smoke_cases):
    def run(runners):
        started, pool = [], LocalPool(RESOURCES)
        monkeypatch.setattr(
            Worker, "spawn", lambda *_: started.append(MadeUpWorker()) or started[-1]
        )
        pool.add_environment(f"here={sys.executable}")
        for runner in runners:
            target = Target(runner, "cuda", "here")
            assert not pool.readiness(target).problem
            pool.attempt(Compare(smoke_cases[0]), target, False, RESOURCES)
        served = [(worker.runners, worker.alive) for worker in started if worker.runners]
        pool.close()
        return served

    return run


def test_going_up_and_down_a_ladder_starts_one_worker_for_each_runner(workers_for):
    ladder = ["dynamo", "aot_eager", "inductor", "inductor+cudagraphs"]
    assert workers_for(ladder * 5) == [({runner}, True) for runner in ladder]


def test_a_small_gpu_keeps_few_whatever_the_number_of_jobs(workers_for):
    served = workers_for(["script", "trace", "export", "reexport", "dynamo", "aot_eager"])
    assert [alive for _, alive in served] == [False] * 2 + [True] * 4


def test_a_gpu_with_no_room_for_their_contexts_keeps_one(workers_for, monkeypatch):
    monkeypatch.setitem(ANSWERS, "gpus", {"free": {"0": 8 * GIB}})
    assert [alive for _, alive in workers_for(["script", "trace", "export"])] == [0, 0, 1]


def test_check_works_on_the_gpu_that_its_tensors_are_on(monkeypatch):
    """Under the names that the measuring worker gave, and not this process's."""
    started = []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.setitem(ANSWERS, "gpus", {"free": {"6": 80 * GIB, "4": 20 * GIB}})
    monkeypatch.setattr(
        Worker, "spawn", lambda _, environ, *__: started.append(environ) or MadeUpWorker()
    )
    monkeypatch.setattr(pack, "_gpu", lambda state: 1)
    monkeypatch.setattr(session, "_warm", None)
    try:
        assert gradharness.check(abs, (1.0,), runners="aot_eager").agrees
    finally:
        session.close()
    given = [started[-1][name] for name in ("CUDA_VISIBLE_DEVICES", GPU_INDEX_VARIABLE)]
    assert given == ["6,4", "1"]
    assert int(started[-1][GPU_SHARE_VARIABLE]) < 20 * GIB


def test_a_missing_gpu_is_found_once_for_all_runners(monkeypatch):
    started, pool = [], LocalPool(RESOURCES)
    monkeypatch.setitem(ANSWERS, "gpus", {"free": {}})
    monkeypatch.setitem(ANSWERS, "prepare", {"problem": "torch finds no CUDA device"})
    monkeypatch.setattr(Worker, "spawn", lambda *_: started.append(MadeUpWorker()) or started[-1])
    pool.add_environment(f"here={sys.executable}")
    problems = {pool.readiness(Target(r, "cuda", "here")).problem for r in ("dynamo", "export")}
    pool.close()
    assert problems == {"torch finds no CUDA device"}
    assert sum(bool(worker.runners) for worker in started) == 1
