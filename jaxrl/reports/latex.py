"""A report's tables for a paper. Each file is one tabular, for the booktabs package."""

import re
from collections.abc import Sequence

from jaxrl.reports.analysis import STATISTICS, Agent, Analysis
from jaxrl.reports.numbers import decimals, shown
from jaxrl.reports.references import BASELINES
from jaxrl.reports.tables import Rows

SPECIAL = {letter: f"\\{letter}" for letter in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def _literal(text: str) -> str:
    """In braces, since a [ or a * that begins a row would belong to the command before it."""
    return "{" + text.translate(str.maketrans(SPECIAL)) + "}"


def _name(agent: Agent) -> str:
    return r"\textit" * agent.published + _literal(agent.name)


def _signed(text: str) -> str:
    return re.sub(r"-(?=\d)", "$-$", text)


def _score(value: float | None) -> str:
    return "" if value is None else _signed(f"{value:z,.{decimals(value)}f}")


def _tabular(analysis: Analysis, header: Sequence[str], rows: Rows) -> bytes:
    kinds = {entry.scored_by for label in analysis.labels for entry in label.games.values()}
    lines = [
        f"% Scored by {' and '.join(sorted(kinds))}. Names in italics are published.",
        rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        r"\toprule",
        " & ".join(header) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return ("\n".join(lines) + "\n").encode()


def _scores(analysis: Analysis) -> bytes:
    agents = analysis.published + analysis.labels
    players = ["Random", "Human"] if analysis.aggregates else []

    def row(game: str) -> list[str]:
        baselines = BASELINES.get(game, (None, None))[: len(players)]
        means = [x.games[game].scores.mean() if game in x.games else None for x in agents]
        name = game.removesuffix("-v5") if game in BASELINES else game
        return [_literal(name), *map(_score, [*baselines, *means])]

    return _tabular(analysis, ["Game", *players, *map(_name, agents)], map(row, analysis.games))


def _aggregates(analysis: Analysis) -> bytes:
    rows = (
        [
            _name(agent),
            str(len(agent.normalized())),
            *(_signed(shown(results[name], 3)) for name in STATISTICS),
        ]
        for agent, results in analysis.aggregates
    )
    return _tabular(analysis, ["Agent", "Games", *map(str.capitalize, STATISTICS)], rows)


def files(analysis: Analysis) -> dict[str, bytes]:
    aggregates = {"aggregates.tex": _aggregates(analysis)} if analysis.aggregates else {}
    return {"scores.tex": _scores(analysis)} | aggregates
