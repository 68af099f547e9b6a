"""Gathers the cases that a command names: files and a suite. `app/fuzz.py` adds its own."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gradharness.collect import examples, histories, imports, operators, variations
from gradharness.collect.case_source import words_in
from gradharness.core import limits
from gradharness.core.case import Case, FileCase, VariedCase, curated_folder
from gradharness.core.errors import InputError
from gradharness.core.request import Request
from gradharness.grammar import suites
from gradharness.grammar.suites import Suite
from gradharness.store import journal
from gradharness.store.textfile import read_source


def collect(paths: Sequence[Path], suite_name: str | None) -> Suite:
    return requested(Request(tuple(paths), suite_name))


def requested(request: Request) -> Suite:
    files = [case for path in request.paths for case in _read_cases(path)]
    name = request.suite_name
    suite = Suite(())
    if name:
        suite = _built(name, request.pythons)
        curated = _read_cases(curated_folder())
        files += (as_curated(case) for case in curated if _is_in(case, name))
    cases: list[Case] = [*files, *suite.cases]
    if request.vary:
        cases += (v for file in files for v in variations.of(file, request.vary, request.seed))
    if not files:  # in which an unknown name would have a row
        histories.refuse_unknown(request.histories)
    plain = (
        case for case in cases if not (isinstance(case, VariedCase) or case.id in suite.script_only)
    )
    asking = (case for case in plain if request.histories or "HISTORIES" in case.source)
    cases += [each for case in asking for each in histories.of(case, request.histories)]
    return replace(suite, cases=_distinct(cases))


def as_curated(case: FileCase) -> FileCase:
    return replace(case, id=f"curated/{case.id}", is_curated=True)


def _built(name: str, pythons: Sequence[str]) -> Suite:
    if name in ("operators", "deep"):
        return operators.suite(pythons)
    return examples.suite() if name == "known" else suites.build(name)


def _is_in(curated: Case, suite: str) -> bool:
    """A folder of curated cases is the suite of that name.

    A file costs as much as dozens of programs, so smoke and standard have only the few outside.
    """
    if suite == "gpu":
        return curated.id == "models/dropout"
    folder = curated.id.rpartition("/")[0]
    if suite == "deep":
        return folder == "reported"
    return suite == folder or (not folder and suite in ("smoke", "standard"))


def _distinct(cases: list[Case]) -> tuple[Case, ...]:
    by_id: dict[str, Case] = {}
    for case in cases:
        first = by_id.setdefault(case.id, case)
        if first.digest != case.digest:
            raise InputError(
                f"two cases would both be called {case.id!r}: {first.path or 'a generated one'} "
                f"and {case.path or 'a generated one'}. Rename one, or name a folder above both."
            )
    return tuple(by_id.values())


def _read_cases(path: Path) -> list[FileCase]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        if path.suffix.lower() != ".py":
            raise InputError(f"{path}: a case is a Python file, whose name ends in .py")
        return [read_case(path, path.stem)]
    cases = [
        read_case(file, file.relative_to(path).with_suffix("").as_posix())
        for file in _python_files(path)
    ]
    imported = {name for case in cases for name in case.imports}
    reached = {str(file) for case in cases for file in imports.beside(case.path, case.source)}

    def is_neighbour(case: Case) -> bool:
        return (case.id.rpartition("/")[2] in imported or case.path in reached) and _is_part(case)

    cases = [case for case in cases if not is_neighbour(case)]
    if not cases:
        raise InputError(f"{path}: the folder holds no case files (*.py)")
    return cases


def _is_part(case: Case) -> bool:
    """Whether it lacks what a case needs. A file that does not parse must fail, not vanish."""
    if imports.may_be_a_broken_case(case.source):
        return False
    names = imports.bound(case.source)
    if "*" in names:
        beside = imports.beside(case.path, case.source)
        names = names.union(*(imports.bound(file.read_bytes()) for file in beside))
    return bool(imports.lacking(names))


def _python_files(root: Path) -> Iterator[Path]:
    def unreadable(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}")

    for folder, folders, files in os.walk(root, onerror=unreadable):
        folders[:] = sorted(name for name in folders if not is_skipped(Path(folder, name)))
        for name in sorted(files):
            if name.lower().endswith(".py") and not is_skipped(Path(folder, name)):
                yield Path(folder, name)


def is_skipped(path: Path) -> bool:
    """Hidden files, package plumbing, virtual environments and earlier runs."""
    if path.name.startswith((".", "__")) or path.name == "conftest.py":
        return True
    return (path / "pyvenv.cfg").exists() or (path / journal.NAME).exists()


def read_case(file: Path, name: str) -> FileCase:
    path = os.path.abspath(file)
    try:
        source = read_source(file, limits.CASE_BYTES)
    except InputError as error:
        return FileCase(name, "", path, defect=str(error))
    texts = [neighbour.read_bytes() for neighbour in imports.beside(path, source)]
    dependencies = hashlib.sha256(b"\0".join(texts)).hexdigest()[:24] if texts else ""
    words = tuple(sorted({word for text in texts for word in words_in(text)}))
    return FileCase(name, source, path, dependencies=dependencies, words=words)
