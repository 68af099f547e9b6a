"""The runners of a case share its eager runs."""

from dataclasses import replace

from gradharness.core import limits
from gradharness.core.case import FileCase
from gradharness.core.request import Resources
from gradharness.core.result import Target
from gradharness.core.task import Compare
from gradharness.execute.eager_runs import KeptEagerRuns

DYNAMO, AOT_EAGER = (Target(runner, "cpu", "here") for runner in ("dynamo", "aot_eager"))
LIMITS = Resources(jobs=1, timeout=300, memory=8)


def counting_loads(write_case, body="return x.sin()"):
    path = write_case("case.py", f"print(file=open(__file__ + '.log', 'a'))\ndef fn(x): {body}")
    log = path.with_name("case.py.log")
    return FileCase("case", path.read_text(), str(path)), lambda: len(log.read_text())


def test_a_second_runner_loads_a_file_only_to_compile_it(engine, write_case):
    case, loads = counting_loads(write_case)
    assert engine.evaluate(case, DYNAMO).status == "agree"
    first = loads()
    assert engine.evaluate(case, AOT_EAGER).status == "agree"
    assert first > 2
    assert loads() == first + 1


def test_a_difference_is_confirmed_against_an_eager_run_of_its_own(engine, write_case):
    case, loads = counting_loads(write_case, "\n with torch.no_grad(): return x.t()")
    engine.pool.attempt(Compare(case), AOT_EAGER, False, LIMITS)
    first = loads()
    assert engine.pool.attempt(Compare(case), AOT_EAGER, True, LIMITS).status == "mismatch"
    assert loads() == 2 * first


def test_a_shared_run_gives_the_verdict_of_a_runners_own(engine, smoke_cases):
    for case in smoke_cases[:80:10]:
        engine.pool.forget_eager_runs()
        own, shared = (
            engine.pool.attempt(Compare(case), AOT_EAGER, False, LIMITS) for _ in range(2)
        )
        assert replace(own, seconds=0, extent=None) == replace(shared, seconds=0, extent=None)


def test_only_those_that_import_the_same_compilers_share(user_case):
    kept, case = KeptEagerRuns(), user_case("a")
    kept.add(case, DYNAMO, {"key": "run"})
    assert kept.of(case, DYNAMO._replace(runner="export")) == {"key": "run"}
    others = [
        {"runner": "thunder"},
        {"runner": "compile:own:backend"},
        {"device": "cuda"},
        {"env": ""},
    ]
    assert not any(kept.of(case, DYNAMO._replace(**other)) for other in others)


def test_the_oldest_go_when_the_room_is_used_up(user_case, monkeypatch):
    monkeypatch.setattr(limits, "SHARED_RUNS_BYTES", 25)
    kept, cases = KeptEagerRuns(), [user_case(name, name) for name in "abc"]
    for case in cases:
        kept.add(case, DYNAMO, {"key": "x" * 10})
    assert [bool(kept.of(case, DYNAMO)) for case in cases] == [False, True, True]
