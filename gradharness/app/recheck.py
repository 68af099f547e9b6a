"""`gradharness recheck`: runs a stored run's witnesses again, and says which are fixed."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gradharness.app import witnesses
from gradharness.core.errors import InputError
from gradharness.core.finding import Finding
from gradharness.core.result import Outcome
from gradharness.core.text import printable
from gradharness.store import journal
from gradharness.triage.fate import Fate, fate


def recheck(folder: Path, ids: Sequence[str], pythons: Sequence[str]) -> int:
    """Returns the exit status. It writes nothing."""
    run = journal.read_findings(folder)
    witnesses.check_triaged(run, folder)
    if run.damaged and not ids:
        raise InputError(f"{run.damaged[0]} is damaged, so not all findings are known")
    wanted = {witnesses.with_id(run, typed, folder) for typed in ids}
    findings = [f.to_run_again for f in run.findings if (f.id in wanted if ids else f.present)]
    if not findings:
        print(f"{folder} has no findings.")
        return 0
    fates: Counter[Fate] = Counter()
    findings.sort(key=lambda finding: finding.target)
    with witnesses.engine_for(run, findings, pythons) as (engine, findings):

        def again(finding: Finding) -> Outcome:
            return engine.evaluate_fresh(finding.witness, finding.target)

        for finding, outcome in engine.map(again, findings):
            fates[found := fate(finding, outcome)] += 1
            torch = engine.environments[finding.target.env].versions["torch"]
            place = f"torch {torch}, {finding.target.device}"
            print(
                printable(
                    f"{finding.id}  {found:<13}  {finding.title} ({finding.target.runner}, {place})"
                ),
                flush=True,
            )
            if found in (Fate.CHANGED, Fate.UNTESTED):
                print(printable(f"  {outcome.status}: {outcome.detail}"), flush=True)
    print(", ".join(f"{each}: {fates[each]}" for each in Fate if fates[each]))
    if fates[Fate.PRESENT] or fates[Fate.CHANGED]:
        return 1
    return 2 if fates[Fate.UNTESTED] else 0
