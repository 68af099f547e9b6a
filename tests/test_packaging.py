import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pandas as pd
import pytest

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parent.parent


@pytest.mark.thunder
def test_the_wheel_runs_outside_the_checkout(tmp_path):
    site = tmp_path / "site packages"
    with zipfile.ZipFile(wheel(tmp_path)) as archive:
        archive.extractall(site)
    # The path comes before the editable install, so every file is read from the wheel.
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    where = [
        sys.executable,
        "-c",
        "from gradharness.core import case; print(case.curated_folder())",
    ]
    cases = site / "gradharness" / "cases"
    assert subprocess.check_output(where, **options).strip() == str(cases)

    assert (site / "gradharness" / "watch" / "startup" / "sitecustomize.py").exists()

    case = cases / "decorator_hides_grad_mode.py"
    command = [sys.executable, "-m", "gradharness", "run", case, "--runner", "thunder"]
    command += ["--explain=0"]
    assert subprocess.run(command, **options).returncode == 1
    findings = pd.read_csv(tmp_path / "reports" / "latest" / "findings.csv")
    assert findings.query("aspect == 'observed_flag'")["label"].item() == "bug"


def wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def git_url(_):
    """Of the last commit, so a file that was never added is missing from it."""
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    return f"git+{ROOT.as_uri()}@{commit}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_install_runs_the_smoke_suite_and_watch(tmp_path, source):
    environ = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(program, *arguments):
        command = [tmp_path / "venv" / "bin" / program, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environ, capture_output=True, text=True)

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    done = run("pip", "install", "--no-deps", source(tmp_path))
    assert done.returncode == 0, done.stderr
    # The dependencies are this environment's. They come later on the path, and Python does not
    # read the .pth files among them, by which an editable install would be found.
    (site,) = (tmp_path / "venv").glob("lib/python*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    where = run("python", "-c", "import gradharness; print(gradharness.__path__)").stdout
    assert where.strip() == str([str(site / "gradharness")])
    assert (site / "gradharness" / "app" / "verify" / "programs" / "train.py").exists()

    shutil.copy(ROOT / "reports" / "baseline.json", tmp_path)
    smoke = "--suite=smoke", "--shard=1/12", "--skip=diagnosis", "--skip=repros", "--jobs=1"
    done = run("gradharness", "run", *smoke, "--baseline=baseline.json", "--accept-spread")
    assert done.returncode == 0, done.stdout + done.stderr
    results = pd.read_csv(tmp_path / "reports" / "latest" / "results.csv")
    assert {"aot_eager", "inductor", "export"} <= set(results.query("status == 'agree'")["runner"])

    shutil.copy(ROOT / "examples" / "watched" / "ema_loop.py", tmp_path)
    done = run("gradharness", "watch", "--stop-after=4", "ema_loop.py", "aot_eager")
    assert done.returncode == 0, done.stdout + done.stderr
    assert set(pd.read_csv(tmp_path / "reports" / "latest" / "checks.csv")["status"]) == {"agree"}
