"""Journals of formats 1 to 4, and the cases in baselines of formats 1 and 2.

Format 1 differs from 2 only by what it lacks, for which the records have defaults.
"""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from gradharness.core.finding import Finding, Repro

# What a stored case imported from gradharness, and the public name for each.
_IMPORTS = {
    "live.parcel import unpack": "support import load_objects as unpack",
    "live.unpack import unpack": "support import load_objects as unpack",
    "live.focus import focus as __focus": "support import focus_on as __focus",
    "live.replay import Replay": "support import Recording as Replay",
}
_INNER_NAME = re.compile(r"from gradharness\.(live\b|worker import runners, state)")


def upgrade(fields: dict[str, Any]) -> dict[str, Any]:
    """Takes each JSON object of a line."""
    # By their values too, since some objects have the names of a user's cases as their keys.
    match fields:
        case {"location": {"tried": str(tried)}, "known": {"workaround": str(words)}} if tried:
            fields["known"]["workaround"] = f"{words} {tried}"
    match fields:
        case {"origin": str(), "source": str()}:
            return _case(fields)
        case {"witness": {"kind": "live"}, "outcome": {"replay": dict(replay)}}:
            # Format 2 did not say how `make_inputs` returns the inputs, and `check` has one way.
            replay.setdefault("namespace", True)
        case {"pinned": bool(), "calls": list()}:
            fields["draws"] = "pinned" if fields.pop("pinned") else "own"
        case {"watched": list(), "mismatches": list()}:
            calls = [call["ambient"] for call in fields["calls"]]
            fields["uncompared"] = [n for n in fields["detail"].split("; ") if "not compared" in n]
            outputs = fields.pop("outputs") or None
            modules = fields.pop("watched")
            fields["replay"] = {"calls": calls, "modules": modules, "outputs": outputs}
    return fields


def _case(fields: dict[str, Any]) -> dict[str, Any]:
    """One record had the fields of every kind. Those that its kind lacks are ignored."""
    source = stored = fields["source"]
    for old, new in _IMPORTS.items():
        source = source.replace(f"from gradharness.{old}\n", f"from gradharness.{new}\n")
    fields |= {"source": source, "is_curated": fields["origin"] == "curated"}
    fields.setdefault("dependencies", fields.get("beyond", ""))
    if fields["origin"] == "generated":
        return fields | {"kind": "generated"}
    if fields.get("watched") or fields.get("name"):
        return fields | {"kind": "watched"}
    if fields.get("variation"):
        file, *edit = json.loads(fields["variation"])
        return fields | {"kind": "variation", "file": file, "edit": edit or None}
    is_live = "unpack(__file__" in stored and source != stored
    return fields | {"kind": "live" if is_live or fields.get("omitted") else "file"}


def with_script(finding: Finding, folder: Path) -> Finding:
    """Up to format 2 a repro is not in the journal, and is read from the folder.

    One that imports an inner module is dropped, so that a report writes it anew.
    """
    file = folder / "repros" / f"{finding.id}.py"
    # A link could bring any file of this machine's into a report.
    is_inside = file.is_file() and file.resolve().is_relative_to(folder.resolve())
    repro = finding.repro
    if is_inside and not repro.script:
        repro = Repro(file.read_text(encoding="utf-8", errors="replace"))
    return replace(finding, repro=Repro() if _INNER_NAME.search(repro.script) else repro)
