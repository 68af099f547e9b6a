import copy
import re
from dataclasses import replace
from pathlib import Path

import pytest

from gradharness.collect.cases import collect
from gradharness.core.case import FileCase, curated_folder
from gradharness.core.errors import InputError
from gradharness.report.verdict import judge
from gradharness.store import baseline_file, known
from gradharness.store.run import TargetInfo
from gradharness.triage import labels, review

ENTRY = """
[[known]]
name = "mine"
label = "intended"
runner = "aot_eager"
torch = ">=2.8,<2.14"
reason = "It is so."
evidence = "The manual says so."
symptom = "requires_grad"
trigger = ["no_grad"]
"""


@pytest.fixture
def load(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
        return known.load(tmp_path / "mine.toml")

    return read


def triaged(run, entries, trigger=("no_grad",)):
    findings = [replace(finding, trigger=trigger) for finding in run.findings]
    expected = review.Expectations(None, entries)
    run.findings = review.labelled(run, findings, expected)
    run.review = review.conclude(run, expected, [])
    return run


@pytest.mark.parametrize(
    ("old", "new", "label", "stale"),
    [
        ("", "", "intended", False),
        ('"intended"', '"Bug"', "bug", False),
        ('"aot_eager"', '"AOT_Eager"', "intended", False),
        ("<2.14", "<2.13", "unknown", False),
        ('"aot_eager"', '"thunder"', "unknown", False),
        ('"aot_eager"', '"export"', "unknown", True),
        ('"requires_grad"', '"requires_grad:lost"', "unknown", True),
        ('["no_grad"]', '["no_grad", "view"]', "unknown", True),
        ('["no_grad"]', "[]", "unknown", True),
        ('["no_grad"]', '[]\nexample = "gen/absent"', "unknown", False),
    ],
)
def test_an_entry_is_narrow(load, make_run, smoke_cases, old, new, label, stale):
    run = triaged(make_run(smoke_cases[:1]), load(ENTRY.replace(old, new)))
    assert run.findings[0].known.label == label
    assert run.review.stale == [["mine", "mine.toml"]] * stale
    assert judge(run).exit_status == (0 if label == "intended" else 1)


LASTING = ENTRY.replace('torch = ">=2.8,<2.14"', 'first_seen = "2.8"')
FIXED = LASTING + 'fixed_in = "2.14"\n'


@pytest.mark.parametrize(
    ("text", "torch", "label", "state"),
    [
        (ENTRY, "2.16.0", "unknown", "new"),
        (LASTING, "3.1.0", "intended", "new"),
        (LASTING, "2.6.0", "intended", "new"),
        (FIXED, "2.13.1", "intended", "new"),
        (FIXED, "2.14.0.dev20260701", "intended", "new"),
        (FIXED, "2.14.0+cpu", "intended", "regression"),
        (FIXED, "2.16.0", "intended", "regression"),
        (FIXED.replace('"2.14"', '"Thunder 0.2.7"'), "2.16.0", "intended", "new"),
        (FIXED + LASTING.replace("2.8", "2.16"), "2.16.0", "intended", "new"),
    ],
)
def test_a_label_outlives_a_release(load, make_run, smoke_cases, text, torch, label, state):
    run = triaged(make_run(smoke_cases[:1], torch=torch), load(text))
    assert (run.findings[0].known.label, run.findings[0].state) == (label, state)
    assert judge(run).exit_status == (label == "unknown" or state == "regression")


@pytest.mark.parametrize(("torch", "stale"), [("2.6.0", 0), ("2.13.0", 1), ("2.14.0", 0)])
def test_an_entry_is_stale_only_where_it_says_that_its_fault_is(
    load, make_run, smoke_cases, torch, stale
):
    assert (
        len(triaged(make_run([], smoke_cases[:1], torch=torch), load(FIXED)).review.stale) == stale
    )


@pytest.mark.parametrize(("more", "state"), [("", "new"), ('case = "model"', "regression")])
def test_a_likely_match_is_no_regression(load, make_run, user_case, more, state):
    run = triaged(make_run([user_case("model")], torch="2.16.0"), load(FIXED + more))
    assert (run.findings[0].state, bool(run.findings[0].known.name)) == (state, bool(more))


def test_a_built_in_entry_does_not_hide_a_users_regression(load, make_run, user_case):
    built_in = known.load(curated_folder() / "known.toml")
    mine = load(FIXED.replace("2.14", "2.13") + 'case = "model"')
    words = ("no_grad", "view", "nonleaf")
    run = make_run([user_case("model")], torch="2.13.0")
    run.findings = [replace(run.findings[0], symptom="requires_grad:lost")]
    assert triaged(copy.deepcopy(run), built_in, words).findings[0].known.name
    (finding,) = triaged(run, [*mine, *built_in], words).findings
    assert (finding.known.name, finding.state) == ("mine", "regression")


def test_intended_does_not_excuse_a_users_case(load, make_run, user_case):
    run = triaged(make_run([user_case("model")]), load(ENTRY), trigger=("no_grad", "view"))
    assert run.findings[0].known.label == "intended"
    assert judge(run).exit_status == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(load, encoding):
    assert load(ENTRY.replace("\n", "\r\n"), encoding) == load(ENTRY)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("name =", "name", r"not valid TOML.*line 3"),
        ("[[known]]", "[known]", r"Expected `array`, got `object` - at `\$.known`"),
        ("reason", "raeson", r"entry 1 \(mine\): Object contains unknown field `raeson`"),
        ('runner = "aot_eager"', "", "missing required field `runner`"),
        ("aot_eager", "aot", "key 'runner': unknown runner 'aot'"),
        ('"intended"', '"fine"', "key 'label': must be 'bug', 'limitation' or 'intended'"),
        ('">=2.8,<2.14"', "2.13", r"Expected `str`, got `float` - at `\$.torch`"),
        (">=2.8,<2.14", "2.8-2.13", "key 'torch': .* not a version range"),
        ('torch = ">=2.8,<2.14"', "", "key 'first_seen': is required"),
        ("torch = ", "first_seen = ", "key 'first_seen': .* not a release"),
        ('torch = ">=2.8,<2.14"', 'first_seen = "2.10"\nfixed_in = "2.9"', "must be later"),
        ("evidence", "workaround", "key 'evidence'"),
        ('evidence = "', 'link = "javascript:', "key 'link'"),
        ('"requires_grad"', '"grad"', "key 'symptom': must start with an aspect"),
        ('"no_grad"', '"nograd"', "key 'trigger': unknown word 'nograd'"),
        ('trigger = ["no_grad"]', "", "too wide"),
        ("evidence", "change = { detach = true, strict = true }\nevidence", "give one of"),
        ("evidence", 'change = { context = "no_grad" }\nevidence', "'context' and 'by' must"),
    ],
)
def test_a_bad_file_gets_the_file_key_and_cause(load, old, new, message):
    with pytest.raises(InputError, match=rf"mine\.toml: .*{message}"):
        load(ENTRY.replace(old, new))


def test_every_finding_in_the_committed_baseline_is_triaged(make_run):
    entries = known.load(curated_folder() / "known.toml")
    accepted = baseline_file.load(Path(__file__).parents[2] / "reports" / "baseline.json")
    run = make_run([])
    assert accepted.findings
    for finding in accepted.findings:
        versions = {"torch": accepted.torch[finding.target.env], "thunder": "0.2.6"}
        run.targets[finding.target] = TargetInfo(finding.target, versions, [], "", True)
        assert labels.labelled(finding, entries, run).known.name, finding.title


def test_every_built_in_entry_but_those_of_drawn_programs_can_be_found_stale():
    cases = {case.id for case in collect([], "known").cases}
    cases |= {f"curated/{case.id}" for case in collect([curated_folder()], None).cases}
    for entry in known.load(curated_folder() / "known.toml"):
        for example in (match.example or match.case for match in entry.match if not match.finding):
            # A shrunk variation is in no suite, and an operator's example needs torch's OpInfo.
            example = re.sub(r"gen/(.*)~reduced", r"\1", example)
            assert example in cases or re.fullmatch(r"gen/[\w.]+/.*operator.*", example), example


@pytest.mark.parametrize(
    ("key", "is_guessed"), [('trigger = ["view"]', True), ('case = "curated/a"', False)]
)
def test_a_label_from_the_words_of_a_file_excuses_nothing(make_run, tmp_path, key, is_guessed):
    (file := tmp_path / "known.toml").write_text(
        '[[known]]\nname = "n"\nlabel = "intended"\nrunner = "aot_eager"\nfirst_seen = "2.6"\n'
        f'reason = "r"\nevidence = "e"\nsymptom = "requires_grad"\n{key}\n'
    )
    run = make_run([FileCase("curated/a", "fn = abs\n", is_curated=True)])
    finding = labels.labelled(replace(run.findings[0], trigger=("view",)), known.load(file), run)
    assert (finding.known.name, finding.fails_run) == ("n", is_guessed)
