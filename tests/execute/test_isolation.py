import os
import signal
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest

from gradharness.core.result import Target
from gradharness.grammar import suites

pytestmark = pytest.mark.integration

FINE = "def fn(x): return x * 2"
HOSTILE = {
    "segfaults": ("import ctypes\ndef fn(x): ctypes.string_at(0)", "crash", "SIGSEGV"),
    "exits": ("import os\ndef fn(x): os._exit(0)", "crash", "exited with status 0"),
    "hangs": ("import time\ndef fn(x): time.sleep(600)", "timeout", "5 s"),
    "floods": ("def fn(x):\n  while True: print('x' * 10**6)", "crash", "256 MiB"),
    "eats": ("def fn(x): return [torch.ones(10**7) for _ in range(150)]", "crash", "1 GiB"),
    "chatters": ("print('{' * 10**7)\n" + FINE, "agree", ""),
    "reads_stdin": ("import sys\nsys.stdin.read()\n" + FINE, "agree", ""),
    "meddles": ("torch.set_grad_enabled(False)\ntorch.Tensor.sin = None\n" + FINE, "agree", ""),
    "z_is_fine": ("def fn(x): return x.sin()", "agree", ""),
}


def test_a_hostile_case_costs_only_its_own_row(cli, tmp_path, write_case):
    for name, (text, _, _) in HOSTILE.items():
        write_case(f"{name}.py", text)
    limits = ["--timeout", 5, "--memory", 1, "--jobs", 1]
    run = cli(tmp_path, "run", "cases", "--runner", "eager", *limits)
    assert run.code == 1
    assert run.statuses() == {name: status for name, (_, status, _) in HOSTILE.items()}
    for row in run.table("results").itertuples():
        assert HOSTILE[row.case][2] in row.detail
    assert len(run.table("findings")) == 5
    assert len(run.output) < 10_000


def test_a_crash_that_does_not_repeat_is_flaky(evaluate, tmp_path):
    case = f"""
        import os, pathlib
        mark = pathlib.Path({str(tmp_path / "mark")!r})
        if not mark.exists():
            mark.touch()
            os._exit(3)
        {FINE}
    """
    outcome = evaluate(case, "eager")
    assert (outcome.status, outcome.mismatches) == ("flaky", ())


def test_a_compile_that_breaks_its_process_does_not_taint_the_next_case(engine):
    cases = {case.id: case for case in suites.build("standard").cases}
    target = Target("aot_eager", "cpu", "here")
    broken = engine.evaluate(cases["gen/inference_mode(view)"], target)
    assert {mismatch.aspect for mismatch in broken.mismatches} == {"exception", "mode_after"}
    assert engine.evaluate(cases["gen/mul+mul"], target).status == "agree"


@pytest.mark.parametrize(
    "runner", ["aot_eager", "export", pytest.param("thunder", marks=pytest.mark.slow), "script"]
)
def test_a_reused_worker_gives_what_a_fresh_one_gives(engine, runner):
    target = Target(runner, "cpu", "here")
    called = []
    for case in suites.build("standard").cases[::240]:
        reused, fresh = engine.evaluate(case, target), engine.evaluate_fresh(case, target)
        assert (reused.status, reused.mismatches) == (fresh.status, fresh.mismatches)
        # A tracer declines some histories before any call.
        assert reused.calls or reused.status == "unsupported", reused.detail
        called.append(bool(reused.calls))
    assert sum(called) > 20


@pytest.mark.slow
def test_spawned_workers_find_what_forked_ones_find(cli, tmp_path, write_case):
    write_case("case.py", "CALLS = ['grad']\n@torch.no_grad()\ndef fn(x):\n    return x * 2")
    write_case("dies.py", "import os\nos._exit(4)")
    run = cli(tmp_path, "run", "cases", "--runner", "script", GRADHARNESS_SPAWN="1")
    assert run.statuses() == {"case": "mismatch", "dies": "crash"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_process(tmp_path, write_case, number):
    mark = tmp_path / "hanging"
    write_case("a.py", FINE)
    write_case("b.py", f"import time\nopen({str(mark)!r}, 'w').close()\ntime.sleep(600)")
    command = [sys.executable, "-m", "gradharness", "run", "cases", "--runner=eager", "--jobs=1"]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True) as process:
        while not mark.exists():
            assert process.poll() is None
            time.sleep(0.1)
        family = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, number)
    assert len(family) >= 3
    _, alive = psutil.wait_procs(family, timeout=10)
    assert [p for p in alive if p.status() != psutil.STATUS_ZOMBIE] == []
    if number != signal.SIGKILL:
        assert process.returncode == 130
        folder = tmp_path / "reports" / "latest"
        assert list(pd.read_csv(folder / "results.csv")["case"]) == ["a"]
        assert "nterrupted after 1 of 2 results" in (folder / "index.html").read_text()
