"""The commands that take a regression to the commit that made it."""

import re
import shlex
from pathlib import Path

from gradharness.report.night.broken import Broken
from gradharness.report.night.runs import Build

_BUILD = "git submodule update --init --recursive && pip install --no-build-isolation -e ."


def file_of(each: Broken) -> str:
    """Below the night's folder. A label is the user's text, and so is kept out of a command."""
    _, device, env = each.finding.target
    return "bisect/" + re.sub(r"[^\w.-]", "_", f"{each.finding.id}-{each.part}-{env}-{device}.json")


def commands(each: Broken, out: Path) -> list[str]:
    """For a clone of PyTorch. With no two commits to bisect between, only the test of a build."""
    assert each.good is not None
    folder = f"export NIGHT={shlex.quote(str(out.absolute()))}"
    test = f'gradharness bisect "$NIGHT/{file_of(each)}" --python python'
    builds = each.bad, each.good.build
    if is_same_source(*builds) or not all(map(_revision, builds)):
        return [folder, test]
    return [
        folder,
        f"git fetch origin {' '.join(map(_fetched, builds))}",
        f"git bisect start {' '.join(map(_revision, builds))}",
        f"git bisect run sh -c '{_BUILD} || exit 125; {test}'",
    ]


def is_same_source(bad: Build, good: Build) -> bool:
    if bad.commit and good.commit:
        return bad.commit == good.commit
    return bad.torch.partition("+")[0] == good.torch.partition("+")[0]


def _revision(build: Build) -> str:
    if not re.fullmatch("[0-9a-f]{40}", build.commit):
        version = build.torch.partition("+")[0]
        return f"v{version}" if re.fullmatch(r"[0-9]+(\.[0-9]+){2}", version) else ""
    if ".dev" not in build.torch:
        return build.commit
    # A nightly build's commit holds a whole day of main, and its subject names the last of those.
    return f'"$(git show -s --format=%s {build.commit} | grep -oE "[0-9a-f]{{40}}")"'


def _fetched(build: Build) -> str:
    revision = _revision(build)
    return f"tag {revision}" if revision.startswith("v") else build.commit
