"""Brings what journals of formats 1 and 2 hold up to the present records.

Format 1 differs from 2 only by what it lacks, for which the records have defaults.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from gradharness.core.finding import Finding, Repro


def upgrade(fields: dict[str, Any]) -> dict[str, Any]:
    """Takes each JSON object of a line."""
    if "beyond" in fields and "source" in fields:
        fields["dependencies"] = fields.pop("beyond")
    elif "pinned" in fields and "calls" in fields:
        fields["draws"] = "pinned" if fields.pop("pinned") else "own"
    elif "watched" in fields and "mismatches" in fields:
        calls = [call["ambient"] for call in fields["calls"]]
        fields["uncompared"] = [n for n in fields["detail"].split("; ") if "not compared" in n]
        outputs = fields.pop("outputs") or None
        fields["replay"] = {"calls": calls, "modules": fields.pop("watched"), "outputs": outputs}
    return fields


def with_script(finding: Finding, folder: Path) -> Finding:
    """Their repros are not in the journal, and are kept as that release wrote them."""
    file = folder / "repros" / f"{finding.id}.py"
    # A link could bring any file of this machine's into a report.
    is_inside = file.is_file() and file.resolve().is_relative_to(folder.resolve())
    if finding.repro.script or not is_inside:
        return finding
    return replace(finding, repro=Repro(file.read_text(encoding="utf-8", errors="replace")))
