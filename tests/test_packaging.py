import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parent.parent


@pytest.mark.thunder
def test_the_wheel_runs_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", tmp_path, ROOT], check=True)
    site = tmp_path / "site packages"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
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
