"""Merging, versions and CI files, on runs that are made up and so need no compiler."""

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from gradharness.core.errors import InputError
from gradharness.core.finding import State
from gradharness.core.result import Outcome, Status
from gradharness.execute import resume
from gradharness.execute.schedule import shard
from gradharness.grammar.suites import Suite
from gradharness.report import ci, tables
from gradharness.report.verdict import judge
from gradharness.store.merge import merge


@pytest.fixture
def on(make_run, user_case):
    """A run of one case on one version, where it fails, agrees or is declined."""

    def make(torch, status="mismatch", env=None, **header):
        case = user_case(header.pop("case", "a"), header.pop("source", "fn = abs"))
        cases = ([case], []) if status == "mismatch" else ([], [case])
        run = make_run(*cases, runners=("export",), torch=torch, env=env)
        if status == "unsupported":
            ((key, result),) = run.results.items()
            run.results[key] = replace(result, outcome=Outcome(Status.UNSUPPORTED, "declined"))
        arguments = replace(run.header.arguments, shard=tuple(header.pop("shard", (1, 1))))
        run.header = replace(run.header, arguments=arguments, **header)
        return run

    return make


def merged(*runs):
    return merge([(Path(f"run{number}"), run) for number, run in enumerate(runs)])


@pytest.mark.parametrize(
    ("statuses", "bad", "fixed"),
    [
        ("mismatch mismatch agree", "2.6.0", "2.13.0"),
        ("mismatch agree agree", "2.6.0", "2.8.0"),
        ("agree mismatch mismatch", "2.8.0", "not seen"),
        ("mismatch agree mismatch", "2.6.0", "not seen"),
        ("mismatch unsupported agree", "2.6.0", "2.13.0"),
        ("mismatch mismatch unsupported", "2.6.0", "not seen"),
    ],
)
def test_the_first_bad_and_the_first_fixed_version(on, statuses, bad, fixed):
    runs = [on(*pair) for pair in zip(("2.6.0", "2.8.0", "2.13.0"), statuses.split(), strict=True)]
    (finding,) = tables.build(merged(*reversed(runs))).findings.itertuples()
    assert (finding.first_bad, finding.first_fixed) == (bad, fixed)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"shard": [1, 2], "case": "a"}, "both ran a on export"),
        ({"shard": [2, 3]}, "split 2 and 3 ways"),
        ({"suite_hash": "other"}, "shards of different cases"),
        ({"baseline_hash": "other"}, "different baselines"),
        ({"id_scheme": 0}, "how finding ids are made"),
        ({"torch": "2.8.1"}, "the torch of torch-2.8"),
        ({"case": "a", "source": "fn = max", "env": "other"}, "the source of a"),
    ],
)
def test_runs_that_do_not_belong_together_are_refused(on, other, message):
    second = on(**{"torch": "2.8.0", "shard": [2, 2], "case": "b", **other})
    with pytest.raises(InputError, match=f"do not belong together: .*{message}"):
        merged(on("2.8.0", shard=[1, 2]), second)


def test_an_interrupted_shard_makes_the_merge_unusable(on):
    stopped = on("2.8.0", "agree", shard=[2, 2], case="b")
    stopped.review = None
    verdict = judge(merged(on("2.8.0", "agree", shard=[1, 2]), stopped))
    assert (verdict.exit_status, verdict.reasons) == (
        2,
        ["run1 was interrupted; finish it with --resume"],
    )


def test_a_finding_is_fixed_only_if_no_shard_meets_it(on):
    blind = on("2.8.0", shard=[1, 2], case="b")
    blind.findings = [replace(blind.findings[0], state=State.FIXED, members=())]
    assert [f.state for f in merged(blind, on("2.8.0", shard=[2, 2])).findings] == [State.NEW]


@pytest.mark.parametrize("count", [1, 3, 7, 200])
def test_shards_are_disjoint_complete_and_balanced(smoke_cases, count):
    parts = [shard(smoke_cases, index + 1, count) for index in range(count)]
    assert sorted(case.id for part in parts for case in part) == sorted(c.id for c in smoke_cases)
    assert max(map(len, parts)) - min(map(len, parts)) <= 1
    renamed = [replace(case, id=f"x{case.id}") for case in reversed(smoke_cases)]
    assert {case.source for case in shard(renamed, 1, count)} == {c.source for c in parts[0]}


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [("seed", 1, "--seed 0, and this one has 1"), ("shard", (1, 2), "--shard 1/1")],
)
def test_a_resume_with_other_arguments_is_refused(on, key, value, message):
    earlier = on("2.8.0")
    header = replace(earlier.header, arguments=replace(earlier.header.arguments, **{key: value}))
    with pytest.raises(InputError, match=message):
        resume.check(earlier, header, Suite(()), engine=None)


@pytest.mark.parametrize(("state", "failures"), [(State.NEW, 1), (State.ACCEPTED, 0)])
def test_ci_files_fail_as_the_run_does_and_keep_text_as_text(on, state, failures):
    run = on("2.8.0", case="a|<b>@c\x1b")
    run.findings = [replace(run.findings[0], state=state)]
    suite = ElementTree.fromstring(ci.junit(run)).find("testsuite")
    assert int(suite.get("failures")) == failures == judge(run).exit_status
    assert r"a\|\<b\>\@c " in ci.markdown(run, tables.build(run))
    run.review.lost_coverage.append(["b", *run.asked[0].target, "unsupported"])
    assert len(ElementTree.fromstring(ci.junit(run)).findall(".//failure")) == failures + 1


def test_a_clean_reexport_does_not_clear_a_defect_of_the_first_export(make_run, user_case):
    old = make_run([user_case("a")], runners=("reexport",), torch="2.8.0")
    ((key, result),) = old.results.items()
    defect = replace(result.outcome.mismatches[0], aspect="graph")
    old.results[key] = replace(result, outcome=replace(result.outcome, mismatches=(defect,)))
    old.findings = [replace(old.findings[0], target=key[1]._replace(runner="export"))]
    new = make_run([], [user_case("a")], runners=("reexport",))
    assert list(tables.build(merged(old, new)).findings["first_fixed"]) == ["not seen"]
