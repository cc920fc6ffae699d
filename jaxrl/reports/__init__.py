"""Curves, tables and aggregate scores over many runs."""

import re
from collections.abc import Iterable
from pathlib import Path

from jaxrl.core.errors import InputError
from jaxrl.reports import figures, latex, tables
from jaxrl.reports.analysis import Analysis
from jaxrl.reports.page import page
from jaxrl.reports.references import PUBLISHED, ScoredBy, check_known, read_references
from jaxrl.reports.results import read_groups
from jaxrl.runs.storage.files import local_path, write_together

PAGE = "report.md"
MARK = "<!-- Written by jaxrl report, which replaces it. -->"
# A page that lists no files came with these.
UNLISTED = "scores.csv aggregates.csv improvement.csv curves.png aggregates.png profiles.png"


def write_report(
    paths: Iterable[Path],
    out: Path,
    last: int | None,
    score: ScoredBy | None = None,
    baselines: Iterable[Path] = (),
) -> Path:
    """Replaces an earlier report's files and no others. Gives the path of the page."""
    baselines, out = list(map(local_path, baselines)), local_path(out)
    own, groups = read_references(baselines), read_groups(paths, last, score)
    for path in baselines:
        check_known(path, {x[0].terms for games in groups.values() for x in games.values()})
    analysis = Analysis(groups, read_references([PUBLISHED]), last, own)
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
