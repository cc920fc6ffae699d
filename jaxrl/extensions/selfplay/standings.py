"""What matches show: win rates with their intervals, and Elo ratings."""

from typing import Any

import numpy as np

from jaxrl.extensions.selfplay.matches import Result
from jaxrl.extensions.selfplay.tournament import Results

MEAN_RATING = 1500
ELO_PER_LOGIT = 400 / np.log(10)


def win_rate(result: Result) -> dict[str, Any]:
    """The share of all rallies that were won, with Wilson's 95% interval."""
    from scipy.stats import binomtest  # Slow to import, and training does not need it.

    test = binomtest(result.wins, sum(result))
    interval = [float(end) for end in test.proportion_ci(method="wilson")]
    return result._asdict() | {"win_rate": float(test.statistic), "interval": interval}


def ratings(players: int, results: Results) -> np.ndarray:
    """The Elo ratings under which the results are likeliest (Bradley and Terry 1952).

    A draw is half a win. Each pair gets one more, so that an unbeaten player's rating is finite.
    """
    from scipy.optimize import minimize

    points = np.zeros((players, players))
    for (first, second), (wins, losses, draws) in results.items():
        points[[first, second], [second, first]] = np.array([wins, losses]) + (draws + 1) / 2

    def surprise(strengths: np.ndarray) -> float:
        return np.average(np.logaddexp(0, strengths - strengths[:, None]), weights=points)

    strengths = minimize(surprise, np.zeros(players), jac="3-point", tol=1e-10).x
    return MEAN_RATING + ELO_PER_LOGIT * (strengths - strengths.mean())


def as_data(names: list[str], results: Results) -> dict[str, Any]:
    matches = [
        {"players": [names[i] for i in pair]} | win_rate(result) for pair, result in results.items()
    ]
    if len(matches) == 1:
        return matches[0]
    return {"players": names, "elo": ratings(len(names), results).tolist(), "matches": matches}


def as_text(names: list[str], results: Results) -> str:
    data = as_data(names, results)
    if len(names) == 2:
        low, high = data["interval"]
        return (
            f"{names[0]} against {names[1]}: {data['wins']} won, {data['losses']} lost, "
            f"{data['draws']} drawn\n"
            f"win rate {data['win_rate']:.1%} (95% interval {low:.1%} to {high:.1%})"
        )
    both_ways = results | {(j, i): result.reversed() for (i, j), result in results.items()}
    order = sorted(range(len(names)), key=lambda i: -data["elo"][i])
    rows = [["", "Player", "Elo", *(f"v {place + 1}" for place in range(len(order)))]]
    for place, i in enumerate(order):
        cells = ("" if i == j else "-".join(map(str, both_ways[i, j])) for j in order)
        rows.append([str(place + 1), names[i], f"{data['elo'][i]:.0f}", *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([*lines, "A row's rallies against each column: won-lost-drawn"])
