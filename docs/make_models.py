"""Writes models.md from runs of the models suite.

A later run's result replaces an earlier one's, unless only the later is `unavailable`.
"""

import argparse
from pathlib import Path

from gradharness.core import runner_names
from gradharness.core.finding import Confirmed
from gradharness.core.result import Status
from gradharness.core.text import in_markdown, markdown_table, title_in_markdown
from gradharness.report.gaps import reason
from gradharness.store import journal
from gradharness.triage.review import Expectations, labelled

INTRODUCTION = """\
# Real models

The cases in [`cases/models`](../cases/models) run code from torch, transformers and timm, with
small random weights and no download. `docs/make_models.py` writes this page from `--suite models`
on a CPU, with {versions}.
The transformers and timm cases need the extras of those names. timm needs a torchvision that was
built for the same torch, as conda-forge has.

✓ is `agree`. ✓\\* agrees, but [a part was left out](comparison.md#what-is-left-out) or the
[graph broke](running.md#how-much-ran-compiled). A number is a finding below, and a letter is a
reason why nothing was compared.
"""
FINDINGS = """
## Findings

Each has a repro that exits 1, and 0 with `--eager`, unless it is marked †. Causes and labels are
model-labelled.
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    expected, cells, versions = Expectations.load(None, []), {}, {}
    for folder in parser.parse_args().runs:
        run = journal.read(folder)
        findings = labelled(run, run.findings, expected)
        for (case, target), result in run.results.items():
            name = case.rpartition("/")[2]
            earlier = cells.get((name, target.runner), [result.outcome])[0]
            if result.outcome.status is Status.UNAVAILABLE is not earlier.status:
                continue
            behind = [
                f
                for f in findings
                if any(member[:2] == (case, target.runner) for member in f.members)
            ]
            cells[name, target.runner] = result.outcome, behind
            versions[name] = run.targets[target].versions["torch"].partition("+")[0]

    found, reasons, rows = {}, {}, []
    for name in sorted(versions):
        rows.append([f"`{name}`"])
        for runner in runner_names.defaults():
            outcome, behind = cells[name, runner]
            marks = [str(found.setdefault(f.id, (len(found) + 1, f))[0]) for f in behind]
            if outcome.status is Status.AGREE:
                marks = ["✓\\*" if outcome.uncompared else "✓"]
            elif not marks:
                why = f"`{outcome.status}`: {in_markdown(reason(outcome.status, outcome.detail))}"
                marks = [reasons.setdefault(why, chr(ord("a") + len(reasons)))]
            rows[-1].append(", ".join(marks))

    usual = max(versions.values(), key=list(versions.values()).count)
    others = "".join(f" ({v} for `{name}`)" for name, v in versions.items() if v != usual)
    explained = [
        [
            str(number) + "†" * (f.repro.confirmed is not Confirmed.YES),
            title_in_markdown(f.heading.replace("`models/", "`")),
            f.known.label,
            in_markdown(f"{f.known.reason} {f.known.workaround}".strip()),
        ]
        for number, f in found.values()
    ]
    lines = [
        INTRODUCTION.format(
            versions=f"torch {usual}{others} and the pinned Thunder and transformers"
        ),
        *markdown_table(["Case", *runner_names.defaults()], rows),
        FINDINGS,
        *markdown_table(["", "What happens", "Label", "Why, and what to do"], explained),
        "\n## Not compared\n",
        *markdown_table(
            ["", "Status and reason"], [[letter, why] for why, letter in reasons.items()]
        ),
    ]
    Path(__file__).with_name("models.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
