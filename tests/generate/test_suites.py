import subprocess
import sys

import pytest

from gradharness import runner_names
from gradharness.generate import enumeration, suites
from gradharness.generate.fuzz import draw_programs
from gradharness.generate.positions import Position, placements
from gradharness.generate.printer import case_id, to_case
from gradharness.generate.tree import BARE_DECORATORS, Context, decode


@pytest.mark.parametrize("runner", runner_names.DEFAULT)
def test_smoke_gives_every_runner_every_context_in_every_position(runner):
    smoke = suites.build("smoke")
    given = [case for case in smoke.cases if not smoke.leaves_out(case, runner)]
    covered = set().union(*(placements(decode(case.program)) for case in given))
    bare = (Position.BARE_DECORATOR, Position.BARE_HELPER)
    assert covered == {
        (context, position)
        for context in Context
        for position in Position
        if position not in bare or context in BARE_DECORATORS
    }


def test_enumeration_is_exhaustive():
    statements, contexts = 5, 6
    flat, one_block, two_blocks = statements**3, 3 * statements**2 * contexts, statements * 36
    assert len(set(enumeration.CORE.bodies(3))) == flat + one_block + two_blocks


def test_standard_holds_smoke_and_the_whole_core_under_unique_ids():
    standard = suites.build("standard")
    ids = {case.id for case in standard.cases}
    assert len(ids) == len(standard.cases)
    assert ids >= {case.id for case in suites.build("smoke").cases}
    core = {to_case(program).id for program in enumeration.CORE.programs(3)}
    assert core <= {case.id for case in standard.cases if not standard.leaves_out(case, "thunder")}


def test_slow_runners_get_a_sample_and_a_reason():
    standard = suites.build("standard")
    reasons = [standard.leaves_out(case, "inductor") for case in standard.cases]
    assert 150 < reasons.count("") < 300
    assert any("1 in 8" in reason for reason in reasons)


def test_a_seed_gives_the_same_cases_whatever_is_imported(tmp_path):
    (tmp_path / "constants.py").write_text("NUMBERS = [2, 3, 4, 5, 6, 7, 101, 4242]")
    script = (
        "import constants\n"
        "from gradharness.generate import fuzz, printer\n"
        "print(*map(printer.case_id, fuzz.draw_programs(60, 7)))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    here = [case_id(program) for program in draw_programs(60, 7)]
    assert printed.split() == here
    assert len(set(here)) == 60
    assert here[:10] == [case_id(program) for program in draw_programs(10, 7)]
    assert here != [case_id(program) for program in draw_programs(60, -7)]
