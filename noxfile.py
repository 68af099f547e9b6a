"""Sessions for development and CI. They pin what the package itself leaves open."""

import nox

nox.options.default_venv_backend = "venv"
nox.options.sessions = ["lint", "typecheck", "tests"]

TORCH = "torch==2.13.0"
THUNDER = "lightning-thunder==0.2.6"
BASELINE = "reports/baseline.json"


def install_project(session: nox.Session, *more: str, extras: str = "thunder") -> None:
    # torch first: an open range, ours or Thunder's, would pull the newest build.
    session.install(TORCH)
    session.install(TORCH, THUNDER, "--editable", f".[{extras}]", *more)


@nox.session(reuse_venv=True)
def smoke(session: nox.Session) -> None:
    """Run the smoke suite, and fail on anything that is not in the committed baseline."""
    install_project(session)
    session.run("gradharness", "run", "--suite", "smoke", "--baseline", BASELINE, *session.posargs)


@nox.session(reuse_venv=True)
def tests(session: nox.Session) -> None:
    """Run the tests. Arguments go to pytest."""
    install_project(session, extras="thunder,test")
    # By file, since the tests of a file share their warmed workers and their runs.
    session.run("pytest", *(session.posargs or ["--numprocesses=2", "--dist=loadfile"]))


@nox.session(reuse_venv=True)
def lint(session: nox.Session) -> None:
    """Run ruff on all the code."""
    session.install("ruff==0.17.8")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session(reuse_venv=True)
def typecheck(session: nox.Session) -> None:
    """Run mypy on the package."""
    install_project(session, "mypy==2.5.0", "pandas-stubs", "types-psutil", "types-pygments")
    session.run("mypy")
