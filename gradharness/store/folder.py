"""Output folders. Only a file that is still as gradharness wrote it is ever replaced."""

import contextlib
import hashlib
import itertools
import json
import mmap
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from io import FileIO
from pathlib import Path

import msgspec

from gradharness.core.case import Case
from gradharness.core.errors import InputError
from gradharness.core.result import fields_of
from gradharness.store import journal
from gradharness.store.run import Header, Run

# Where `check` leaves the objects that its repros load.
OBJECTS_STEM = "repros/objects"

# Where `watch --keep-data` leaves the calls that differed.
RECORDINGS = "repros/recordings"
# What releases before journal format 3 wrote, which kept no list of it.
_EARLIER_FILES = re.compile(
    r"index\.html|(results|calls|mismatches|findings)\.csv|summary\.md|junit\.xml"
    r"|repros/gh-[0-9a-f]{10}\.(py|md)"
)
# Left by a file manager or by running a repro, or another rank's; neither replaced nor in the way.
_LITTER = re.compile(r"(.*/)?(\.DS_Store|__pycache__/.*)|rank-\d+/.*")


@dataclass(frozen=True)
class _Listed:
    """Of run.json: the SHA-256 of each file as it was written."""

    format: int
    files: dict[str, str] | None = None


class Output:
    """Writes a run's files around those that someone else has written or edited."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._ours = folder, _untouched(folder)
        self._digests: dict[str, str] = {}
        # A sentence for each file that was in the way.
        self.notes: list[str] = []

    def write(self, name: str, data: bytes) -> None:
        path = self._folder / name
        if self._is_foreign(path):
            # A draft stays where its author has it open. A table that scripts read must be new.
            is_table = path.parent == self._folder
            spares = (
                f"{path.stem}.{'edited' if is_table else 'new'}{n or ''}" for n in itertools.count()
            )
            spare = next(
                other
                for other in map(path.with_stem, spares)
                if not (os.path.lexists(other) if is_table else self._is_foreign(other))
            )
            if is_table:
                path.rename(spare)
                self.notes.append(f"{name} had been edited, and is kept as {spare.name}")
            else:
                path = spare
                self.notes.append(
                    f"{name} has been edited and is kept; the new one is {spare.name}"
                )
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
        self._digests[path.relative_to(self._folder).as_posix()] = hashlib.sha256(data).hexdigest()

    def finish(self, header: Header, **more: object) -> None:
        _write_header(self._folder, header, self._ours | self._digests, **more)

    def _is_foreign(self, path: Path) -> bool:
        return os.path.lexists(path) and path.relative_to(self._folder).as_posix() not in self._ours


def check_run_folder(folder: Path) -> None:
    """Raises unless the folder is absent, empty, or an earlier run's."""
    if not _is_run(folder) and (name := next(_files(folder), None)):
        raise InputError(
            f"--out {folder} holds {name}, which is not from a gradharness run. "
            "Nothing was changed; name an empty or new folder."
        )


def check_writable(folder: Path) -> None:
    """Before a long wait for results. An earlier run there is left as it is."""
    try:
        with locked(folder), tempfile.TemporaryFile(dir=folder) as trial:
            trial.write(b"\n")
    except OSError as error:
        raise InputError(f"--out {folder} cannot be written: {error.strerror}") from error


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[FileIO]:
    """The journal's file, which no other process can have while the block runs."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in (journal.NAME, journal.HEADER_NAME, "repros/tests", RECORDINGS):
        _refuse_links(folder, folder / name)
    with FileIO(folder.absolute() / journal.NAME, "a+") as file:
        try:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except ImportError:
            pass  # on Windows, where no run can be writing
        except BlockingIOError:
            raise InputError(f"--out {folder} is in use by another run") from None
        yield file


@contextlib.contextmanager
def open_run(
    folder: Path, header: Header, may_resume: Callable[[Run], bool] | None = None
) -> Iterator[journal.Journal]:
    """Replaces an earlier run; or goes on with it, if `may_resume` is given and says so."""
    check_run_folder(folder)
    with locked(folder) as file:
        length = _whole_lines(file) if may_resume else 0
        if may_resume and length and not may_resume(journal.read(folder)):
            length = 0
        file.truncate(length)
        earlier = journal.read(folder) if length else None
        for name in (*_untouched(folder), f"{OBJECTS_STEM}.pt"):
            (folder / name).unlink(missing_ok=True)
        for path in (folder / RECORDINGS).glob("*/*"):
            is_saved_call = re.fullmatch(r"case\.p[ty]|call-\d+\.pt", path.name)
            if is_saved_call and not path.parent.is_symlink():
                path.unlink()
        opened = journal.Journal(header, file, earlier)
        _write_header(folder, header, {})
        yield opened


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


def _refuse_links(folder: Path, path: Path) -> None:
    """The folder may be someone else's, and what is written must stay inside it."""
    if not path.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"--out {folder}: {path} leads out of it by a link. Nothing was changed.")


def _whole_lines(file: FileIO) -> int:
    """The length of the file without a torn last line."""
    if not os.fstat(file.fileno()).st_size:
        return 0
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        return text.rfind(b"\n") + 1


def _write_header(folder: Path, header: Header, files: dict[str, str], **more: object) -> None:
    text = json.dumps(fields_of(header) | more | {"files": files}, indent=2, default=fields_of)
    (folder / journal.HEADER_NAME).write_text(text + "\n", encoding="utf-8")


def _untouched(folder: Path) -> dict[str, str]:
    """The files that are as gradharness last wrote them, with their digests."""
    header = folder / journal.HEADER_NAME
    try:
        listed = msgspec.convert(json.loads(header.read_bytes()), _Listed).files
    except (OSError, ValueError, msgspec.ValidationError):
        return {}

    def is_untouched(name: str) -> bool:
        if (folder / name).is_symlink():
            return False
        if listed is not None:
            return name in listed and listed[name] == _digest(folder / name)
        # Those releases wrote run.json last.
        edited = (folder / name).stat().st_mtime_ns > header.stat().st_mtime_ns
        return bool(_EARLIER_FILES.fullmatch(name)) and not edited

    return {name: _digest(folder / name) for name in _files(folder) if is_untouched(name)}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _files(folder: Path) -> Iterator[str]:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out {folder} is a file, and a folder is needed")
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        if (path.is_symlink() or not path.is_dir()) and not _LITTER.fullmatch(name):
            yield name


def _is_run(folder: Path) -> bool:
    """By its journal; or by run.json, if the journal's first line is damaged."""

    def start(name: str) -> bytes:
        with (folder / name).open("rb") as file:
            return file.read(21)

    try:
        # Less than this is what a run leaves that is killed as it starts.
        is_whole = b'{"run":{"gradharness"'.startswith(start(journal.NAME))
        return is_whole or start(journal.HEADER_NAME).startswith(b'{\n  "gradharness"')
    except OSError:
        return False
