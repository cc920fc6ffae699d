"""A report's tables for a paper. Each file is one tabular, for the booktabs package."""

import re
from collections.abc import Sequence

from jaxrl.reports.analysis import STATISTICS, Agent, Analysis, notes_on
from jaxrl.reports.latex_text import literal
from jaxrl.reports.numbers import decimals, shown
from jaxrl.reports.references import BASELINES
from jaxrl.reports.tables import Rows


def _names(agents: Sequence[Agent], notes: Sequence[str]) -> tuple[list[str], list[str]]:
    """Each with the number of any note on it, and the notes by those numbers."""
    numbers = {note: n for n, note in enumerate(dict.fromkeys(filter(None, notes)), start=1)}
    names = [
        r"\textit" * agent.published + literal(agent.name) + (f"$^{{{numbers[x]}}}$" if x else "")
        for agent, x in zip(agents, notes, strict=True)
    ]
    return names, [f"$^{{{n}}}$Not comparable: {literal(note)}" for note, n in numbers.items()]


def _signed(text: str) -> str:
    return re.sub(r"-(?=\d)", "$-$", text)


def _score(value: float | None) -> str:
    return "" if value is None else _signed(f"{value:z,.{decimals(value)}f}")


def _tabular(analysis: Analysis, header: Sequence[str], rows: Rows, notes: list[str]) -> bytes:
    kinds = {entry.scored_by for label in analysis.labels for entry in label.games.values()}
    lines = [
        f"% Scored by {' and '.join(sorted(kinds))}. Names in italics are published.",
        rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        r"\toprule",
        " & ".join(header) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in rows),
        r"\bottomrule",
        *(rf"\multicolumn{{{len(header)}}}{{l}}{{\footnotesize {note}}} \\" for note in notes),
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
        return [literal(name), *map(_score, [*baselines, *means])]

    # The labels go first, so that among equally common terms theirs count as the usual.
    count, notes = (
        len(analysis.labels),
        notes_on(analysis.labels + analysis.published, analysis.games),
    )
    names, notes = _names(agents, notes[count:] + notes[:count])
    return _tabular(analysis, ["Game", *players, *names], map(row, analysis.games), notes)


def _aggregates(analysis: Analysis) -> bytes:
    names, notes = _names([agent for agent, _ in analysis.aggregates], analysis.aggregate_notes)
    rows = (
        [
            own,
            str(len(agent.normalized())),
            *(_signed(shown(results[name], 3)) for name in STATISTICS),
        ]
        for own, (agent, results) in zip(names, analysis.aggregates, strict=True)
    )
    return _tabular(analysis, ["Agent", "Games", *map(str.capitalize, STATISTICS)], rows, notes)


def files(analysis: Analysis) -> dict[str, bytes]:
    aggregates = {"aggregates.tex": _aggregates(analysis)} if analysis.aggregates else {}
    return {"scores.tex": _scores(analysis)} | aggregates
