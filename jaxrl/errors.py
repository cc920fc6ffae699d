"""The two ways in which jaxrl says no."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A setting, file or folder from the user is wrong. The command line exits with 2."""


class RunError(RuntimeError):
    """A run that began well cannot go on. The command line exits with 1."""


def nearest(name: str, known: Iterable[str]) -> str:
    spellings = {option.lower(): option for option in known}
    return spellings[difflib.get_close_matches(name.lower(), spellings, n=1, cutoff=0)[0]]


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a mistyped name, which offers the nearest right one."""
    return InputError(f"unknown {what} {name!r}; did you mean {nearest(name, known)!r}?")
