import functools
import inspect
import re

import pytest

from gradharness.core import runner_names
from gradharness.grammar import enumeration, pairwise, suites
from gradharness.grammar.constructs import CONTEXTS, PAIRED, STATEMENTS
from gradharness.grammar.naming import case_id, program_of
from gradharness.grammar.positions import POSITIONS, pairs, placements
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import decode, steps

_standard = functools.cache(lambda: suites.build("standard"))


@pytest.mark.parametrize("runner", runner_names.defaults())
def test_smoke_gives_every_runner_every_context_in_every_position(runner):
    smoke = suites.build("smoke")
    given = [case for case in smoke.cases if not smoke.leaves_out(case, runner)]
    covered = set().union(*(placements(decode(case.program)) for case in given))
    bare = ("no_grad", "enable_grad", "inference_mode")
    assert len(POSITIONS) == 11
    assert covered == {
        (context, position)
        for context in CONTEXTS.names
        for position in POSITIONS
        if "no parentheses" not in position or context in bare
    }


def test_a_program_can_be_read_back_from_its_id():
    programs = [decode(case.program) for case in _standard().cases]
    whole = [program for program in programs if "~" not in case_id(program)]
    assert len(whole) > 6_000
    assert [case_id(each) for each in whole if program_of(case_id(each)) != each] == []


def test_enumeration_is_exhaustive():
    statements, contexts = 5, 6
    flat, one_block, two_blocks = statements**3, 3 * statements**2 * contexts, statements * 36
    assert len(set(enumeration.CORE.bodies(3))) == flat + one_block + two_blocks


def test_standard_holds_smoke_and_the_whole_core_under_unique_ids():
    standard = _standard()
    ids = {case.id for case in standard.cases}
    assert len(ids) == len(standard.cases)
    assert ids >= {case.id for case in suites.build("smoke").cases}
    core = {to_case(program).id for program in enumeration.CORE.programs(3)}
    assert core <= {case.id for case in standard.cases if not standard.leaves_out(case, "thunder")}


@pytest.mark.parametrize("named", [False, True])
def test_the_baseline_of_standard_covers_smoke(named):
    smoke, standard = suites.build("smoke"), _standard()
    given = [
        (case, runner)
        for runner in runner_names.defaults(None if named else "smoke")
        for case in smoke.cases
        if not smoke.leaves_out(case, runner, named=named)
    ]
    assert [
        (c.id, runner) for c, runner in given if standard.leaves_out(c, runner, named=False)
    ] == []
    chosen = {tuple(line.split()) for line in suites.CHOSEN_FOR_SMOKE.read_text().splitlines()}
    assert named or chosen <= {(runner, case.id) for case, runner in given}


def test_a_compiler_from_outside_gets_all_of_smoke_that_is_not_for_torchscript():
    smoke = suites.build("smoke")
    left_out = {case.id for case in smoke.cases if smoke.leaves_out(case, "compile:mine:backend")}
    assert left_out == smoke.script_only


def test_slow_runners_get_a_sample_and_a_reason():
    standard = _standard()
    reasons = [standard.leaves_out(case, "thunderfx") for case in standard.cases]
    assert 700 < reasons.count("") < 1000
    assert any("1 in 8" in reason for reason in reasons)


def test_inductor_is_offered_all_that_aot_eager_gets():
    standard = _standard()
    given = [case for case in standard.cases if not standard.leaves_out(case, "aot_eager")]
    assert not any(standard.leaves_out(case, "inductor", named=False) for case in given)
    assert any(standard.needs_a_new_graph(case, "inductor") for case in given)
    assert not any(standard.needs_a_new_graph(case, "aot_eager") for case in given)


@pytest.mark.parametrize(("runner", "device"), [("eager", "cpu"), ("aot_eager", "cuda")])
def test_standard_pairs_every_construct_with_every_context(runner, device):
    standard = _standard()
    given = [case for case in standard.cases if not standard.leaves_out(case, runner, device)]
    covered = set().union(*(pairs(decode(case.program)) for case in given))
    assert covered == {(context, each.name) for context in CONTEXTS.names for each in PAIRED}


def test_a_variant_gets_everything_only_when_it_is_named():
    standard = _standard()
    given = [
        sum(not standard.leaves_out(case, "export+once", named=named) for case in standard.cases)
        for named in (False, True)
    ]
    assert 20 < given[0] < 100
    assert given[1] > 1900


def test_few_programs_raise_in_eager_without_meaning_to():
    from gradharness.worker.state.modes import ambient

    def raises(case):
        namespace = {}
        exec(case.source, namespace)
        if not (make_inputs := namespace.get("make_inputs")):
            return False
        for call, mode in enumerate(namespace["CALLS"]):
            args = make_inputs(*[call][: len(inspect.signature(make_inputs).parameters)])
            try:
                with ambient(mode):
                    namespace["fn"](*args)
            except (RuntimeError, ValueError, LookupError):
                return not any(
                    STATEMENTS[step.op].fails for step in steps(decode(case.program).body)
                )
        return False

    # Triton needs a worker's settings, and higher-order operators compile even in eager.
    slow = re.compile("triton|cond|while_loop|scan|map_rows|flex_attention")
    cases = [case for case in _standard().cases if not slow.search(case.source)]
    assert sum(map(raises, cases)) < 0.15 * len(cases)


def test_inductor_gets_each_construct_and_history_at_work():
    standard = _standard()
    given = {
        case.digest
        for case in standard.cases
        if not standard.leaves_out(case, "inductor", named=False)
        and not standard.needs_a_new_graph(case, "inductor")
    }
    for construct in (each for each in PAIRED if not each.for_all):
        assert {
            to_case(p).digest for p in (construct.plainest(), *pairwise.at_work(construct))
        } <= given


def test_a_runner_that_is_named_gets_what_the_defaults_leave_to_others():
    standard = _standard()
    (case,) = (case for case in standard.cases if case.id == "gen/sin@double_backward")
    assert "does not name" in standard.leaves_out(case, "trace", named=False)
    assert not standard.leaves_out(case, "trace")
