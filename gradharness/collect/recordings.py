"""Makes cases of what a watched program has recorded."""

import contextlib
import json
import shutil
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from gradharness.core.case import Case
from gradharness.core.seen import SEEN_NAME, Seen
from gradharness.grammar.suites import Suite
from gradharness.store.folder import RECORDINGS


@dataclass(frozen=True)
class Recordings:
    suite: Suite
    # The variables that the program has set for itself.
    environ: dict[str, str]
    # By case, where its files lie now.
    _folders: dict[str, Path]

    def deliver(self) -> None:
        """Moves each case's files to where its path says, once the run's folder is open."""
        for case in self.suite.cases:
            if case.source:
                (home := Path(case.path).parent).mkdir(parents=True, exist_ok=True)
                for file in self._folders[case.id].glob("*.pt"):
                    shutil.move(file, home)
                Path(case.path).write_text(case.source, "utf-8", "backslashreplace")

    def keep_only(self, needed: Collection[str]) -> None:
        for case in self.suite.cases:
            if case.source and case.id not in needed:
                home = Path(case.path).parent
                for file in (Path(case.path), *home.glob("*.pt")):
                    file.unlink(missing_ok=True)
                with contextlib.suppress(OSError):  # it holds something else
                    home.rmdir()
                    home.parent.rmdir()


def read(folder: Path, out: Path, own_rank: int = 0, unchecked: str = "") -> Recordings:
    """`unchecked` is a reason to check none of them."""
    found = [
        (msgspec.convert(json.loads(file.read_bytes()), Seen), file.parent)
        for file in folder.glob(f"*/{SEEN_NAME}")
    ]
    # A place is told of as it compiles, and once more for each thing there that is called.
    told = {seen.place for seen, _ in found if seen.is_called}
    cases: list[Case] = []
    environ: dict[str, str] = {}
    targets, folders, names = {}, {}, Counter[str]()
    for seen, home in sorted(found, key=lambda each: (each[0].rank, each[0].time, each[0].place)):
        if not seen.is_called and seen.place in told:
            continue
        told.add(seen.place)
        rank = f" (rank {seen.rank})" * (seen.is_called and seen.rank not in (0, own_rank))
        names[seen.place + rank] += 1
        number = names[seen.place + rank]
        name = seen.place + f"#{number}" * (number > 1) + rank
        case = replace(seen.case, source="", omitted=(unchecked,)) if unchecked else seen.case
        path = out.absolute() / RECORDINGS / str(len(cases) + 1) / "case.py"
        cases.append(replace(case, id=name, path=str(path) * bool(case.source)))
        targets[name], folders[name] = (seen.runner, seen.device), home
        environ = seen.environ | environ
    return Recordings(Suite(tuple(cases), own_targets=targets), environ, folders)
