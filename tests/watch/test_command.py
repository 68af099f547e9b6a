"""`gradharness watch` and `pytest --gradharness-watch`, on real programs."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pandas as pd
import pytest

from gradharness.core.request import SKIPPABLE

pytestmark = pytest.mark.integration

GRADHARNESS = [sys.executable, "-m", "gradharness"]
NARROWING = [*GRADHARNESS, "watch", "--skip=diagnosis", "--skip=repros"]
WATCH = [*NARROWING, "--skip=narrowing"]

MODEL = """\
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen, self.adapter = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        with torch.inference_mode():
            base = self.frozen(x)
        return base + self.adapter(x)


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Embedding(9, 4), Block())

    def forward(self, tokens):
        return self.encoder(tokens).mean(1)


class Clip(nn.Module):
    def __init__(self):
        super().__init__()
        self.vision, self.text = nn.Linear(6, 4), Text()

    def forward(self, image, tokens):
        return self.vision(image) @ self.text(tokens).T
"""

PROGRAM = """\
import os, sys, threading, torch
from clip import Clip

torch.manual_seed(int(sys.stdin.read()))


@torch.compile(backend="eager", fullgraph=True)
def scaled(x):
    return x.sin() * float(len(ARGUMENTS))


def mostly_eager(x):
    for _ in range(9):
        x = x.cos()
        print(end="")
    return scaled(x)


ARGUMENTS, _ = sys.argv[1:], os.environ.clear()
locked, partly = torch.nn.Linear(2, 2), torch.compile(mostly_eager, backend="eager")
locked.lock = threading.Lock()
locked = torch.compile(locked, backend="eager")
unused = torch.compile(torch.nn.ReLU())
inputs = torch.randn(3, 6), torch.randint(9, (3, 5))
exported = torch.export.export(Clip(), inputs).module()
for x in torch.utils.data.DataLoader(torch.randn(4, 2), 2, num_workers=1):
    print("result", scaled(x).sum().item(), partly(x).sum().item(), locked(x).sum().item())
print("result", ARGUMENTS, exported(*inputs).sum().item(), torch.rand(1).item())
"""


def results_of(text):
    return [line for line in text.splitlines() if line.startswith("result")]


def write(folder, **files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(text))


def run(command, folder, **options):
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)


def table(folder, name):
    return pd.read_csv(folder / "reports" / "latest" / f"{name}.csv", keep_default_na=False)


def test_a_program_runs_as_it_does_alone_and_its_fault_is_narrowed(tmp_path, run_repro):
    write(folder := tmp_path / "my work", clip=MODEL, train=PROGRAM)
    arguments = ["train.py", "--out", "its own", "-m"]
    watched = run([*NARROWING, *arguments], folder, input="5")
    assert watched.returncode == 1, watched.stdout + watched.stderr
    alone = run([sys.executable, *arguments], folder, input="5")
    assert results_of(watched.stdout) == results_of(alone.stdout) != []

    rows = table(folder, "results").set_index("case")
    assert dict(rows["status"]) == {
        "train.py:7": "agree",
        "train.py:20": "agree",
        "train.py:22": "agree",
        "train.py:23": "unsupported",
        "train.py:25": "mismatch",
    }
    assert list(rows.loc["train.py:7", ["calls_made", "calls_checked"]]) == [2, 2]
    columns = "case rank call ambient reason scope status where error eager_error resolution"
    assert list(table(folder, "checks")) == columns.split()
    assert rows["detail"]["train.py:23"] == "it was never called"
    shares = rows.loc[["train.py:7", "train.py:20"], ["graphs", "graph_breaks", "compiled_share"]]
    assert shares.astype(float).to_numpy().tolist() == [[1, 0, 1], [1, 1, 2 / 11]]
    assert (
        "18% of eager's operations ran compiled, in 1 graph, with 1 graph break: train.py:15"
        in watched.stdout
    )

    (finding,) = table(folder, "findings").itertuples()
    assert (finding.runner, finding.source, finding.module) == (
        "export",
        "clip.py:11",
        "text.encoder.1",
    )
    assert finding.known == "export does not record inference_mode"
    assert ">   11 |     with torch.inference_mode():" in watched.stdout
    assert "run in a fresh process, and removed the fault." in watched.stdout
    repro = folder / "reports" / "latest" / finding.repro
    assert "class Clip" not in repro.read_text()
    assert run_repro(repro) == 1
    assert "torch.tensor(" not in repro.read_text()
    assert not list(folder.rglob("*.pt"))
    moved = (folder / "reports" / "latest").rename(tmp_path / "moved")
    again = run([*GRADHARNESS, "recheck", moved], tmp_path)
    assert (again.returncode, "still differs: 1" in again.stdout) == (1, True), again.stdout


# Its backend is wrong only for a number that the program's weights have, and random ones do not.
PRIVATE = """
    import argparse, os, torch
    from faulty import backend

    UNRELATED = "a line that has nothing to do with it"
    parser = argparse.ArgumentParser()
    parser.add_argument("--api-key")
    arguments = parser.parse_args()


    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.full([3], 1234.5))
            self.arguments, self.token = arguments, os.environ["HUB_TOKEN"]

        def forward(self, x):
            return x * self.weight.cos()


    torch.compile(Model(), backend=backend)(torch.ones(3))
"""
FAULTY = """
    def backend(graph, _):
        return lambda *args: [t + any((a == 1234.5).any() for a in args) for t in graph(*args)]
"""


@pytest.mark.parametrize("keeps", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_nothing_private_reaches_the_run(tmp_path, keeps):
    write(tmp_path, train=PRIVATE, faulty=FAULTY)
    command = [*WATCH, *["--keep-data"] * keeps, "--out=run", "train.py", "--api-key", "zzSECRET42"]
    done = run(command, tmp_path, env=os.environ | {"HUB_TOKEN": "zzSECRET43"})
    assert done.returncode == 1, done.stdout + done.stderr
    assert ("which --keep-data keeps" in done.stdout) != keeps
    run([*GRADHARNESS, "baseline", "run", "--out=run/baseline.json"], tmp_path, check=True)
    files = [file for file in (tmp_path / "run").rglob("*") if file.is_file()]
    written = b"".join(map(Path.read_bytes, files))
    assert not [text for text in (b"zzSECRET", b"nothing to do with it") if text in written]
    assert any(file.suffix == ".pt" for file in files) == keeps
    if keeps:
        (tmp_path / "run").rename(tmp_path / "moved")
        assert run([*GRADHARNESS, "recheck", "moved"], tmp_path).returncode == 1


@pytest.mark.slow
def test_a_finding_stands_when_narrowing_runs_out_or_does_not_show_it(tmp_path):
    late = """
        import itertools, torch
        def backend(graph, _):
            runs = itertools.count()
            return lambda x: graph(x * min(1, 3 - next(runs)))
        def wrong(graph, _):
            return lambda x: graph(-x)
        step = torch.compile(torch.sin, backend=backend)
        other = torch.compile(torch.exp, backend=wrong)
        for _ in range(4):
            step(torch.ones(2))
        other(torch.ones(2))
    """
    write(tmp_path, train=late)
    done = run([*NARROWING, "--narrow=2", "train.py"], tmp_path)
    assert (done.returncode, len(table(tmp_path, "findings"))) == (1, 2), done.stdout + done.stderr
    assert "that call by itself does not show it" in done.stdout
    assert "the budget of --narrow ran out" in done.stdout
    again = run([*GRADHARNESS, "recheck", "reports/latest"], tmp_path)
    assert (again.returncode, "not tested: 2" in again.stdout) == (2, True), again.stdout


@pytest.mark.parametrize(
    ("text", "status", "said"),
    [
        ("print('nothing')", 2, "the program compiled nothing"),
        pytest.param(
            "raise SystemExit(7)", 7, "the program ended with status 7", marks=pytest.mark.slow
        ),
        pytest.param("import os; os.abort()", 134, "ended with status 134", marks=pytest.mark.slow),
    ],
)
def test_a_program_that_compiles_nothing_does_not_pass(tmp_path, text, status, said):
    write(tmp_path, train=text)
    done = run([*WATCH, "-m", "train"], tmp_path)
    assert (done.returncode, said in done.stdout) == (status, True), done.stdout + done.stderr
    assert (tmp_path / "reports" / "latest" / "index.html").exists()


def test_bad_input_is_refused_before_the_program_starts(tmp_path):
    write(tmp_path, train="open('ran', 'w')")
    for arguments, said in (
        (["trian.py"], "no such file"),
        (["--out=.", "train.py"], "holds train.py"),
        (["--out=train.py/below", "train.py"], "cannot be written"),
    ):
        done = run([*WATCH, *arguments], tmp_path)
        assert (done.returncode, said in done.stderr) == (2, True)
    assert not (tmp_path / "ran").exists()


ENDLESS = """
    import itertools, os, torch
    step = torch.compile(lambda x: x * 2, backend="eager")
    for turn in itertools.count():
        step(torch.ones(2))
        print("result", turn, flush=True)
"""


@pytest.mark.slow
def test_a_program_is_stopped_once_enough_was_seen(tmp_path):
    write(tmp_path, train=ENDLESS)
    done = run([*WATCH, "--stop-after=12", "--every=5", "train.py"], tmp_path)
    assert (done.returncode, len(results_of(done.stdout))) == (0, 12)
    assert list(table(tmp_path, "checks")["call"]) == [0, 1, 3, 4, 7, 9]


@pytest.mark.slow
def test_what_was_checked_outlasts_a_program_that_is_killed(tmp_path):
    write(tmp_path, train=ENDLESS + "        turn == 5 and os.kill(os.getpid(), 9)")
    assert run([*WATCH, "train.py"], tmp_path).returncode == 137
    (row,) = table(tmp_path, "results").itertuples()
    assert (row.status, row.calls_made, row.calls_checked) == ("agree", 6, 3)


@pytest.mark.slow
def test_a_handler_that_runs_during_a_check_is_not_hindered(tmp_path):
    program = """
        import os, signal, threading, time, torch

        def handler(*_):
            open("checkpoint", "w").close()
            print("result saved")
            raise TimeoutError

        def while_eager_runs():
            while "gradharness" not in [t.name for t in threading.enumerate()]:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGUSR1)

        signal.signal(signal.SIGUSR1, handler)
        step, x = torch.compile(lambda x: x @ x, backend="eager"), torch.rand(1500, 1500)
        step(x)
        threading.Thread(target=while_eager_runs).start()
        try:
            step(x)
        except TimeoutError:
            print("result caught")
    """
    write(tmp_path, train=program)
    done = run([*WATCH, "train.py"], tmp_path)
    assert (done.returncode, results_of(done.stdout)) == (0, ["result saved", "result caught"])
    assert (tmp_path / "checkpoint").exists()


@pytest.mark.slow
def test_child_processes_are_watched(tmp_path):
    program = """
        import multiprocessing, torch
        step = torch.compile(lambda x: x * 2, backend="eager")

        def work():
            step(torch.ones(2))

        if __name__ == "__main__":
            for how in ("fork", "spawn"):
                (child := multiprocessing.get_context(how).Process(target=work)).start()
                child.join()
    """
    write(tmp_path, train=program)
    done = run([*WATCH, "train.py"], tmp_path)
    assert list(table(tmp_path, "results")["status"]) == ["agree"] * 2, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("more", [[], ["--numprocesses=1"]])
def test_what_a_test_suite_compiles_is_checked(tmp_path, more):
    tests = """
        import torch

        def wrong(graph, inputs):
            return lambda *args: [out.detach() for out in graph(*args)]

        def test_right():
            assert torch.compile(lambda x: x * 2, backend="eager")(torch.ones(1)) == 2

        def test_blind():
            double = torch.compile(lambda x: x * 2, backend=wrong)
            assert double(torch.ones(1, requires_grad=True)) == 2
    """
    write(tmp_path, test_model=tests)
    environ = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST")}
    skipped = [f"--gradharness-skip={step}" for step in SKIPPABLE]
    command = [sys.executable, "-m", "pytest", "--gradharness-watch", *skipped, *more]
    done = run(command, tmp_path, env=environ)
    assert (done.returncode, "2 passed" in done.stdout) == (1, True), done.stdout + done.stderr
    assert dict(table(tmp_path, "results")[["case", "status"]].to_numpy()) == {
        "test_model.py:8": "agree",
        "test_model.py:11": "mismatch",
    }


@pytest.mark.slow
def test_other_ways_to_compile_and_to_call(tmp_path):
    program = """
        import copy, torch
        from gradharness.worker.runners.thunder import _import_thunder
        thunder, _ = _import_thunder()
        model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)

        @torch.compile(backend="aot_eager")
        def step(x):
            loss = model(x).pow(3).mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss

        update = torch.compile(optimizer.step, backend="aot_eager")
        twin = copy.deepcopy(torch.compile(torch.nn.Linear(2, 2), backend="eager"))
        rows = {"input": {0: torch.export.Dim("rows")}}
        layer, example = torch.nn.Linear(2, 2), (torch.ones(3, 2),)
        exported = torch.export.export(layer, example, dynamic_shapes=rows).module()
        function, module = thunder.jit(lambda x: x * 2), thunder.jit(torch.nn.Linear(2, 2))
        for size in (4, 5, 6):
            step(x := torch.randn(size, 2))
            model(x).pow(3).sum().backward()
            update()
            with torch.no_grad():
                twin(x), exported(x), function(x), module(x)
    """
    write(tmp_path, train=program)
    done = run([*WATCH, "train.py"], tmp_path)
    rows = table(tmp_path, "results")
    assert done.returncode == 0, done.stdout + done.stderr
    assert set(rows["status"]) == {"agree"}, done.stdout
    assert sorted(rows["runner"]) == [*["as_compiled"] * 3, "export+once", "thunder", "thunder"]
    assert not table(tmp_path, "calls")["eager_raised"].any()
