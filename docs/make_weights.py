"""Writes the fuzzer's weights: for each construct, how many live bugs need it."""

import json
from collections import Counter

from gradharness.core import runner_names
from gradharness.core.case import curated_folder
from gradharness.core.finding import Label
from gradharness.grammar import strategies, trigger
from gradharness.store import known

# Or a few constructs would crowd out the rest, in which the unknown faults may lie.
MOST = 4


def main() -> None:
    bugs = Counter[str]()
    for entry in known.load(curated_folder() / "known.toml"):
        is_live = not (entry.fixed_in or runner_names.spec(entry.runner).unmaintained)
        if is_live and entry.known.label is Label.BUG:
            words = {word for match in entry.match for word in match.trigger or ()}
            bugs.update(construct.name for construct in trigger.constructs(words))
    weights = {name: min(count, MOST) for name, count in sorted(bugs.items())}
    strategies.WEIGHTS.write_text(json.dumps(weights, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
