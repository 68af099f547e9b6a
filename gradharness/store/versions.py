"""Versions of the libraries under test, as labels and baselines compare them."""

from packaging.version import InvalidVersion, Version


def release(version: str) -> Version | None:
    """A nightly of 2.14 counts as 2.14, although by the standard it sorts before it."""
    try:
        return Version(Version(version).base_version)
    except InvalidVersion:
        return None


def has_fix(version: str, fixed_in: str) -> bool:
    """False if either is unknown. A build from before a release need not have its fixes."""
    try:
        return Version(Version(version).public) >= Version(Version(fixed_in).public)
    except InvalidVersion:
        return False
