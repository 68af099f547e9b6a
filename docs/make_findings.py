"""Writes findings.md from runs, trying each finding's witness in each environment."""

import argparse
from pathlib import Path

from gradharness.core.finding import Finding
from gradharness.core.request import Resources
from gradharness.core.result import COMPARED, Target
from gradharness.core.text import markdown_table
from gradharness.execute.engine import Engine
from gradharness.report.grouped import groups
from gradharness.store import journal

INTRODUCTION = """\
# Faults found

Written by `docs/make_findings.py` from these runs on a CPU:

{runs}

Each finding's smallest case was then run on each version. **yes** means that it shows the symptom
there, "no" that it agrees, "other symptom" that it differs in another way, and – that it was not
compared. Findings that share a cause share a name, from [`cases/known.toml`](../cases/known.toml).
Causes and labels are model-labelled. A fault is listed only under
[the lowest compiler that shows it](triage.md).
"""  # noqa: RUF001


def presence(engine: Engine, finding: Finding, env: str) -> str:
    outcome = engine.evaluate(finding.witness, Target(finding.target.runner, "cpu", env))
    if any(mismatch.symptom == finding.symptom for mismatch in outcome.mismatches):
        return "**yes**"
    if outcome.status not in COMPARED:
        return "–"  # noqa: RUF001
    return "other symptom" if outcome.mismatches else "no"


def row(engine: Engine, finding: Finding) -> list[str]:
    known = finding.known
    cause = f"[{known.name}]({known.link})" if known.link else known.name
    seen = [presence(engine, finding, env) for env in engine.environments]
    title = finding.title
    return [f"`{finding.id}`", title, finding.severity, *seen, known.label, cause]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--python", action="append", default=[])
    arguments = parser.parse_args()
    runs = [journal.read(folder) for folder in arguments.runs]
    findings = {group.first.id: group.first for run in reversed(runs) for group in groups(run)}
    described = [
        f"- `--suite {run.header.arguments.suite}` on torch {versions['torch']}"
        + (f" and Thunder {versions['thunder']}" if "thunder" in versions else "")
        + "".join(f", `--runner {name}`" for name in run.header.arguments.runners)
        for run in runs
        for versions in run.versions.values()
    ]
    lines = [INTRODUCTION.format(runs="\n".join(described))]

    resources = Resources(jobs=2)
    with Engine(resources) as engine:
        engine.add_environments(arguments.python)
        versions = [env.removeprefix("torch-") for env in engine.environments]
        header = ["Finding", "What happens", "Severity", *versions, "Label", "Cause"]
        rows = dict(engine.map(lambda finding: row(engine, finding), findings.values()))
        for runner in sorted({finding.target.runner for finding in findings.values()}):
            own = [finding for finding in findings.values() if finding.target.runner == runner]
            own.sort(key=lambda finding: (finding.severity.rank, finding.title))
            lines += [f"## {runner}\n", *markdown_table(header, map(rows.get, own)), ""]
    Path(__file__).with_name("findings.md").write_text("\n".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
