"""From grouped runs to the numbers that a report shows."""

from itertools import combinations

import numpy as np

from jaxrl.reports import statistics
from jaxrl.reports.references import ATARI_5, BASELINES, human_normalized
from jaxrl.reports.results import Groups, Result
from jaxrl.reports.statistics import Estimate, Scores, estimate


class Analysis:
    """A seed's score is the mean of its `last` training episodes."""

    def __init__(self, groups: Groups, last: int) -> None:
        self.groups, self.last = groups, last
        self.games = sorted({game for games in groups.values() for game in games})
        self.scores: dict[str, Scores] = {
            label: {game: np.array([self.score(x) for x in seeds]) for game, seeds in games.items()}
            for label, games in groups.items()
        }
        # Only the labels that have one of the 57 games, with only those games.
        self.normalized: dict[str, Scores] = {
            label: {game: human_normalized(game, scores[game]) for game in known}
            for label, scores in self.scores.items()
            if (known := [game for game in scores if game in BASELINES])
        }
        self.aggregates = {label: _aggregates(scores) for label, scores in self.normalized.items()}
        self.improvements = {
            pair: (len(games), self._improvement(pair, games))
            for pair in combinations(groups, 2)
            if (games := self._comparable_games(*pair))
        }

    def score(self, result: Result) -> float:
        return float(result.returns[-self.last :].mean())

    def _comparable_games(self, first: str, second: str) -> list[str]:
        def terms(label: str) -> set[tuple[str, str | None, int]]:
            return {(game, x[0].protocol, x[0].budget) for game, x in self.groups[label].items()}

        return sorted(game for game, _, _ in terms(first) & terms(second))

    def _improvement(self, pair: tuple[str, str], games: list[str]) -> Estimate:
        both = ({game: self.scores[label][game] for game in games} for label in pair)
        return estimate(statistics.improvement, *both)


def _aggregates(scores: Scores) -> dict[str, Estimate]:
    results = {
        "median": estimate(statistics.median, scores),
        "interquartile mean": estimate(statistics.interquartile_mean, scores),
    }
    if ATARI_5.keys() <= scores.keys():
        results["Atari-5"] = estimate(statistics.atari_5, scores)
    return results
