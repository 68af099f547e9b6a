"""Output folders. Only files that gradharness wrote are ever replaced."""

import contextlib
import fcntl
import json
import mmap
import os
import re
from collections.abc import Callable, Iterator, Sequence
from io import FileIO
from pathlib import Path

from gradharness.core.case import Case
from gradharness.core.errors import InputError
from gradharness.core.result import fields_of
from gradharness.store import journal
from gradharness.store.run import Header, Run

# Where `check` leaves the objects that its repros load.
OBJECTS_STEM = "repros/objects"

_RUN_FILES = re.compile(
    r"index\.html|(results|calls|mismatches|findings)\.csv|run\.json|journal\.jsonl"
    r"|summary\.md|junit\.xml|repros/gh-[0-9a-f]{10}(\.py|\.md|-case\.py)"
    rf"|{OBJECTS_STEM}\.pt"
)
# Left by a file manager or by running a repro; neither replaced nor in the way.
_LITTER = re.compile(r"(.*/)?(\.DS_Store|__pycache__/.*)")


def check_run_folder(folder: Path) -> None:
    """Raises unless the folder is absent, empty, or an earlier run with nothing added."""
    files = _files(folder)
    foreign = [name for name in files if not _RUN_FILES.fullmatch(name)]
    if files and not foreign and not _is_run(folder):
        foreign = files
    if foreign:
        raise InputError(
            f"--out {folder} holds {foreign[0]}, which is not from a gradharness run. "
            "Nothing was changed; name an empty or new folder."
        )


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[FileIO]:
    """The journal's file, which no other process can have while the block runs."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileIO(folder / journal.NAME, "a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"--out {folder} is in use by another run") from None
        yield file


@contextlib.contextmanager
def open_run(
    folder: Path, header: Header, may_resume: Callable[[Run], None] | None = None
) -> Iterator[journal.Journal]:
    """Replaces an earlier run; or goes on with it, if `may_resume` is given and does not raise."""
    check_run_folder(folder)
    with locked(folder) as file:
        earlier, length = None, _whole_lines(file) if may_resume else 0
        if may_resume and length:
            may_resume(journal.read(folder))
        file.truncate(length)
        if length:
            earlier = journal.read(folder)
        for name in _files(folder):
            if name != journal.NAME:
                (folder / name).unlink()
        opened = journal.Journal(header, file, earlier)
        write_header(folder, header)
        yield opened


def _whole_lines(file: FileIO) -> int:
    """The length of the file without a torn last line."""
    if not os.fstat(file.fileno()).st_size:
        return 0
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        return text.rfind(b"\n") + 1


def write_header(folder: Path, header: Header, **more: object) -> None:
    text = json.dumps(fields_of(header) | more, indent=2, default=fields_of)
    (folder / "run.json").write_text(text + "\n", encoding="utf-8")


def write_cases(folder: Path, cases: Sequence[Case]) -> None:
    """Writes case files. A folder may hold only what the same command wrote before."""
    wanted = {f"{case.id}.py": case.source.encode() for case in cases}
    for name in _files(folder):
        if name not in wanted or (folder / name).read_bytes() != wanted[name]:
            raise InputError(
                f"--out {folder} holds {name}, which is not one of these cases. "
                "Nothing was changed; name an empty or new folder."
            )
    for name, source in wanted.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(source)


def _files(folder: Path) -> list[str]:
    """The files below the folder. Enough of them to refuse it, if it is something huge."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out {folder} is a file, and a folder is needed")
    names = []
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        if (path.is_symlink() or not path.is_dir()) and not _LITTER.fullmatch(name):
            names.append(name)
            if not name.startswith(("gen/", "curated/")) and not _RUN_FILES.fullmatch(name):
                break
    return names


def _is_run(folder: Path) -> bool:
    try:
        with (folder / journal.NAME).open("rb") as file:
            # Less than this is what a run leaves that is killed as it starts.
            return b'{"run":{"gradharness"'.startswith(file.read(21))
    except OSError:
        return False
