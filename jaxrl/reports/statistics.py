"""Scores over games, with stratified bootstrap intervals (Agarwal et al. 2021).

Scores have an array for each game, whose last axis is its seeds. Every game weighs the same,
however many seeds it has.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxrl.reports.references import ATARI_5

RESAMPLES = 2_000

Scores = dict[str, np.ndarray]


class Estimate(NamedTuple):
    """With a 95% interval, which is NaN unless every game has a second seed."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def estimate(
    statistic: Callable[..., np.ndarray], *groups: Scores, resamples: int = RESAMPLES
) -> Estimate:
    """Draws each game's seeds again, in each group apart. Equal scores give equal intervals."""
    value = statistic(*groups)
    # A lone seed is drawn alike every time, as if its game had no spread.
    if any(seeds.shape[-1] == 1 for scores in groups for seeds in scores.values()):
        return Estimate(value, np.full_like(value, np.nan), np.full_like(value, np.nan))
    rng = np.random.default_rng(0)

    def resample(seeds: np.ndarray) -> np.ndarray:
        count = seeds.shape[-1]
        return np.moveaxis(seeds[..., rng.integers(count, size=(resamples, count))], -2, 0)

    drawn = ({game: resample(scores[game]) for game in sorted(scores)} for scores in groups)
    return Estimate(value, *np.percentile(statistic(*drawn), [2.5, 97.5], axis=0))


def mean(scores: Scores) -> np.ndarray:
    return np.mean([seeds.mean(-1) for seeds in scores.values()], 0)


def median(scores: Scores) -> np.ndarray:
    return np.median([seeds.mean(-1) for seeds in scores.values()], 0)


def interquartile_mean(scores: Scores) -> np.ndarray:
    """The mean of all runs but the lowest and highest quarter, rounded down to whole runs."""
    runs = np.concatenate(list(scores.values()), -1)
    counts = [seeds.shape[-1] for seeds in scores.values()]
    order = runs.argsort(-1)
    weights = np.repeat(1 / np.array(counts), counts)[order] / len(counts)
    cut = sum(counts) // 4 / sum(counts)
    kept = np.diff(weights.cumsum(-1).clip(cut, 1 - cut), prepend=cut)
    return (kept * np.take_along_axis(runs, order, -1)).sum(-1) / (1 - 2 * cut)


def optimality_gap(scores: Scores) -> np.ndarray:
    """How far the runs fall short of a normalised score of 1, on average."""
    return 1 - mean({game: np.minimum(seeds, 1) for game, seeds in scores.items()})


def profile(thresholds: np.ndarray, scores: Scores) -> np.ndarray:
    """The share of runs above each threshold."""
    return mean({game: x[..., None, :] > thresholds[:, None] for game, x in scores.items()})


def improvement(first: Scores, second: Scores) -> np.ndarray:
    """The chance that a run of the first beats one of the second on a game. A tie counts half."""
    signs = (np.sign(x[..., :, None] - second[game][..., None, :]) for game, x in first.items())
    return (np.mean([sign.mean((-1, -2)) for sign in signs], 0) + 1) / 2


def atari_5(scores: Scores) -> np.ndarray:
    """The median of all 57 games' normalised scores, estimated from five."""
    logs = [w * np.log10(1 + 100 * scores[g].mean(-1).clip(0)) for g, w in ATARI_5.items()]
    return (10 ** np.sum(logs, 0) - 1) / 100
