"""`gradharness watch` and `pytest --gradharness-watch`, on real programs."""

import os
import signal
import subprocess
import sys
import textwrap
import time

import pandas as pd
import psutil
import pytest

pytestmark = pytest.mark.integration

WATCH = [sys.executable, "-m", "gradharness", "watch"]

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
import sys, threading, torch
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


ARGUMENTS = sys.argv[1:]
locked, partly = torch.nn.Linear(2, 2), torch.compile(mostly_eager, backend="eager")
locked.lock = threading.Lock()
locked.compile(backend="eager")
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


def test_a_program_runs_as_it_does_alone_and_its_fault_is_narrowed(
    tmp_path, findings_are_narrowed, run_repro
):
    write(folder := tmp_path / "my work", clip=MODEL, train=PROGRAM)
    arguments = ["train.py", "--out", "its own", "-m"]
    watched = run([*WATCH, *arguments], folder, input="5")
    assert watched.returncode == 1, watched.stdout + watched.stderr
    alone = run([sys.executable, *arguments], folder, input="5")
    assert results_of(watched.stdout) == results_of(alone.stdout) != []

    rows = table(folder, "results").set_index("case")
    assert dict(rows["status"]) == {
        "train.py:7": "agree",
        "train.py:20": "agree",
        "train.py:22": "unsupported",
        "train.py:23": "unsupported",
        "train.py:25": "mismatch",
    }
    assert "fn.lock, a lock, cannot be sent" in rows["detail"]["train.py:22"]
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
    assert "It was tried, and worked." in watched.stdout
    repro = folder / "reports" / "latest" / finding.repro
    assert "Clip" not in repro.read_text()
    assert run_repro(repro) == 1
    assert len(list(repro.parent.glob("recordings/*"))) == 1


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
    ):
        done = run([*WATCH, *arguments], tmp_path)
        assert (done.returncode, said in done.stderr) == (2, True)
    assert not (tmp_path / "ran").exists()


ENDLESS = """
    import itertools, subprocess, sys, time, torch
    step = torch.compile(lambda x: x * 2, backend="eager")
    for turn in itertools.count():
        step(torch.ones(2))
        print("result", turn, flush=True)
        if turn == 3 and sys.argv[1:]:
            subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
            time.sleep(1)
            open("ready", "w").close()
            time.sleep(600)
"""


@pytest.mark.slow
def test_a_program_is_stopped_once_enough_was_seen(tmp_path):
    write(tmp_path, train=ENDLESS)
    done = run([*WATCH, "--stop-after", "3", "train.py"], tmp_path)
    assert (done.returncode, len(results_of(done.stdout))) == (0, 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "status", "result"),
    [(signal.SIGINT, 130, "agree"), (signal.SIGTERM, 143, "unsupported")],
)
def test_an_interrupted_program_leaves_a_report_and_no_process(tmp_path, number, status, result):
    write(tmp_path, train=ENDLESS)
    (scratch := tmp_path / "scratch").mkdir()
    environ = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(
        [*WATCH, "train.py", "wait"], cwd=tmp_path, env=environ, start_new_session=True
    ) as process:
        while not (tmp_path / "ready").exists() and process.poll() is None:
            time.sleep(0.1)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
    assert process.returncode == status
    assert list(table(tmp_path, "results")["status"]) == [result]
    assert len(family) >= 2
    assert not [p for p in family if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
    assert not list(scratch.glob("gradharness*"))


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
    done = run(
        [sys.executable, "-m", "pytest", "--gradharness-watch", *more], tmp_path, env=environ
    )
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
