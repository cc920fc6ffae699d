"""Curves, tables and aggregate scores over many runs."""

import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from jaxrl.core.errors import InputError
from jaxrl.reports import figures, latex, tables
from jaxrl.reports.analysis import Analysis
from jaxrl.reports.page import page
from jaxrl.reports.references import PUBLISHED, ScoredBy, read_references
from jaxrl.reports.results import read_groups
from jaxrl.runs.storage.files import local_path, write_together

PAGE = "report.md"
MARK = "<!-- Written by jaxrl report, which replaces it. -->"
# A page that lists no files came with these.
UNLISTED = "scores.csv aggregates.csv improvement.csv curves.png aggregates.png profiles.png"


def write_report(
    paths: Iterable[Path],
    out: Path,
    last: int,
    score: ScoredBy | None = None,
    baselines: Iterable[Path] = (),
) -> Path:
    """Replaces an earlier report's files and no others. Gives the path of the page."""
    baselines, out = list(map(local_path, baselines)), local_path(out)
    references = read_references([PUBLISHED, *baselines])
    analysis = Analysis(read_groups(paths, last, score), references, last)
    _warn_of_unmatched(analysis, baselines)
    files = tables.files(analysis) | latex.files(analysis) | figures.files(analysis)
    files[PAGE] = f"{MARK}\n<!-- With: {' '.join(files)} -->\n{page(analysis)}".encode()
    try:
        earlier = _earlier_files(out)
        for name in sorted(files.keys() - earlier):
            if (out / name).exists():
                raise InputError(f"{out / name} is not from jaxrl report; choose another --out")
        out.mkdir(parents=True, exist_ok=True)
        write_together({out / name: data for name, data in files.items()})
        for name in earlier - files.keys():
            (out / name).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from None
    return out / PAGE


def _earlier_files(out: Path) -> set[str]:
    text = (out / PAGE).read_text("utf-8-sig", "replace") if (out / PAGE).is_file() else ""
    if not text.startswith(MARK):
        return set()
    listed = re.search(r"^<!-- With: ([\w. -]+) -->$", text, re.MULTILINE)
    return {PAGE, *(listed[1] if listed else UNLISTED).split()}


def _warn_of_unmatched(analysis: Analysis, baselines: list[Path]) -> None:
    played = {entry.terms for label in analysis.labels for entry in label.games.values()}
    for path in baselines:
        if not played & read_references([path]).keys():
            game, rules, steps = min(played)
            warnings.warn(
                f"no row of {path} has the game, protocol and steps of a run, "
                f"such as {game}, {rules!r} and {steps}",
                stacklevel=2,
            )
