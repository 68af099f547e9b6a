"""How many interpreters a GPU's workers cost. They are made up, so no GPU is needed."""

import sys

import pytest

from gradharness.core.limits import GIB
from gradharness.core.request import Resources
from gradharness.core.result import Target
from gradharness.core.task import Compare
from gradharness.execute.local import LocalPool
from gradharness.execute.process import Worker

ANSWERS = {
    "describe": {"torch": "2.11.0"},
    "gpus": {"free": [9 * GIB]},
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


def test_a_missing_gpu_is_found_once_for_all_runners(monkeypatch):
    started, pool = [], LocalPool(RESOURCES)
    monkeypatch.setitem(ANSWERS, "gpus", {"free": []})
    monkeypatch.setitem(ANSWERS, "prepare", {"problem": "torch finds no CUDA device"})
    monkeypatch.setattr(Worker, "spawn", lambda *_: started.append(MadeUpWorker()) or started[-1])
    pool.add_environment(f"here={sys.executable}")
    problems = {pool.readiness(Target(r, "cuda", "here")).problem for r in ("dynamo", "export")}
    pool.close()
    assert problems == {"torch finds no CUDA device"}
    assert sum(bool(worker.runners) for worker in started) == 1
