"""The whole path from planted faults to findings, baselines and repros."""

import functools
import json
import shutil

import pytest

BACKEND = "compile:planted:several"
FIVE = ["ignore_no_grad", "drop_update", "shift_sums", "clone_inference_results", "fail_on_views"]
GAINED = "`x * 2` under `no_grad` makes a result require grad"
ORDINARY = "`x * 2` under `inference_mode` returns a non-inference tensor"
RAISES = "`x.t()` raises `KeyError`"
TITLES = {GAINED, ORDINARY, RAISES, "`add_()` gives wrong values", "`x + x` gives wrong values"}


@pytest.fixture(scope="module")
def cli(cli):
    return functools.partial(cli, module="fixed_smoke")


@pytest.fixture(scope="module")
def planted(cli, tmp_path_factory):
    def run(faults, *arguments, **environ):
        folder = tmp_path_factory.mktemp("run")
        done = cli(
            folder, "run", "--runner", BACKEND, *arguments, PLANTED=" ".join(faults), **environ
        )
        findings = done.table("findings").set_index("title")
        # The suite also meets a real fault of dynamo's, which is blamed on dynamo.
        assert set(findings["runner"]) <= {BACKEND, "dynamo"}
        done.findings = findings[findings["runner"] == BACKEND]
        return done

    return run


@pytest.fixture(scope="module")
def five(planted):
    return planted(FIVE, skip=["diagnosis"])


@pytest.fixture(scope="module")
def baseline(cli, five):
    path = five.folder.parent / "baseline.json"
    assert cli(path.parent, "baseline", five.folder, "--out", path).code == 0
    return path


def edited(baseline, tmp_path, edit):
    document = json.loads(baseline.read_text())
    edit(document)
    (tmp_path / "edited.json").write_text(json.dumps(document))
    return tmp_path / "edited.json"


def test_five_faults_give_five_findings(five):
    assert five.code == 1
    assert sorted(five.findings.index) == sorted(TITLES)
    assert set(five.findings["state"]) == {"new"}
    assert set(five.findings.query("grad_related").index) == {GAINED, ORDINARY}
    assert set(five.table("mismatches")["finding"]) == set(five.table("findings")["finding"])


@pytest.mark.slow
def test_the_whole_smoke_suite_has_the_five_and_lists_some_of_them_again(planted):
    """In other constructs, a fault has other symptoms, which are not traced back to it."""
    titles = set(planted(FIVE, module="gradharness").findings.index)
    assert titles >= TITLES
    assert len(titles) <= 12


@pytest.mark.parametrize("title", sorted(TITLES))
@pytest.mark.slow
def test_a_repro_fails_exactly_while_its_fault_is_there(five, run_repro, title):
    script = five.folder / five.findings.loc[title, "repro"]
    assert script.read_text() in script.with_suffix(".md").read_text()
    assert five.findings.loc[title, "repro_confirmed"] == "yes"
    assert run_repro(script, plugins=True, PLANTED="") == 0


@pytest.mark.slow
def test_fuzzing_with_one_job_gives_the_ids_that_enumeration_gave(planted, five):
    fuzzed = planted(FIVE, "--fuzz", 12, "--seed", 1, "--jobs", 1)
    ids = set(fuzzed.findings["finding"])
    assert len(ids & set(five.findings["finding"])) >= 2
    # A dropped switch also makes `autograd.grad` raise, which is not traced back to it.
    assert len(ids - set(five.findings["finding"])) <= 1


def test_only_the_fault_outside_the_baseline_fails(cli, five, baseline, tmp_path):
    def forget_one(document):
        document["findings"] = [f for f in document["findings"] if "KeyError" not in f["title"]]

    # A resume may change the baseline, and runs nothing twice.
    shutil.copytree(five.folder, tmp_path / "reports" / "latest")
    arguments = (
        "--runner",
        BACKEND,
        "--resume",
        "--baseline",
        edited(baseline, tmp_path, forget_one),
    )
    run = cli(tmp_path, "run", *arguments, PLANTED=" ".join(FIVE))
    assert run.code == 1
    assert list(run.table("findings").query("state != 'accepted'")["aspect"]) == ["exception"]


@pytest.mark.slow
def test_a_removed_fault_is_fixed_even_under_another_id_scheme(planted, baseline, tmp_path):
    def age(document):
        document |= {"gradharness_baseline": 1, "id_scheme": 0}
        for number, finding in enumerate(document["findings"]):
            finding["finding"] = f"gh-{number:010x}"

    run = planted(FIVE[:4], "--baseline", edited(baseline, tmp_path, age), "--shard=1/3")
    assert run.code == 0
    states = run.findings["state"].to_dict()
    assert states == dict.fromkeys(TITLES, "accepted") | {RAISES: "fixed"}


def test_a_refused_witness_is_lost_coverage_and_not_fixed(planted, baseline):
    run = planted([*FIVE[:4], "refuse_views"], "--baseline", baseline, "--shard=1/3")
    assert run.code == 1
    assert set(run.findings["state"]) == {"accepted"}
    assert "lost coverage" in run.output


def test_a_baseline_never_replaces_another_file(cli, five, tmp_path):
    (tmp_path / "notes.json").write_text('{"mine": 1}')
    assert cli(tmp_path, "baseline", five.folder, "--out", "notes.json").code == 2
    assert (tmp_path / "notes.json").read_text() == '{"mine": 1}'


def test_an_interrupted_run_makes_no_baseline(cli, five, tmp_path):
    journal = shutil.copytree(five.folder, tmp_path / "run") / "journal.jsonl"
    journal.write_bytes(journal.read_bytes()[:-10])
    done = cli(tmp_path, "baseline", "run", "--out", "baseline.json")
    assert done.code == 2
    assert "interrupted" in done.output


def test_a_mismatch_that_needs_a_worn_worker_is_flaky_and_no_finding(cli, tmp_path):
    run = cli(tmp_path, "run", "--runner", "compile:planted:wears_out", "--jobs", 1, "--shard=1/2")
    assert "flaky" in run.statuses().values()
    assert set(run.table("findings")["runner"]) <= {"dynamo"}
    differing = {case for case, status in run.statuses().items() if status == "mismatch"}
    assert set(run.table("mismatches").dropna(subset="finding")["case"]) == differing


@pytest.mark.slow
def test_a_backend_that_drops_the_switches_that_turn_grad_on_is_at_most_two_findings(planted):
    found = list(planted(["ignore_on"], "--shard=1/2").findings["symptom"])
    assert "requires_grad:lost" in found
    assert len(found) <= 2


@pytest.mark.slow
@pytest.mark.parametrize(
    # Not the backends that run an op on each output, which also detach it and end its aliasing.
    "backend",
    [
        *("requires_grad", "is_inference", "mode_after", "mutation", "exception"),
        *("process_state", "function_mode", "crash", "loses_aliasing"),
    ],
)
def test_one_planted_fault_is_at_most_two_findings(cli, tmp_path, backend):
    runner = f"compile:planted:{backend}"
    run = cli(tmp_path, "run", "--runner", runner, "--shard=1/3", "--jobs", 1)
    titles = list(run.table("findings").query("runner == @runner")["title"])
    assert 1 <= len(titles) <= 2, titles
