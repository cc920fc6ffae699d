"""Curves, tables and aggregate scores over many runs."""

from collections.abc import Iterable
from pathlib import Path

from jaxrl.core.errors import InputError
from jaxrl.reports import figures, tables
from jaxrl.reports.analysis import Analysis
from jaxrl.reports.results import read_groups
from jaxrl.runs.storage.files import local_path, write_together

PAGE = "report.md"
ATARI_FIGURES = {"aggregates.png": figures.aggregates, "profiles.png": figures.profiles}


def write_report(paths: Iterable[Path], out: Path, last: int) -> Path:
    """Replaces an earlier report's files and no others. Gives the path of the page."""
    analysis, out = Analysis(read_groups(paths), last), local_path(out)
    files = {PAGE: tables.page(analysis), "curves.png": figures.curves(analysis)}
    files |= tables.csv_files(analysis)
    if analysis.aggregates:
        files |= {name: draw(analysis) for name, draw in ATARI_FIGURES.items()}
    try:
        present = [out / name for name in [*files, *ATARI_FIGURES] if (out / name).exists()]
        ours = out / PAGE in present and (out / PAGE).read_bytes().startswith(tables.MARK.encode())
        if present and not ours:
            raise InputError(f"{present[0]} is not from jaxrl report; choose another --out")
        out.mkdir(parents=True, exist_ok=True)
        write_together({out / name: data for name, data in files.items()})
        for name in ATARI_FIGURES.keys() - files.keys():
            (out / name).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from None
    return out / PAGE
