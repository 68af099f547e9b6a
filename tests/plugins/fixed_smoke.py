"""The command, with a smoke suite that lacks what a benchmark chose, since that may change."""

import os
from pathlib import Path

from gradharness.cli import main
from gradharness.grammar import suites

suites.CHOSEN_FOR_SMOKE = Path(os.devnull)
main(prog_name="gradharness")
