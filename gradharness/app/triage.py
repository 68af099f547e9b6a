"""The order of triage: find, set against the baseline, label, gate, explain, and prove."""

import threading

from gradharness.app import explain
from gradharness.core.finding import Finding
from gradharness.core.result import Result
from gradharness.core.text import printable
from gradharness.execute import progress, schedule
from gradharness.execute.engine import Engine
from gradharness.repro import prove
from gradharness.store.journal import Journal
from gradharness.store.run import Review
from gradharness.triage import harm, labels, review
from gradharness.triage.diagnose import as_heard
from gradharness.triage.find import Finder
from gradharness.triage.recall import Recall
from gradharness.triage.review import Expectations


class Triage:
    def __init__(self, engine: Engine, journal: Journal, expected: Expectations) -> None:
        self._engine, self._journal, self._expected = engine, journal, expected
        self._finder = Finder(
            engine, journal, Recall(engine, expected.baseline, expected.accepts_spread)
        )
        self._accepted = {f.id for f in expected.baseline.findings} if expected.baseline else set()
        self._is_silent = progress.is_silent()
        self._lock = threading.Lock()

    def hear(self, result: Result) -> None:
        """Prints the findings that a result is the first to show. Any thread may call it."""
        run = self._journal.run
        for finding in () if self._is_silent else self._finder.hear(result):
            with self._lock:  # since a base compiler joins the run's targets, which `where` reads
                schedule.describe(self._engine, self._journal, [finding.target])
                where = f" ({place})" if (place := run.where(finding.target)) else ""
            finding = labels.labelled(finding, self._expected.entries, run)
            facts = "yet to be narrowed" if finding.witness.is_users else finding.known.label
            facts += ", in the baseline" if finding.id in self._accepted else ""
            progress.say(printable(f"found {finding.id} ({facts}) {finding.heading}{where}"))
            # Under a time limit this is done now, so that `finish` has only to look it up.
            is_news = not (finding.witness.is_users or finding.id in self._accepted)
            if run.header.arguments.minutes and is_news:
                self._explained(finding)

    def finish(self) -> Review:
        """Adds the findings to the journal."""
        engine, journal, expected = self._engine, self._journal, self._expected
        run, (triaged, recalled) = journal.run, self._finder.findings()
        findings = sorted([*triaged, *recalled], key=lambda finding: (finding.id, finding.target))
        schedule.describe(
            engine, journal, sorted({f.target for f in findings} - run.targets.keys())
        )
        findings, unmet = review.against_baseline(engine, run, findings, expected)
        others = {f.target for f in (*findings, *unmet)} - run.targets.keys()
        schedule.describe(engine, journal, sorted(others))
        findings = review.gated(run, review.labelled(run, findings, expected), expected)
        findings = [as_heard(harm.rated(finding, run)) for finding in findings]
        chosen = self._to_explain(findings, triaged)
        explained = dict(
            progress.track("explaining", engine.map(self._explained, chosen), len(chosen))
        )
        for finding in findings:
            if finding in explained:
                journal.add(explained[finding])
            else:
                journal.add(prove.not_run(run, finding) if journal.is_kept else finding)
        return review.conclude(run, expected, unmet)

    def _to_explain(self, findings: list[Finding], triaged: list[Finding]) -> list[Finding]:
        """All that were triaged; but of those in a user's code, which cost most, only the worst."""
        keys = {(finding.id, finding.target) for finding in triaged}
        due = [finding for finding in findings if (finding.id, finding.target) in keys]
        own = [finding for finding in due if finding.witness.is_users]
        own.sort(key=lambda finding: (not finding.fails_run, finding.severity.rank))
        others = [finding for finding in due if not finding.witness.is_users]
        chosen = [*own[: self._journal.run.header.arguments.explain], *others]
        return sorted(chosen, key=lambda finding: finding.target)

    def _explained(self, finding: Finding) -> Finding:
        run = self._journal.run
        *_, finding = explain.steps(self._engine, run, finding, self._expected.entries)
        # Without a folder, no repro is handed out.
        return prove.prove(self._engine, run, finding) if self._journal.is_kept else finding
