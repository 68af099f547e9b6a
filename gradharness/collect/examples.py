"""The known suite: the generated example of each built-in known difference."""

from collections import defaultdict

from gradharness.core.case import curated_folder
from gradharness.grammar.naming import program_of
from gradharness.grammar.printer import to_case
from gradharness.grammar.suites import Suite
from gradharness.store import known


def suite() -> Suite:
    runners = defaultdict(list)
    for entry in known.load(curated_folder() / "known.toml"):
        for match in entry.match:
            # An operator's is `gen/NAME/...`, and only the tested torch's OpInfo can make it.
            if match.example.rpartition("/")[0] == "gen":
                runners[match.example].append(entry.runner)
    cases = tuple(to_case(program_of(example)) for example in runners)
    return Suite(cases, only_for={example: tuple(names) for example, names in runners.items()})
