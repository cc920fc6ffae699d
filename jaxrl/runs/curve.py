"""The learning curve, drawn from episodes.csv."""

import io
import warnings
from pathlib import Path

import numpy as np

from jaxrl.runs.files import write_atomically
from jaxrl.runs.logs import EPISODES

WINDOW = 20
MAX_POINTS = 1_000
MAX_LEGEND = 10


def draw_curve(folder: Path, title: str) -> None:
    from matplotlib.figure import Figure  # Slow to import, and needed only here.
    from matplotlib.ticker import EngFormatter

    with warnings.catch_warnings(action="ignore"):  # Of a file with no rows yet.
        rows = np.loadtxt(folder / EPISODES, delimiter=",", skiprows=1, usecols=(0, 1, 2), ndmin=2)
    figure = Figure(figsize=(6.4, 3.6), dpi=110, layout="constrained")
    axes = figure.add_subplot(xlabel="agent steps", ylabel=f"return, mean of {WINDOW} episodes")
    axes.set_title(title, parse_math=False)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    seeds = np.unique(rows[:, 0])
    for seed in seeds:
        _, steps, scores = rows[rows[:, 0] == seed].T
        counts = np.minimum(np.arange(1, len(scores) + 1), WINDOW)
        means = np.convolve(scores, np.ones(WINDOW))[: len(scores)] / counts
        shown = np.unique(np.linspace(0, len(scores) - 1, MAX_POINTS).astype(int))
        axes.plot(steps[shown], means[shown], label=f"seed {seed:.0f}")
    if 0 < len(seeds) <= MAX_LEGEND:
        axes.legend()
    image = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # Of letters that the font lacks.
        figure.savefig(image, format="png")
    write_atomically(folder / "curve.png", image.getvalue())
