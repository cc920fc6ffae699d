"""A report's pictures. A label has one colour and one dash in all of them."""

import math
import textwrap
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from jaxrl.reports import statistics
from jaxrl.reports.analysis import Analysis
from jaxrl.reports.curves import POINTS, RESAMPLES, Curve, aggregate_curve, mean_curve
from jaxrl.reports.statistics import estimate
from jaxrl.runs.logs.curve import WINDOW, new_figure, saved

DASHES = ("-", "--", ":", "-.")  # For each ten labels, when the colours repeat.
PUBLISHED_COLOR = "0.55"
LETTER, LEGEND_ROW = 0.08, 0.22  # Inches.
LONGEST_LINE = 60


def _style(analysis: Analysis, label: str) -> dict[str, str]:
    index = list(analysis.groups).index(label)
    return {"color": f"C{index % 10}", "linestyle": DASHES[index // 10 % len(DASHES)]}


def _draw_band(axes: Any, curve: Curve, style: dict[str, str]) -> None:
    x, y = curve
    axes.fill_between(x, y.low, y.high, color=style["color"], alpha=0.15, linewidth=0)
    axes.plot(x, y.value, **style)


def _tidy(axes: Any, ticks: int) -> None:
    from matplotlib.ticker import FuncFormatter, MaxNLocator

    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(FuncFormatter(_tick))
    axes.grid(alpha=0.3)


def _tick(value: float, position: int) -> str:
    size, suffix = next(x for x in ((1e6, "M"), (1e3, "k"), (0, "")) if abs(value) >= x[0])
    return f"{round(value / (size or 1), 12):g}{suffix}"


def _with_legend(analysis: Analysis, labels: list[str], width: float, height: float) -> Any:
    """A figure that is taller by its legend, so that many labels squeeze nothing."""
    from matplotlib.lines import Line2D

    texts = [textwrap.fill(label, LONGEST_LINE) for label in labels]
    longest = max(len(line) for text in texts for line in text.split("\n"))
    columns = max(int(width / (LETTER * longest + 0.7)), 1)
    lines = math.ceil(len(labels) / columns) * max(text.count("\n") + 1 for text in texts)
    figure = new_figure(width, height + LEGEND_ROW * lines + 0.15)
    handles = [Line2D([], [], **_style(analysis, label)) for label in labels]  # type: ignore[arg-type]
    legend = figure.legend(handles, texts, loc="outside upper center", ncols=columns, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def curves(analysis: Analysis) -> Any:
    columns = math.ceil(math.sqrt(len(analysis.games)))
    rows = math.ceil(len(analysis.games) / columns)
    width, height = max(2.7 * columns + 0.4, 6.4), max(2.1 * rows + 0.4, 3.8)
    figure = _with_legend(analysis, list(analysis.groups), width, height)
    # Fixed margins, since a layout engine takes many seconds over 57 plots.
    figure.set_layout_engine("none")
    tall = figure.get_figheight()
    margins = {"left": 0.9 / width, "right": 1 - 0.25 / width, "bottom": 0.7 / tall}
    grid = figure.add_gridspec(
        rows, columns, top=(height - 0.3) / tall, wspace=0.28, hspace=0.4, **margins
    )
    figure.supxlabel("agent steps", y=0.1 / tall)
    figure.supylabel(
        f"training return, mean of {WINDOW} episodes", x=0.1 / width, y=height / 2 / tall
    )
    for index, game in enumerate(analysis.games):
        axes = figure.add_subplot(grid[index])
        axes.set_title(game, parse_math=False, y=1)
        _tidy(axes, 4)
        for label, games in analysis.groups.items():
            if game in games and (curve := mean_curve(games[game])):
                _draw_band(axes, curve, _style(analysis, label))
    return figure


def aggregates(analysis: Analysis) -> Any:
    names = list(dict.fromkeys(name for _, results in analysis.aggregates for name in results))
    labels = [
        textwrap.fill(f"{agent.name} ({note})" if note else agent.name, LONGEST_LINE)
        for (agent, _), note in zip(analysis.aggregates, analysis.aggregate_notes, strict=True)
    ]
    longest = max(len(line) for label in labels for line in label.split("\n"))
    row_height = 0.14 + 0.18 * max(label.count("\n") + 1 for label in labels)
    figure = new_figure(0.4 + LETTER * longest + 2.2 * len(names), 1 + row_height * len(labels))
    figure.supxlabel("human-normalised score", fontsize="medium")
    for axes, name in zip(figure.subplots(1, len(names), sharey=True), names, strict=True):
        axes.set_title(name)
        axes.use_sticky_edges = False
        axes.locator_params(axis="x", nbins=4)
        axes.grid(axis="x", alpha=0.3)
        for row, (agent, results) in enumerate(analysis.aggregates):
            if name in results:
                value, low, high = results[name]
                color = (
                    PUBLISHED_COLOR if agent.published else _style(analysis, agent.name)["color"]
                )
                if np.isnan(low):  # Without a bar, the mark has to bear the colour.
                    axes.plot(value, -row, "o", color=color)
                else:
                    axes.barh(-row, high - low, 0.6, low, color=color, alpha=0.75)
                    axes.vlines(value, -row - 0.3, -row + 0.3, "k")
        axes.set_yticks(-np.arange(len(labels)), labels, parse_math=False)
        axes.set_ylim(0.5 - len(labels), 0.5)
    return figure


def _normalized_labels(analysis: Analysis) -> list[str]:
    return [agent.name for agent, _ in analysis.aggregates if not agent.published]


def aggregate_curves(analysis: Analysis) -> Any:
    labels = _normalized_labels(analysis)
    figure = _with_legend(analysis, labels, 9, 3.6)
    by_steps, by_seconds = figure.subplots(1, 2, sharey=True)
    by_steps.set(xlabel="agent steps", ylabel="interquartile mean in training")
    by_seconds.set(xlabel="seconds")
    plots: dict[Literal["steps", "seconds"], Any] = {"steps": by_steps, "seconds": by_seconds}
    for by, axes in plots.items():
        _tidy(axes, 5)
        for label in labels:
            if curve := aggregate_curve(analysis.groups[label], by):
                _draw_band(axes, curve, _style(analysis, label))
    return figure


def profiles(analysis: Analysis) -> Any:
    scores = {x.name: x.normalized() for x, _ in analysis.aggregates if not x.published}
    everything = np.concatenate([x for games in scores.values() for x in games.values()])
    # A few games reach hundreds of times the human's score, and would squeeze all the rest.
    thresholds = np.linspace(min(everything.min(), 0), np.clip(everything.max(), 1, 8), POINTS)
    figure = _with_legend(analysis, list(scores), 6.4, 3.6)
    axes = figure.add_subplot(xlabel="human-normalised score", ylabel="share of runs above it")
    _tidy(axes, 6)
    for label, own in scores.items():
        shares = estimate(partial(statistics.profile, thresholds), own, resamples=RESAMPLES)
        _draw_band(axes, (thresholds, shares), _style(analysis, label))
    return figure


NORMALIZED: dict[str, Callable[[Analysis], Any]] = {
    "aggregates": aggregates,
    "aggregate-curves": aggregate_curves,
    "profiles": profiles,
}


def files(analysis: Analysis) -> dict[str, bytes]:
    from matplotlib import rc_context

    drawn = {}
    for name, draw in ({"curves": curves} | (NORMALIZED if analysis.aggregates else {})).items():
        figure = draw(analysis)
        drawn[f"{name}.png"] = saved(figure, format="png", dpi=150)
        with rc_context({"pdf.fonttype": 42}):  # Conferences refuse the default, Type 3.
            drawn[f"{name}.pdf"] = saved(figure, format="pdf", metadata={"CreationDate": None})
    return drawn
