"""The programs in examples/watched, unchanged: as they are, and with a fault in their compiler."""

import linecache
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

pytestmark = [pytest.mark.integration, pytest.mark.slow]

ROOT = Path(__file__).parents[2]
RANKS = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
# The fault to plant, and the module and code at which it lies.
PLANTED = {
    "ema_loop": ("no_grad", "", "with torch.no_grad():"),
    "lightning_module": ("tanh", "head", "x = torch.tanh(x)"),
    "two_ranks": ("no_grad", "module.features", "@torch.no_grad()"),
    "trainer": ("tanh", "transformer.h.0.mlp.act", "torch.tanh("),
}
ON_TWO_RANKS = ("two_ranks", "sharded_blocks")


def run(folder, name, before=(), backend="aot_eager"):
    script = ROOT / "examples" / "watched" / f"{name}.py"
    command = [sys.executable, *RANKS * (name in ON_TWO_RANKS), *before, script, backend]
    command += ["20"] * (name == "small_transformer")  # steps
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    done.losses = sorted(line for line in done.stdout.splitlines() if line.startswith("loss "))
    return done


def tables(folder, name):
    files = sorted(folder.glob(f"reports/latest/**/{name}.csv"))
    return [pd.read_csv(file, keep_default_na=False) for file in files]


@pytest.mark.parametrize("name", [*PLANTED, "sharded_blocks", "small_transformer"])
def test_no_false_alarm_and_the_same_losses(tmp_path, name):
    watched = run(tmp_path, name, ["-m", "gradharness", "watch"], "inductor")
    assert watched.returncode == 0, watched.stdout + watched.stderr
    assert watched.losses == run(tmp_path, name, backend="inductor").losses != []
    ranks = tables(tmp_path, "results")
    assert [set(rows["status"]) for rows in ranks] == [{"agree"}] * (1 + (name in ON_TWO_RANKS))


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_narrowed_to_its_line(tmp_path, name):
    fault, module, code = PLANTED[name]
    planting = [
        "-m",
        "gradharness",
        "watch",
        "--skip=diagnosis",
        ROOT / "tests" / "plugins" / "replant.py",
        fault,
    ]
    done = run(tmp_path, name, planting)
    ranks = tables(tmp_path, "findings")
    assert (done.returncode, len(ranks)) == (1, 1 + (name == "two_ranks")), (
        done.stdout + done.stderr
    )
    for findings in ranks:
        assert set(findings["module"]) == {module}, done.stdout
        for source in findings["source"]:
            file, line = source.rsplit(":", 1)
            assert code in linecache.getline(file, int(line)), done.stdout


def test_a_fault_on_one_rank_is_found_in_each_block(tmp_path):
    planting = [
        "-m",
        "gradharness",
        "watch",
        "--skip=diagnosis",
        ROOT / "tests" / "plugins" / "replant.py",
        "tanh@1",
    ]
    done = run(tmp_path, "sharded_blocks", planting)
    first, second = (list(rows["status"]) for rows in tables(tmp_path, "results")[::-1])
    assert (done.returncode, first, second) == (1, ["agree"] * 3, ["mismatch"] * 3), done.stdout
    assert [len(found) for found in tables(tmp_path, "findings")] == [0, 1]
