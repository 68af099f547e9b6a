"""A construct, a runner and an aspect are each added in one place, as the manual shows."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parent.parent
CHECK = """
import gradharness
from gradharness.collect.cases import collect

cases = {case.id: case for case in collect([], "standard").cases}
case = cases["gen/mul+no_grad(mul+roll)+add@grad2"]
gradharness.check(case, runners=["decomposed"], out="out")
"""


@pytest.mark.usefixtures("repros_are_run")
@pytest.mark.slow
def test_three_new_records_are_generated_shrunk_titled_and_reproduced(tmp_path, run_repro):
    for name in ("gradharness", "cases"):
        shutil.copytree(ROOT / name, tmp_path / name)
    manual = (ROOT / "docs" / "development.md").read_text()
    examples = re.findall(r"^# appended to (\S+)\n(.*?)^```", manual, re.M | re.S)
    assert len(examples) == 4
    for name, text in examples:
        with (tmp_path / name).open("a") as file:
            file.write(text)
    environ = os.environ | {"PYTHONPATH": str(tmp_path)}
    subprocess.run([sys.executable, "-c", CHECK], cwd=tmp_path, env=environ, check=True)

    (finding,) = pd.read_csv(tmp_path / "out" / "findings.csv").itertuples()
    assert (finding.trigger, finding.symptom, finding.severity) == ("roll", "is_view:gained", "low")
    assert finding.title == "`x.roll(1)` gives a view"
    assert finding.repro_confirmed == "yes"
    script = tmp_path / "out" / finding.repro
    assert "def fn(x):\n    a = x.roll(1)\n    return a\n" in script.read_text()
    assert (run_repro(script), run_repro(script, "--eager")) == (1, 0)
