"""Case files as pytest's tests: one for each runner, with known bugs as expected failures."""

import argparse
import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import pytest

from gradharness.app import session
from gradharness.collect import cases as collect
from gradharness.collect import histories, imports
from gradharness.core import runner_names
from gradharness.core.case import Case, curated_folder
from gradharness.core.errors import InputError
from gradharness.core.finding import Finding, Label, State
from gradharness.core.request import Request
from gradharness.core.result import FAILING, UNTESTED, Status, Target
from gradharness.core.text import printable
from gradharness.report import advice
from gradharness.store import journal
from gradharness.store.run import Run
from gradharness.triage import labels
from gradharness.triage.fate import judged_calls
from gradharness.triage.ladder import ladder
from gradharness.triage.review import Expectations


def requested(option: argparse.Namespace) -> Request:
    return Request(
        runners=runner_names.distinct(option.gradharness_runner or ()),
        devices=(_device(option.gradharness_device or "cpu"),),
        jobs=1,
        timeout=option.gradharness_timeout and _seconds(option.gradharness_timeout),
        baseline=option.gradharness_baseline and Path(option.gradharness_baseline).resolve(),
        skip=tuple(option.gradharness_skip or ()),
        known=tuple(Path(name).resolve() for name in option.gradharness_known or ()),
    )


class Collection:
    def __init__(self, config: pytest.Config) -> None:
        option = config.option
        try:
            self.request = requested(option)
            loaded = Expectations.load(
                self.request.baseline, self.request.known, option.gradharness_accept_spread
            )
            # Each test is a run of its own, and answers for no other case's findings.
            self.expected = replace(loaded, seeks_fixed=False)
        except InputError as error:
            raise pytest.UsageError(f"--gradharness: {error}") from error
        start = config.invocation_params.dir
        self._named = [(start / argument.partition("::")[0]).resolve() for argument in config.args]
        self._test_files: Sequence[str] = config.getini("python_files")

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
        collectors = yield
        if (case := self._case(file_path)) is None:
            return collectors
        # In place of the others, which would import the file into this process.
        return [CaseFile.from_parent(parent, path=file_path, case=case, collection=self)]

    def pytest_unconfigure(self) -> None:
        session.close()

    def _case(self, path: Path) -> Case | None:
        """Named as `gradharness run` would name it, so that a baseline or known entry fits."""
        if path.suffix.lower() != ".py" or collect.is_skipped(path):
            return None
        if (path.parent.parent / journal.NAME).exists():  # a repro
            return None
        real, curated = path.resolve(), curated_folder().resolve()
        if real.is_relative_to(curated):
            return collect.as_curated(collect.read_case(path, _below(real, curated)))
        above = (named for named in self._named if named in real.parents)
        name = path.stem if real in self._named else _below(real, next(above, real.parent))
        case = collect.read_case(path, name)
        bound = imports.bound(case.source)
        if not imports.lacking(bound):
            return case
        if any(fnmatch(path.name, pattern) for pattern in self._test_files):
            return None
        # A broken case must fail and not vanish, but the folder may hold any other code too.
        if real in self._named or case.defect or imports.may_be_a_broken_case(case.source):
            return case
        if not bound & {"fn", "make_inputs"}:
            return None
        others = (collect.read_case(file, "") for file in path.parent.glob("*.py"))
        if any(path.stem in other.imports for other in others):
            return None
        if "*" in bound:
            return case
        # Not run to find that out, since it may be a script that does anything.
        (missing,) = imports.lacking(bound)
        return replace(case, defect=f"{case.path}: the file does not define {missing}")


class CaseFile(pytest.File):
    def __init__(self, *, case: Case, collection: Collection, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.case, self.collection = case, collection

    def collect(self) -> Iterator[pytest.Item]:
        for case in (self.case, *histories.of(self.case)):
            for runner in self.collection.request.runners or runner_names.defaults():
                name = runner + case.id.removeprefix(self.case.id)
                yield CaseTest.from_parent(self, name=name, file=self, case=case, runner=runner)


class CaseTest(pytest.Item):
    def __init__(self, *, file: CaseFile, case: Case, runner: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._case, self._runner, self._collection = case, runner, file.collection

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self._case.id} on {self._runner}"

    def runtest(self) -> None:
        request, expected = self._collection.request, self._collection.expected
        run = session.run(self._case, replace(request, runners=(self._runner,)), expected)
        (result,) = run.results.values()
        status, target = result.outcome.status, result.target
        for warning in advice.eager_errors(run):
            self.warn(pytest.PytestWarning(warning))
        found = run.findings
        if status in FAILING and found and all(map(_is_expected, found)):
            named = (f"{f.id} {f.target.runner}: {f.known.name or f.title}" for f in found)
            pytest.xfail(printable("; ".join(named)))
        if status in UNTESTED and not (run.review and run.review.lost_coverage):
            asked_for = self._runner in request.runners or target.device != "cpu"
            if not (asked_for and run.targets[target].problem):
                pytest.skip(printable(f"{status}: {result.outcome.detail}"))
        if status is not Status.AGREE:
            pytest.fail(advice.message(run), pytrace=False)
        for blamed, entry in self._foretold(run, target):
            with session.engine(request.resources) as engine:
                now = result.outcome if blamed == target else engine.evaluate(self._case, blamed)
            if now.status is Status.AGREE and judged_calls(now) >= {c.call for c in now.calls}:
                pytest.fail(
                    f"[XPASS(strict)] {self._case.id} now agrees on {blamed.runner}, but {entry} "
                    "says that it fails. Remove that, or say where it was fixed.",
                    pytrace=False,
                )

    def _foretold(self, run: Run, target: Target) -> Iterator[tuple[Target, str]]:
        """The runners on which a known entry or the baseline says that this very case fails."""
        expected, name = self._collection.expected, self._case.id
        for blamed in ladder(target):
            for entry in expected.entries:
                if labels.names(entry, name) and labels.applies(
                    entry, blamed.runner, run.targets[target].versions
                ):
                    yield blamed, f"{entry.known.name!r} in {entry.file}"
            for old in expected.baseline.findings if expected.baseline else ():
                if (old.witness.id, old.target) == (name, blamed):
                    yield blamed, f"{old.id} in the baseline"


def _is_expected(finding: Finding) -> bool:
    is_known = finding.known.label in (Label.BUG, Label.LIMITATION) and not finding.is_label_guessed
    return (is_known and finding.state is not State.REGRESSION) or not finding.fails_run


def _below(path: Path, folder: Path) -> str:
    return path.relative_to(folder).with_suffix("").as_posix()


def _device(text: str) -> str:
    if text.lower() not in runner_names.DEVICES:
        raise InputError(f"the device must be cpu or cuda, not {text!r}")
    return text.lower()


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise InputError(f"the timeout must be a positive number of seconds, not {text!r}")
