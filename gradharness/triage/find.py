"""From a run's failing results to its confirmed findings. Every mismatch ends in one."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from gradharness.core.finding import Finding, Member
from gradharness.core.result import Result, Target
from gradharness.execute.engine import Engine, repeated
from gradharness.execute.progress import track
from gradharness.store.journal import Journal
from gradharness.triage.causes import Behind, Causes
from gradharness.triage.confirm import confirm
from gradharness.triage.identity import id_of
from gradharness.triage.ladder import Evaluate
from gradharness.triage.order import size_of
from gradharness.triage.recall import Recall
from gradharness.triage.witness import Witness

# One finding: its id, and where it was seen.
Key = tuple[str, Target]


class Finder:
    def __init__(self, engine: Engine, journal: Journal, recall: Recall) -> None:
        self._engine, self._journal = engine, journal
        self._recall, self._causes = recall, Causes(engine.evaluate)
        self._explained: dict[Result, Behind] = {}
        self._heard: set[Key] = set()
        self._lock = threading.Lock()

    def hear(self, result: Result) -> list[Finding]:
        """For a result as it arrives, the findings that no earlier one has shown.

        They are not kept. The engine remembers each step, so `findings` only has to look it up.
        """
        case = self._journal.run.cases[result.case]
        if not result.outcome.mismatches or self._recall.behind(case, result):
            return []
        self._explained[result] = behind = self._causes.of(case, result)
        met = {_key(witness): witness for each in behind for witness in each}
        with self._lock:
            new = sorted(met.keys() - self._heard)
            self._heard.update(new)
        return list(filter(None, (self._confirmed(self._engine.evaluate, met[key]) for key in new)))

    def findings(self) -> tuple[list[Finding], list[Finding]]:
        """Those that were triaged, and those that were only taken from the baseline."""
        run, members = self._journal.run, defaultdict(list)
        failing = _by_target(result for result in run.results.values() if result.outcome.mismatches)
        recalled: dict[Key, Finding] = {}
        left = []
        for result, behind in self._engine.map(
            lambda result: self._recall.behind(run.cases[result.case], result), failing
        ):
            left += [] if behind else [result]
            for position, findings in enumerate(behind or ()):
                for rank, finding in enumerate(findings):
                    recalled[finding.id, finding.target] = finding
                    members[finding.id, finding.target].append(_member(result, position, rank))
        triaged = self._triaged(left)

        def with_all_members(finding: Finding) -> Finding:
            every = [*finding.members, *members[finding.id, finding.target]]
            return replace(finding, members=tuple(sorted(every)))

        only_recalled = (recalled[key] for key in sorted(recalled.keys() - triaged.keys()))
        return list(map(with_all_members, triaged.values())), list(
            map(with_all_members, only_recalled)
        )

    def _triaged(self, results: list[Result]) -> dict[Key, Finding]:
        self._explain(self._causes, [r for r in results if r not in self._explained])
        findings, doubtful = self._confirm_all(self._engine.evaluate)
        fresh, repeating = self._engine.evaluate_fresh, set[Result]()
        while doubtful:
            # What a reused worker showed, a fresh one did not. So these results are run again, and
            # those that repeat are reduced again with a fresh process for every step. If even that
            # leads nowhere, the case itself is the witness.
            for result in repeating.intersection(doubtful):
                case, outcome = self._journal.run.cases[result.case], result.outcome
                itself = (Witness.of(case, outcome, m, result.target) for m in outcome.mismatches)
                self._explained[result] = [[replace(witness, origin="")] for witness in itself]
            untried = [result for result in doubtful if result not in repeating]
            again = [result for _, result in self._engine.map(self._run_again, untried)]
            repeating.update(still := [result for result in again if result.outcome.mismatches])
            self._explain(Causes(fresh), still)
            findings, doubtful = self._confirm_all(fresh)
        return findings

    def _explain(self, causes: Causes, results: list[Result]) -> None:
        def explain(result: Result) -> Behind:
            return causes.of(self._journal.run.cases[result.case], result)

        explained = self._engine.map(explain, _by_target(results))
        self._explained.update(track("shrinking", explained, len(results)))

    def _confirm_all(self, evaluate: Evaluate) -> tuple[dict[Key, Finding], list[Result]]:
        """The findings, and the results behind the witnesses that failed in a fresh process."""
        sightings: dict[Key, list[tuple[Witness, Result, Member]]] = defaultdict(list)
        for result, behind in self._explained.items():
            for position, witnesses in enumerate(behind):
                # Two witnesses with one id are one fault.
                for rank, (key, witness) in enumerate({_key(w): w for w in witnesses}.items()):
                    sightings[key].append((witness, result, _member(result, position, rank)))

        def confirmed(key: Key) -> Finding | None:
            witnesses, _, members = zip(*sightings[key], strict=True)
            return self._confirmed(evaluate, min(set(witnesses), key=size_of), members)

        keys = sorted(sightings, key=lambda key: key[::-1])
        found = dict(track("confirming", self._engine.map(confirmed, keys), len(keys)))
        doubtful = (result for key in keys if not found[key] for _, result, _ in sightings[key])
        findings = {key: finding for key in sorted(keys) if (finding := found[key])}
        return findings, list(dict.fromkeys(doubtful))

    def _confirmed(
        self, evaluate: Evaluate, witness: Witness, members: Iterable[Member] = ()
    ) -> Finding | None:
        return confirm(evaluate, self._engine.evaluate_fresh, witness, members)

    def _run_again(self, result: Result) -> Result:
        outcome = self._engine.evaluate_fresh(self._journal.run.cases[result.case], result.target)
        del self._explained[result]
        self._journal.add(again := replace(result, outcome=repeated(result.outcome, outcome)))
        return again


def _key(witness: Witness) -> Key:
    return id_of(witness), witness.target


def _member(result: Result, position: int, rank: int) -> Member:
    return Member(result.case, result.target.runner, position, main=rank == 0)


def _by_target(results: Iterable[Result]) -> list[Result]:
    """A runner at a time, since a worker serves one and may be slow to start."""
    return sorted(results, key=lambda result: result.target)
