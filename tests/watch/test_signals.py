"""Each signal reaches a watched program once, whoever it was sent to, and nothing else ends it."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

pytestmark = pytest.mark.integration

# It waits until it is told to go, and then says what it has heard.
PROGRAM = """
import pathlib, signal, time
heard = []
for name in ("USR1", "USR2", "HUP", "TERM", "INT", "QUIT", "ALRM"):
    signal.signal(getattr(signal, "SIG" + name), lambda number, _: heard.append(number))
pathlib.Path("ready").touch()
while not pathlib.Path("go").exists():
    time.sleep(0.01)
pathlib.Path("heard").write_text(str(heard))
"""
NUMBERS = [getattr(signal, f"SIG{name}") for name in ("USR1", "HUP", "TERM", "INT", "QUIT", "ALRM")]


def to_each_process(pid, number):
    """As Slurm and systemd do."""
    for process in (psutil.Process(pid), *psutil.Process(pid).children()):
        process.send_signal(number)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def watching(tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "gradharness", "watch", "train.py"]
    environ = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, cwd=tmp_path, env=environ, process_group=0) as process:
        wait_until((tmp_path / "ready").exists)
        yield process
        (tmp_path / "go").touch()


@pytest.mark.parametrize("send", [os.kill, os.killpg, to_each_process])
def test_each_signal_arrives_once(tmp_path, watching, send):
    for number in NUMBERS:
        send(watching.pid, number)
        time.sleep(0.1)
    time.sleep(3)  # for any that would come a second time
    (tmp_path / "go").touch()
    assert watching.wait() == 2  # since it compiled nothing
    assert sorted(eval((tmp_path / "heard").read_text())) == sorted(NUMBERS)
    assert (tmp_path / "reports" / "latest" / "index.html").exists()
    assert not list((tmp_path / "scratch").iterdir())


@pytest.mark.slow
def test_a_long_checkpoint_is_waited_for(tmp_path, watching):
    for _ in range(2):
        watching.terminate()
        time.sleep(12)
    (tmp_path / "go").touch()
    watching.wait()
    assert (tmp_path / "heard").read_text() == str([int(signal.SIGTERM)] * 2)


def test_it_is_suspended_and_goes_on_with_the_program(watching):
    parent = psutil.Process(watching.pid)
    both = parent, parent.children()[-1]
    os.killpg(watching.pid, signal.SIGTSTP)
    wait_until(lambda: {process.status() for process in both} == {psutil.STATUS_STOPPED})
    os.killpg(watching.pid, signal.SIGCONT)
    wait_until(lambda: psutil.STATUS_STOPPED not in {process.status() for process in both})


def test_a_kill_reaches_the_program_too(watching):
    family = psutil.Process(watching.pid).children()
    watching.kill()
    wait_until(lambda: not [p for p in family if p.is_running() and p.status() != "zombie"])
