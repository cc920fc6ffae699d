"""A report's pictures. A label has one colour in all of them."""

import math
from functools import partial
from typing import Any

import numpy as np

from jaxrl.reports import statistics
from jaxrl.reports.analysis import Analysis
from jaxrl.reports.results import Result
from jaxrl.reports.statistics import Estimate, estimate
from jaxrl.runs.logs.curve import as_png, curve_axes, new_figure, running_means

POINTS = 100


def _color(analysis: Analysis, label: str) -> str:
    return f"C{list(analysis.groups).index(label)}"


def _draw_band(axes: Any, x: np.ndarray, y: Estimate, color: str) -> Any:
    axes.fill_between(x, y.low, y.high, color=color, alpha=0.2, linewidth=0)
    return axes.plot(x, y.value, color=color)[0]


def _add_legend(figure: Any, lines: dict[str, Any]) -> None:
    labels = [label.replace("$", r"\$") for label in lines]
    figure.legend(lines.values(), labels, loc="outside upper center", ncols=3, frameon=False)


def mean_curve(results: list[Result]) -> tuple[np.ndarray, Estimate]:
    """From when every seed has a score. One that reached its target early keeps its last."""
    start = max(result.episode_steps[0] for result in results)
    steps = np.linspace(start, max(result.steps for result in results), POINTS)
    seeds = [
        running_means(x.returns)[np.searchsorted(x.episode_steps, steps, "right") - 1]
        for x in results
    ]
    return steps, estimate(statistics.mean, {"": np.stack(seeds, -1)})


def curves(analysis: Analysis) -> bytes:
    columns = math.ceil(math.sqrt(len(analysis.games)))
    rows = math.ceil(len(analysis.games) / columns)
    figure, lines = new_figure(max(4 * columns, 6.4), 3 * rows + 0.6), {}
    for index, game in enumerate(analysis.games, start=1):
        axes = curve_axes(figure, game, (rows, columns, index))
        for label, games in analysis.groups.items():
            if game in games:
                lines[label] = _draw_band(axes, *mean_curve(games[game]), _color(analysis, label))
    _add_legend(figure, lines)
    return as_png(figure)


def aggregates(analysis: Analysis) -> bytes:
    names = list(dict.fromkeys(name for x in analysis.aggregates.values() for name in x))
    figure = new_figure(2 + 3 * len(names), 1.2 + 0.4 * len(analysis.aggregates))
    for axes, name in zip(figure.subplots(1, len(names), sharey=True), names, strict=True):
        axes.set(title=name, xlabel="human-normalised score")
        for row, (label, results) in enumerate(analysis.aggregates.items()):
            if name in results:
                value, low, high = results[name]
                axes.plot([low, high], [-row] * 2, color=_color(analysis, label), linewidth=8)
                axes.plot(value, -row, "k|", markersize=14)
        axes.set_yticks(-np.arange(len(analysis.aggregates)), analysis.aggregates, parse_math=False)
        axes.set_ylim(0.5 - len(analysis.aggregates), 0.5)
    return as_png(figure)


def profiles(analysis: Analysis) -> bytes:
    everything = np.concatenate(
        [x for games in analysis.normalized.values() for x in games.values()]
    )
    # A few games reach hundreds of times the human's score, and would squeeze all the rest.
    thresholds = np.linspace(min(everything.min(), 0), np.clip(everything.max(), 1, 8), POINTS)
    figure, lines = new_figure(6.4, 4), {}
    axes = figure.add_subplot(xlabel="human-normalised score", ylabel="share of runs above it")
    axes.grid(alpha=0.3)
    for label, scores in analysis.normalized.items():
        shares = estimate(partial(statistics.profile, thresholds), scores)
        lines[label] = _draw_band(axes, thresholds, shares, _color(analysis, label))
    _add_legend(figure, lines)
    return as_png(figure)
