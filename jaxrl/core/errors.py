"""The two ways in which jaxrl says no."""

import difflib
from collections.abc import Iterable

MOST_LISTED = 32


class InputError(ValueError):
    """A setting, file or folder from the user is wrong. The command line exits with 2."""


class RunError(RuntimeError):
    """A run that began well cannot go on. The command line exits with 1."""


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The name that a mistyped one is close to, if any."""
    spellings = {option.lower(): option for option in known}
    close = difflib.get_close_matches(name.lower(), spellings, n=1, cutoff=0.66)
    return spellings[close[0]] if close else None


def unknown(what: str, name: str, known: Iterable[str], prefix: str = "") -> InputError:
    """The error for a mistyped name. A `prefix` that all names share would make them look close."""
    known = sorted(known)
    message = f"unknown {what} {prefix + name!r}"
    if close := nearest(name, known):
        return InputError(f"{message}; did you mean {prefix + close!r}?")
    listed = 0 < len(known) <= MOST_LISTED
    return InputError(f"{message}; there are {', '.join(known)}" if listed else message)
