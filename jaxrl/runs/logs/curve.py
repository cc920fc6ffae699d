"""Learning curves, drawn from episodes.csv."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.runs.logs.tables import Mark, read_episodes
from jaxrl.runs.storage.files import write_atomically

WINDOW = 20
MAX_POINTS = 1_000
MAX_LEGEND = 10


def new_figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure  # Slow to import, and most commands draw nothing.

    return Figure(figsize=(width, height), dpi=110, layout="constrained")


def curve_axes(figure: Any, title: str, place: tuple[int, ...] = ()) -> Any:
    from matplotlib.ticker import EngFormatter

    ylabel = f"return, mean of {WINDOW} episodes"
    axes = figure.add_subplot(*place, xlabel="agent steps", ylabel=ylabel)
    axes.set_title(title, parse_math=False)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    return axes


def saved(figure: Any, **options: Any) -> bytes:
    image = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # Of letters that the font lacks.
        figure.savefig(image, **options)
    return image.getvalue()


def as_png(figure: Any) -> bytes:
    return saved(figure, format="png")


def running_means(scores: np.ndarray) -> np.ndarray:
    counts = np.minimum(np.arange(1, len(scores) + 1), WINDOW)
    return np.convolve(scores, np.ones(WINDOW))[: len(scores)] / counts


def draw_curve(folder: Path, title: str, mark: Mark | None) -> None:
    rows, figure = read_episodes(folder, mark), new_figure(6.4, 3.6)
    axes = curve_axes(figure, title)
    seeds = np.unique(rows[:, 0])
    for seed in seeds:
        _, steps, scores = rows[rows[:, 0] == seed].T
        shown = np.unique(np.linspace(0, len(scores) - 1, MAX_POINTS).astype(int))
        axes.plot(steps[shown], running_means(scores)[shown], label=f"seed {seed:.0f}")
    if 0 < len(seeds) <= MAX_LEGEND:
        axes.legend()
    write_atomically(folder / "curve.png", as_png(figure))
