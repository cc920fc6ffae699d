"""From grouped runs to the numbers that a report shows."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from jaxrl.reports import statistics
from jaxrl.reports.references import (
    ATARI_5,
    BASELINES,
    References,
    ScoredBy,
    Terms,
    human_normalized,
)
from jaxrl.reports.results import Groups, Result
from jaxrl.reports.statistics import Estimate, Scores, estimate

STATISTICS = {
    "median": statistics.median,
    "interquartile mean": statistics.interquartile_mean,
    "mean": statistics.mean,
    "optimality gap": statistics.optimality_gap,
}


class Entry(NamedTuple):
    """One agent's scores on one game."""

    terms: Terms
    scored_by: ScoredBy
    scores: np.ndarray
    notes: tuple[str, ...] = ()

    def mean(self) -> Estimate:
        return estimate(statistics.mean, {"": self.scores})


class Agent(NamedTuple):
    """A label's runs, or someone else's scores under the same terms as a label's."""

    name: str
    published: bool
    games: dict[str, Entry]

    def normalized(self) -> Scores:
        """Of those games that have a human's score."""
        known = (game for game in self.games if game in BASELINES)
        return {game: human_normalized(game, self.games[game].scores) for game in known}


class Analysis:
    def __init__(
        self, groups: Groups, published: References, last: int | None, own: References | None = None
    ) -> None:
        """The user's `own` baselines take the place of published ones with the same name."""
        self.groups, self.last, own = groups, last, own or {}
        references = {x: published.get(x, {}) | own.get(x, {}) for x in published | own}
        self.games = sorted({game for games in self.groups.values() for game in games})
        self.labels = [
            Agent(label, False, {game: _entry(results) for game, results in games.items()})
            for label, games in self.groups.items()
        ]
        matched = [(x, theirs) for x in self.labels for theirs in _published(x, references)]
        self.published = _named_apart(_merged([theirs for _, theirs in matched]))
        played = {entry.terms for label in self.labels for entry in label.games.values()}
        self.unmatched = [
            (name, Entry(terms, scored_by, np.array(scores)))
            for terms, agents in own.items()
            for name, (scored_by, scores) in agents.items()
            if terms not in played
        ]
        # An aggregate over fewer games than a label's would not compare with it.
        whole = [
            theirs
            for label, theirs in matched
            if theirs.normalized().keys() == label.normalized().keys()
        ]
        self.aggregates = [
            (agent, _aggregates(agent.normalized()))
            for agent in [*self.labels, *_named_apart(_distinct(whole))]
            if agent.normalized()
        ]
        self.aggregate_notes = notes_on([agent for agent, _ in self.aggregates])
        self.improvements = {
            (first.name, second.name): (len(games), _improvement(first, second, games))
            for first, second in combinations(self.labels, 2)
            if (games := _comparable_games(first, second))
        }


def _entry(results: list[Result]) -> Entry:
    first = results[0]
    return Entry(first.terms, first.scored_by, np.array([x.score for x in results]), first.notes)


def notes_on(rows: Sequence[Agent], games: Sequence[str] | None = None) -> list[str]:
    """For each row of a table, what keeps it from comparing with the rest.

    With `games` the table has a cell for each of those. Without, it has aggregates.
    """
    cells = [{x: row.games[x] for x in games or row.normalized() if x in row.games} for row in rows]
    usual_games = _commonest([frozenset(own) for own in cells])
    notes = []
    for own in cells:
        found = [] if games or own.keys() == usual_games else ["over other games"]
        for game, entry in own.items():
            found += _differences(entry, [other[game] for other in cells if game in other])
        notes.append("; ".join(dict.fromkeys(found)))
    return notes


def _commonest(values: Sequence[Any]) -> Any:
    return next(iter(Counter(values).most_common(1)), [None])[0]


def _differences(entry: Entry, column: Sequence[Entry]) -> list[str]:
    (_, rules, steps), evaluated = entry.terms, any(x.scored_by == "evaluation" for x in column)
    differences = {
        "a training score beside evaluations": evaluated and entry.scored_by == "training",
        f"under {rules or 'other rules'}": rules != _commonest([x.terms.rules for x in column]),
        f"at {steps:,} steps": steps != _commonest([x.terms.steps for x in column]),
    }
    return [*entry.notes, *(note for note, applies in differences.items() if applies)]


def _published(label: Agent, references: References) -> list[Agent]:
    agents: dict[str, Agent] = {}
    for game, (terms, *_) in label.games.items():
        for name, (scored_by, scores) in references.get(terms, {}).items():
            games = agents.setdefault(name, Agent(name, True, {})).games
            games[game] = Entry(terms, scored_by, np.array(scores))
    return list(agents.values())


def _conditions(agent: Agent) -> tuple[str, int]:
    terms = next(iter(agent.games.values())).terms
    return terms.rules, terms.steps


def _merged(agents: list[Agent]) -> list[Agent]:
    """One for each name, rules and budget, with the games of all."""
    merged: dict[tuple[str, str, int], Agent] = {}
    for name, _, games in agents:
        for game, entry in games.items():
            key = name, entry.terms.rules, entry.terms.steps
            merged.setdefault(key, Agent(name, True, {})).games[game] = entry
    return list(merged.values())


def _distinct(agents: list[Agent]) -> list[Agent]:
    return list(
        {(x.name, *(entry.terms for entry in x.games.values())): x for x in agents}.values()
    )


def _named_apart(agents: list[Agent]) -> list[Agent]:
    names = [agent.name for agent in agents]

    def in_full(agent: Agent) -> str:
        rules, steps = _conditions(agent)
        return f"{agent.name} ({f'{rules} ' * bool(rules)}at {steps:,}, {len(agent.games)} games)"

    return [x._replace(name=in_full(x)) if names.count(x.name) > 1 else x for x in agents]


def _comparable_games(first: Agent, second: Agent) -> list[str]:
    ours, theirs = (
        {(x.terms, x.scored_by, x.notes) for x in agent.games.values()} for agent in (first, second)
    )
    return sorted(terms.game for terms, *_ in ours & theirs)


def _improvement(first: Agent, second: Agent, games: list[str]) -> Estimate:
    both = ({game: agent.games[game].scores for game in games} for agent in (first, second))
    return estimate(statistics.improvement, *both)


def _aggregates(scores: Scores) -> dict[str, Estimate]:
    results = {name: estimate(statistic, scores) for name, statistic in STATISTICS.items()}
    if ATARI_5.keys() <= scores.keys():
        results["Atari-5"] = estimate(statistics.atari_5, scores)
    return results
