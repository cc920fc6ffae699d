"""A report's numbers as CSV files."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxrl.reports.analysis import Analysis
from jaxrl.runs.logs.tables import text

Rows = Iterable[Sequence[Any]]


def _csv(header: str, rows: Rows) -> bytes:
    cells = ([text(x) if isinstance(x, str) else x for x in row] for row in rows)
    csv.writer(file := io.StringIO(), lineterminator="\n").writerows([header.split(","), *cells])
    return file.getvalue().encode()


def _numbers(values: Iterable[Any]) -> list[float | None]:
    return [None if np.isnan(value) else float(value) for value in values]


def _scores(analysis: Analysis) -> Rows:
    for label in analysis.labels:
        normalized = label.normalized()
        for game, results in analysis.groups[label.name].items():
            shares = _numbers(normalized.get(game, [np.nan] * len(results)))
            for x, share in zip(results, shares, strict=True):
                terms = game, x.terms.rules, x.seed, x.steps
                yield label.name, *terms, x.score, share, x.scored_by, "; ".join(x.notes)


def _aggregates(analysis: Analysis, published: bool) -> bytes:
    rows = (
        (agent.name, len(agent.normalized()), name, *_numbers(result), note)
        for (agent, results), note in zip(
            analysis.aggregates, analysis.aggregate_notes, strict=True
        )
        if agent.published == published
        for name, result in results.items()
    )
    return _csv("label,games,statistic,value,low,high,note", rows)


def files(analysis: Analysis) -> dict[str, bytes]:
    improvements = ((*pair, n, *_numbers(x)) for pair, (n, x) in analysis.improvements.items())
    columns = "label,game,protocol,seed,steps,score,human_normalized,scored_by,note"
    return {
        "scores.csv": _csv(columns, _scores(analysis)),
        "aggregates.csv": _aggregates(analysis, published=False),
        "published-aggregates.csv": _aggregates(analysis, published=True),
        "improvement.csv": _csv("label,other,games,probability,low,high", improvements),
    }
