"""Training's scores over steps and over seconds, of one game and of all."""

from typing import Literal

import numpy as np

from jaxrl.reports import statistics
from jaxrl.reports.references import BASELINES, human_normalized
from jaxrl.reports.results import Result
from jaxrl.reports.statistics import Estimate, estimate

POINTS, AGGREGATE_POINTS = 100, 40
RESAMPLES = 400  # A band needs fewer than a printed interval.

Curve = tuple[np.ndarray, Estimate]


def _at(result: Result, steps: np.ndarray, before: float) -> np.ndarray:
    """A run that ended early keeps its last score."""
    scores = np.concatenate([[before], result.curve[:, 1]])
    return scores[np.searchsorted(result.curve[:, 0], steps, "right")]


def mean_curve(results: list[Result]) -> Curve | None:
    """From when every seed has a score."""
    if not all(len(result.curve) for result in results):
        return None
    start = max(result.curve[0, 0] for result in results)
    steps = np.linspace(start, max(start, *(result.steps for result in results)), POINTS)
    seeds = np.stack([_at(result, steps, np.nan) for result in results], -1)
    return steps, estimate(statistics.mean, {"": seeds}, resamples=RESAMPLES)


def aggregate_curve(
    games: dict[str, list[Result]], by: Literal["steps", "seconds"]
) -> Curve | None:
    """The interquartile mean of normalised scores. A run is at random's until its first episode."""
    known = {game: results for game, results in games.items() if game in BASELINES}
    runs = [result for results in known.values() for result in results]
    if not runs or (by == "seconds" and not all(len(run.clock) for run in runs)):
        return None
    end = max(run.steps if by == "steps" else run.clock[-1, 1] for run in runs)
    x = np.linspace(0, end, AGGREGATE_POINTS)

    def steps_of(run: Result) -> np.ndarray:
        return x if by == "steps" else np.interp(x, run.clock[:, 1], run.clock[:, 0], left=0)

    scores = {
        game: human_normalized(
            game, np.stack([_at(run, steps_of(run), BASELINES[game][0]) for run in results], -1)
        )
        for game, results in known.items()
    }
    return x, estimate(statistics.interquartile_mean, scores, resamples=RESAMPLES)
