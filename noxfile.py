"""Sessions for development and CI. They pin what the package itself leaves open."""

import argparse
import datetime
import os
import shutil
import sys
from pathlib import Path

import nox

nox.options.default_venv_backend = "venv"
nox.options.sessions = ["lint", "typecheck", "tests"]

PINNED = "2.13"
TORCH = "torch==2.13.0"
THUNDER = "lightning-thunder==0.2.6"
TRANSFORMERS = "transformers==5.27.1"
BASELINE = "reports/baseline.json"

# Each is the label of an environment, less "torch-", and the version that it holds.
VERSIONS = {"2.6": "2.6.0", "2.8": "2.8.0", PINNED: "2.13.0", "newest": "", "nightly": ""}
RELEASES = [name for name in VERSIONS if name != "nightly"]
WITHOUT_THUNDER = ("2.6",)  # it needs 2.7.1
# PyPI has only the CUDA builds of these, of several GB each, and conda-forge has small ones.
FROM_CONDA = ("2.6", "2.8")
NIGHTLY_BUILDS = "https://download.pytorch.org/whl/nightly"
NIGHTLY_CUDA = "cu130"
NIGHTS = Path("reports/nightly")
FUZZ_CASES = 600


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
    install_project(session, TRANSFORMERS, extras="thunder,ray,test")
    # Hundreds of processes import the package, and workers write no bytecode.
    session.run("python", "-m", "compileall", "-q", "gradharness")
    # By file, since the tests of a file share their warmed workers and their runs.
    session.run("pytest", *(session.posargs or ["--numprocesses=2", "--dist=loadfile"]))


@nox.session(reuse_venv=True)
def unit(session: nox.Session) -> None:
    """Run the tests that need no compiler, in under a minute. Arguments go to pytest."""
    session.install(TORCH)
    session.install(TORCH, "--editable", ".", "pytest", "ruff")
    session.run("pytest", "-m", "not integration", *session.posargs)


@nox.session(reuse_venv=True)
def lint(session: nox.Session) -> None:
    """Run ruff on all the code, import-linter on the layers, and actionlint on the workflows."""
    session.install("ruff==0.17.8", "import-linter==2.18")
    session.run("lint-imports", "--no-cache")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    actionlint = shutil.which("actionlint")
    if not actionlint and (conda := find_conda()):
        prefix = Path(session.virtualenv.location, "actionlint")
        if not prefix.exists():
            conda_create(session, conda, prefix, "actionlint")
        actionlint = str(prefix / "bin" / "actionlint")
    if not actionlint:
        missing = "the workflows were not checked: that needs actionlint or micromamba on PATH"
        return session.error(missing) if os.getenv("CI") else session.warn(missing)
    workflows = map(str, Path(".github/workflows").glob("*.yml"))
    session.run(actionlint, "-config-file=.github/actionlint.yaml", *workflows, external=True)
    return None


@nox.session(reuse_venv=True)
def typecheck(session: nox.Session) -> None:
    """Run mypy on the package."""
    stubs = ["pandas-stubs", "types-psutil", "types-pygments"]
    install_project(session, "mypy==2.5.0", "pytest", *stubs)
    session.run("mypy")


@nox.session(reuse_venv=True)
def bench(session: nox.Session) -> None:
    """Run the benchmarks that are named after --, or else the quick ones."""
    install_project(session, TRANSFORMERS, extras="thunder,triton")
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session(reuse_venv=True)
def matrix(session: nox.Session) -> None:
    """One report over several versions of torch. Other arguments go to `gradharness run`."""
    options, rest = parse(session)
    install_controller(session)
    pythons = [environment(session, name, options.device) for name in options.torch or RELEASES]
    arguments = ["--out", "reports/matrix", "--device", options.device, *pythons, *rest]
    # Findings are what it is run for. With a baseline among the arguments, new ones fail it.
    gated = any(argument.startswith("--baseline") for argument in rest)
    session.run("gradharness", "run", *arguments, success_codes=[0] if gated else [0, 1])


@nox.session(reuse_venv=True)
def shard(session: nox.Session) -> None:
    """One job of a night: --torch, --device, --shard and --seed. `merge` judges it."""
    options, rest = parse(session)
    install_controller(session)
    for name in options.torch or [PINNED]:
        run_shard(session, environment(session, name, options.device), options, rest)


@nox.session(reuse_venv=True)
def merge(session: nox.Session) -> None:
    """Merge the latest night's jobs, and fail on new findings, lost coverage or a missing job."""
    options, _ = parse(session)
    install_controller(session)
    journals = sorted(NIGHTS.glob("jobs/*/journal.jsonl"), key=lambda path: path.stat().st_mtime)
    seeds = {path.parent: path.parent.name.partition("-torch-")[0] for path in journals}
    latest = [folder for folder, seed in seeds.items() if seed == seeds[journals[-1].parent]]
    merge_shards(session, sorted(latest), options.expect)


@nox.session(reuse_venv=True)
def nightly(session: nox.Session) -> None:
    """A whole night on this machine. Run again on the same day, it goes on where it stopped."""
    options, rest = parse(session)
    install_controller(session)
    devices = ["cpu", "cuda"] if options.device == "cuda" else ["cpu"]
    folders = []
    for name in options.torch or VERSIONS:
        for options.device in devices:
            folders.append(
                run_shard(session, environment(session, name, options.device), options, rest)
            )
    merge_shards(session, folders, len(folders))


def parse(session: nox.Session) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(prog=f"nox -s {session.name} --", allow_abbrev=False)
    parser.add_argument("--torch", action="append", choices=list(VERSIONS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    if session.name != "matrix":
        parser.add_argument("--shard", default="1/1")
        parser.add_argument("--seed", default=f"{datetime.datetime.now(datetime.UTC):%Y%m%d}")
        parser.add_argument("--expect", type=int, default=1, help="how many jobs there were")
    return parser.parse_known_args(session.posargs)


def install_controller(session: nox.Session) -> None:
    """Without torch, which only the environments under test need."""
    needed = nox.project.load_toml("pyproject.toml")["project"]["dependencies"]
    session.install(*(name for name in needed if not name.startswith("torch")))
    session.install("--no-deps", "--editable", ".")


def environment(session: nox.Session, name: str, device: str) -> str:
    """Builds or updates one, and returns the argument that names it."""
    prefix = Path(".nox", "torch", f"{name}-{device}").absolute()
    python, version = str(prefix / "bin" / "python"), VERSIONS[name]
    conda = find_conda() if device == "cpu" and name in FROM_CONDA else None
    if not Path(python).exists():
        if conda:
            packages = ["python=3.11", f"pytorch={version}=cpu*", "numpy", "pip"]
            conda_create(session, conda, prefix, *packages)
        else:
            session.run_install(sys.executable, "-m", "venv", str(prefix), external=True)

    def install(*arguments: str) -> None:
        session.run_install(python, "-m", "pip", "install", "--quiet", *arguments, external=True)

    if name == "nightly":
        index = f"{NIGHTLY_BUILDS}/{NIGHTLY_CUDA if device == 'cuda' else 'cpu'}"
        install("--upgrade", "--pre", "--index-url", index, "torch")
    elif not conda:
        install("--upgrade", f"torch=={version}" if version else "torch")
    if name not in WITHOUT_THUNDER:
        install(THUNDER)
    if device == "cpu" and name == PINNED:
        install("triton")  # the baseline covers its programs
    # A label stands for one build, and CUDA's is another than the CPU's.
    return f"--python=torch-{name}{'-cuda' * (device == 'cuda')}={python}"


def run_shard(
    session: nox.Session, python: str, options: argparse.Namespace, rest: list[str]
) -> Path:
    env = python.split("=")[1]
    out = (
        NIGHTS
        / "jobs"
        / f"{options.seed}-{env}-{options.device}-{options.shard.replace('/', 'of')}"
    )
    session.run(
        *("gradharness", "run", python, "--device", options.device, "--shard", options.shard),
        *("--suite", "standard", "--fuzz", str(FUZZ_CASES), "--seed", options.seed),
        *("--baseline", BASELINE, "--resume", "--out", str(out), *rest),
        success_codes=[0, 1],
    )
    return out


def merge_shards(session: nox.Session, folders: list[Path], expected: int) -> None:
    out = NIGHTS / "merged"
    (out / "summary.md").unlink(missing_ok=True)
    # The report itself can miss a shard, but not a version of which every shard is gone.
    short = f"Only {len(folders)} of {expected} jobs left a run." * (len(folders) < expected)
    try:
        if folders:
            session.run("gradharness", "report", *map(str, folders), "--out", str(out))
    finally:
        if page := os.getenv("GITHUB_STEP_SUMMARY"):
            texts = [path.read_text(encoding="utf-8") for path in out.glob("summary.md")]
            with open(page, "a", encoding="utf-8") as file:
                file.write("\n\n".join(filter(None, [short and f"# {short}", *texts])))
    if short:
        session.error(short)


def find_conda() -> str | None:
    return next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)


def conda_create(session: nox.Session, conda: str, prefix: Path, *packages: str) -> None:
    where = ["--prefix", str(prefix.absolute()), "--override-channels", "--channel", "conda-forge"]
    session.run_install(conda, "create", "--yes", "--quiet", *where, *packages, external=True)
