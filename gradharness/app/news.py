"""Triages each failing result as it arrives, and tells of each finding once it is confirmed."""

import threading

from gradharness.core.finding import Finding
from gradharness.core.result import Result, Target
from gradharness.core.text import printable
from gradharness.execute import progress, schedule
from gradharness.execute.engine import Engine
from gradharness.repro.prove import confirmed
from gradharness.store.journal import Journal
from gradharness.triage import labels
from gradharness.triage.confirm import confirm
from gradharness.triage.diagnose import diagnose, is_wanted
from gradharness.triage.find import Explained, smallest
from gradharness.triage.grouping import Grouping
from gradharness.triage.recall import Recall
from gradharness.triage.review import Expectations


class News:
    """Its findings are not kept. The engine remembers each step for the triage of the whole run."""

    def __init__(
        self, engine: Engine, journal: Journal, expected: Expectations, recall: Recall
    ) -> None:
        self._recall = recall
        self.explained: Explained = {}
        self._engine, self._journal, self._expected = engine, journal, expected
        self._grouping = Grouping(engine.evaluate)
        self._accepted = {f.id for f in expected.baseline.findings} if expected.baseline else set()
        self._is_silent = progress.is_silent()
        self._met: set[tuple[str, Target]] = set()
        self._lock = threading.Lock()

    def hear(self, result: Result) -> None:
        """On one of the engine's threads."""
        if self._is_silent or not result.outcome.mismatches:
            return
        engine, case = self._engine, self._journal.run.cases[result.case]
        if self._recall.behind(case, result):  # it is no news
            return
        self.explained[result] = self._grouping.faults_of(case, result)
        faults = [fault for behind in self.explained[result] for fault in behind]
        with self._lock:
            unmet = {(fault.id, fault.target) for fault in faults} - self._met
            self._met |= unmet
        for key in sorted(unmet):
            fault = smallest(each for each in faults if (each.id, each.target) == key)
            if finding := confirm(engine.evaluate, engine.evaluate_fresh, fault, []):
                self._tell(finding)

    def _tell(self, finding: Finding) -> None:
        engine, run = self._engine, self._journal.run
        with self._lock:  # since a base compiler joins the run's targets, which `where` reads
            schedule.describe(engine, self._journal, [finding.target])
            where = f" ({place})" if (place := run.where(finding.target)) else ""
        finding = labels.labelled(finding, self._expected.entries, run)
        is_accepted = finding.id in self._accepted
        is_own = finding.witness.is_users
        label = "yet to be narrowed" if is_own else finding.known.label
        facts = f"{label}{', in the baseline' * is_accepted}"
        progress.say(printable(f"found {finding.id} ({facts}) {finding.heading}{where}"))
        # Or else these would come after the time is over. A file's are of what it is narrowed to.
        if run.header.arguments.minutes and not is_own:
            if is_wanted(finding) and not is_accepted:
                diagnose(engine, finding, run.header.arguments.runners)
            confirmed(engine, run, finding)
