"""The error for input that the user has to correct."""


class InputError(ValueError):
    """Shown without a traceback, with exit status 2. The message names the cause."""


class InvalidCase(Exception):
    """A case breaks the case format. The message gives the file, the line and the cause."""
