"""A report's numbers as CSV files and as a page of Markdown."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxrl.reports import references, statistics
from jaxrl.reports.analysis import Analysis
from jaxrl.reports.statistics import Estimate, estimate
from jaxrl.runs.logs.tables import text

MARK = "<!-- Written by jaxrl report, which replaces it. -->"

Rows = Iterable[Sequence[Any]]


def _csv(header: str, rows: Rows) -> bytes:
    cells = ([text(x) if isinstance(x, str) else x for x in row] for row in rows)
    csv.writer(file := io.StringIO(), lineterminator="\n").writerows([header.split(","), *cells])
    return file.getvalue().encode()


def _numbers(values: Iterable[Any]) -> list[float | None]:
    return [None if np.isnan(value) else float(value) for value in values]


def csv_files(analysis: Analysis) -> dict[str, bytes]:
    scores = []
    for label, games in analysis.groups.items():
        for game, results in games.items():
            normalized = analysis.normalized.get(label, {}).get(game, [np.nan] * len(results))
            for x, share in zip(results, _numbers(normalized), strict=True):
                scores.append((label, game, x.protocol, x.seed, x.steps, analysis.score(x), share))
    aggregates = (
        (label, len(analysis.normalized[label]), name, *_numbers(result))
        for label, results in analysis.aggregates.items()
        for name, result in results.items()
    )
    improvements = ((*pair, n, *_numbers(x)) for pair, (n, x) in analysis.improvements.items())
    return {
        "scores.csv": _csv("label,game,protocol,seed,steps,score,human_normalized", scores),
        "aggregates.csv": _csv("label,games,statistic,value,low,high", aggregates),
        "improvement.csv": _csv("label,other,games,probability,low,high", improvements),
    }


def _table(header: Sequence[str], rows: Rows) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in lines)


def _literal(name: str) -> str:
    """A user's text, which Markdown should not read as anything else."""
    return re.sub(r"[\\`*_\[\]<>|~$&#!@:]", lambda match: f"&#{ord(match[0])};", name)


def _text(result: Estimate | None, digits: int = 3) -> str:
    if result is None:
        return ""
    value, low, high = (f"{x:,.{digits}f}" for x in result)
    return value if np.isnan(result.low) else f"{value} ({low} to {high})"


def _game_table(analysis: Analysis, game: str) -> str:
    rows: list[Sequence[Any]] = []
    for label, games in analysis.groups.items():
        if results := games.get(game):
            steps = f"{results[0].budget:,}"
            if any(result.steps < result.budget for result in results):
                steps += ", or until the target"
            score = estimate(statistics.mean, {game: analysis.scores[label][game]})
            rows.append(
                (_literal(label), results[0].protocol or "", steps, len(results), _text(score, 1))
            )
    terms = references.PUBLISHED_PROTOCOL, f"{references.PUBLISHED_STEPS:,}"
    for source, published in references.published(game).items():
        rows.append((f"*{source}*", *terms, "", f"{published:,g}"))
    for player, baseline in zip(
        ("Random", "Human"), references.BASELINES.get(game, ()), strict=False
    ):
        rows.append((f"*{player}*", "", "", "", f"{baseline:,g}"))
    return _table(("Label", "Protocol", "Steps", "Seeds", "Score"), rows)


def page(analysis: Analysis) -> bytes:
    parts = [
        f"{MARK}\n# Report",
        f"A seed's score is the mean of its last {analysis.last} training episodes, or of all if "
        "it has fewer. Brackets and bands are 95% intervals from a bootstrap over each game's "
        "seeds (Agarwal et al. 2021). One seed gives none, and a few give one that is too narrow.",
        "![Learning curves](curves.png)",
    ]
    if analysis.aggregates:
        names = ("median", "interquartile mean", "Atari-5")
        rows = (
            (
                _literal(label),
                len(analysis.normalized[label]),
                *(_text(results.get(name)) for name in names),
            )
            for label, results in analysis.aggregates.items()
        )
        parts += [
            "## Human-normalised scores",
            "Random play is 0 and a human tester 1. Labels compare only over the same games, "
            "protocol and steps. Atari-5 estimates the median of all 57 games from five "
            "(Aitchison et al. 2023).",
            _table(("Label", "Games", "Median", "Interquartile mean", "Atari-5"), rows),
            "![Aggregate scores](aggregates.png)",
            "![Performance profiles](profiles.png)",
        ]
    if analysis.improvements:
        chances = (
            (*map(_literal, pair), n, _text(x)) for pair, (n, x) in analysis.improvements.items()
        )
        parts += [
            "## Probability of improvement",
            "The chance that a run of one label outscores a run of the other, over the games that "
            "both played with the same protocol and steps.",
            _table(("Label", "Other", "Games", "Probability"), chances),
        ]
    parts += [
        "## Games",
        "Rows in italics are published: by CleanRL and RL Zoo in their documentation, and by "
        "DeepMind for a random agent and a professional games tester.",
    ]
    for game in analysis.games:
        parts += [f"### {_literal(game)}", _game_table(analysis, game)]
    return ("\n\n".join(parts) + "\n").encode()
