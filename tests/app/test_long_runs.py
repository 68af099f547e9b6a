"""However a run is split, stopped or spread out, it ends with the same rows."""

import contextlib
import functools
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import pandas as pd
import psutil
import pytest

import gradharness
from gradharness.core.request import SKIPPABLE
from gradharness.execute.connection import private_cluster
from gradharness.store import journal

pytestmark = pytest.mark.integration

# A backend that lies in the working directory, where a Ray node cannot see it.
BACKEND = """
def backend(module, inputs):
    return lambda *args: [out + 0.01 if getattr(out, "ndim", 0) else out for out in module(*args)]
"""
CASES = {
    "dies": "import os\nCALLS = ['grad']\ndef fn(x):\n"
    "    if torch.compiler.is_compiling() or torch.jit.is_tracing(): os._exit(7)\n    return x",
    "imports": "from neighbour import fn\nCALLS = ['grad']",
    "raises": "import neighbour\nCALLS = ['grad']\ndef fn(x): raise KeyError(neighbour.__file__)",
}
NEIGHBOUR = """
import pathlib
import library
SCALE = int((pathlib.Path(__file__).parent / "data" / "scale.txt").read_text())
def fn(x): return x * SCALE
"""
ARGUMENTS = ["run", "cases", "--fuzz=5", "--seed=5", "--runner=compile:mine:backend"]


@pytest.fixture(scope="module")
def project(tmp_path_factory, source):
    folder = tmp_path_factory.mktemp("my project")
    for name in ("data", "library"):
        (folder / "cases" / name).mkdir(parents=True)
    (folder / "cases" / "library" / "__init__.py").write_text("from .layers import ONE")
    (folder / "cases" / "library" / "layers.py").write_text("ONE = 1")
    for name, text in CASES.items():
        (folder / "cases" / f"{name}.py").write_text(source(text))
    (folder / "cases" / "neighbour.py").write_text(NEIGHBOUR)
    (folder / "cases" / "data" / "scale.txt").write_text("3")
    (folder / "mine.py").write_text(BACKEND)
    return folder


@pytest.fixture(scope="module")
def whole(cli, project):
    assert cli(project, *ARGUMENTS, "--out=whole").code == 1
    report = gradharness.load(project / "whole")
    assert set(report.results["status"]) >= {"mismatch", "crash", "not_compiled"}
    assert report.findings["cases"].max() > 2
    return project / "whole"


@pytest.fixture(scope="module")
def shards(cli, project):
    for index in "123":
        assert cli(project, *ARGUMENTS, f"--shard={index}/3", f"--out=shard{index}").code in (0, 1)
    return [project / f"shard{index}" for index in "123"]


def assert_same_rows(one, other):
    for name in ("results", "calls", "mismatches", "findings"):
        left, right = (
            pd.read_csv(folder / f"{name}.csv").drop(columns="seconds", errors="ignore")
            for folder in (one, other)
        )
        pd.testing.assert_frame_equal(left, right)


def start(project, out, *more, **options):
    command = [sys.executable, "-m", "gradharness", *ARGUMENTS, f"--out={out}", *more]
    command += [f"--skip={step}" for step in SKIPPABLE]
    return subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, text=True, **options)


def written(folder):
    """The keys of the results and evaluations in the journal's whole lines, in order."""
    path = folder / journal.NAME
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    entries = [json.loads(line) for line in lines if line.startswith(('{"result', '{"evaluation'))]
    return [
        str(
            e["evaluation"][:3]
            if "evaluation" in e
            else (e["result"]["case"], e["result"]["target"])
        )
        for e in entries
    ]


def wait_for(process, folder, count):
    while len(written(folder)) < count:
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.02)


def workers(node):
    found = []
    for process in node.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process] * ("serve" in process.cmdline())
    return found


def test_three_merged_shards_equal_one_run(cli, project, whole, shards):
    sizes = [len(journal.read(shard).cases) for shard in shards]
    assert max(sizes) - min(sizes) <= 1
    assert cli(project, "report", *reversed(shards), "--out=merged").code == 1
    assert_same_rows(project / "merged", whole)
    for repro in (whole / "repros").rglob("*.*"):
        assert (project / "merged" / repro.relative_to(whole)).read_text() == repro.read_text()


def test_a_missing_shard_is_loud_until_it_is_merged_in(cli, project, whole, shards):
    done = cli(project, "report", shards[0], shards[2], "--out=partial")
    assert done.code == 2
    for text in (
        done.output,
        *((project / "partial" / n).read_text() for n in ("index.html", "summary.md")),
    ):
        assert "hard 2/3 is missing" in text
    assert (
        ElementTree.parse(project / "partial" / "junit.xml").find("testsuite").get("errors") == "1"
    )
    assert cli(project, "report", shards[0], f"--out={shards[0]}").code == 2
    assert cli(project, "baseline", "partial", "--out=baseline.json").code == 2
    assert cli(project, "report", "partial", shards[1], "--out=completed").code == 1
    assert_same_rows(project / "completed", whole)


@pytest.mark.slow
def test_a_run_killed_ten_times_and_resumed_equals_one_run(project, whole):
    out, chance = project / "killed", random.Random(0)
    total = len(written(whole))
    # Half of the moments fall among the results, and half in triage.
    results = len(journal.read(whole).results)
    moments = sorted(
        [*chance.sample(range(results), 5), *chance.sample(range(results, total - 9), 5)]
    )
    for turn, moment in enumerate(moments):
        kept = written(out)
        with start(project, out, "--resume") as process:
            wait_for(process, out, max(moment, len(kept) + 1))
            time.sleep(chance.random() / 10)
            process.send_signal(signal.SIGINT if turn == 2 else signal.SIGKILL)
            process.communicate()
        assert written(out)[: len(kept)] == kept
        with (out / journal.NAME).open("a") as file:
            file.write('{"result":{"case":"tor' * (turn % 2))
    with start(project, out, "--resume", "--jobs=1") as process:
        process.communicate()
    assert process.returncode == 1
    assert_same_rows(out, whole)
    assert sorted(written(out)) == sorted(written(whole))


def test_a_full_disk_loses_nothing(cli, project, whole):
    out = shutil.copytree(whole, project / "full")
    lines = (out / journal.NAME).read_bytes().splitlines(keepends=True)
    cut = max(n for n, line in enumerate(lines) if line.startswith(b'{"result'))
    kept = lines[: cut - 1] + [line for line in lines[cut + 1 :] if line.startswith(b'{"eval')]
    (out / journal.NAME).write_bytes(b"".join(kept))
    # Room for the new header and part of a result. Past it, a write fails as on a full disk.
    room = (out / journal.NAME).stat().st_size + len(lines[0]) + 300
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (room, room))
    with start(project, out, "--resume", preexec_fn=limit, stderr=subprocess.STDOUT) as process:
        assert "kept for --resume" in process.communicate()[0]
    assert process.returncode == 2
    assert cli(project, *ARGUMENTS, "--out=full", "--resume").code == 1
    assert_same_rows(out, whole)


def test_a_resume_redoes_a_damaged_line(cli, project, whole):
    out = shutil.copytree(whole, project / "damaged")
    text = (out / journal.NAME).read_text()
    (out / journal.NAME).write_text(text.replace('"status":"agree"', '"status":ag', 1))
    assert cli(project, *ARGUMENTS, "--out=damaged", "--resume").code == 1
    assert_same_rows(out, whole)


def test_a_resume_never_mixes_two_runs(cli, project, whole):
    before = (whole / journal.NAME).read_bytes()
    neighbour = project / "cases" / "neighbour.py"
    neighbour.write_text(NEIGHBOUR + "# changed")
    try:
        done = cli(project, *ARGUMENTS, "--out=whole", "--resume")
    finally:
        neighbour.write_text(NEIGHBOUR)
    assert (done.code, (whole / journal.NAME).read_bytes()) == (2, before)
    assert "the case imports, or a file that it imports, has changed" in done.output


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    """Two nodes of one core each, on loopback. Gives the second one's raylet."""
    # So that a dead node is noticed in seconds.
    checks = {"initial_delay_ms": "0", "period_ms": "1000", "failure_threshold": "5"}
    variables = private_cluster(tmp_path) | {f"RAY_health_check_{k}": v for k, v in checks.items()}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    nodes = pytest.importorskip("ray.cluster_utils").Cluster()
    try:
        size = {"num_cpus": 1, "object_store_memory": 100_000_000, "node_ip_address": "127.0.0.1"}
        nodes.add_node(include_dashboard=False, **size)
        second = nodes.add_node(**size)
        monkeypatch.setenv("RAY_ADDRESS", nodes.address)
        yield psutil.Process(second.all_processes["raylet"][0].process.pid)
    finally:
        nodes.shutdown()


@pytest.mark.slow
def test_a_ray_cluster_that_loses_a_node_gives_what_the_local_engine_gives(project, whole, cluster):
    out = project / "ray"
    python = f"--python={os.path.relpath(sys.executable, project)}"
    with start(project, out, "--engine=ray", python) as process:
        wait_for(process, out, 1)
        # Until that node, too, has a worker with a case.
        while len(workers(cluster)) < 3:
            assert process.poll() is None
            time.sleep(0.02)
        for member in [cluster, *cluster.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                member.kill()
        output = process.communicate()[0]
    assert process.returncode == 1, output
    assert_same_rows(out, whole)
    raised = [
        r.outcome.eager_error for r in journal.read(out).results.values() if r.case == "raises"
    ]
    assert raised == [f"KeyError: {str(project / 'cases' / 'neighbour.py')!r}"]
