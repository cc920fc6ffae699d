"""Matches against fixed opponents at each evaluation of a self-play run."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from jaxrl.core.extension import Validation
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Key
from jaxrl.extensions.selfplay import duel
from jaxrl.extensions.selfplay.matches import Match, Player, built_in_player, trained_player
from jaxrl.extensions.selfplay.win_rates import VALIDATION, draw_win_rates
from jaxrl.runs.logs.tables import text, whole
from jaxrl.runs.policies.policy import Policy
from jaxrl.training.evaluation import Spectator


def against(pool: dict[str, Player]) -> Validation:
    """The built-in players, and the pool's saved runs."""
    opponents = {name: built_in_player(name) for name in duel.BUILT_IN} | pool
    columns = {"opponent": text, "side": text, "wins": whole, "losses": whole, "draws": whole}
    return Validation(VALIDATION, columns, partial(_matches, opponents), draw_win_rates)


def _matches(opponents: dict[str, Player], config: Config, agent: Agent) -> Callable[..., Any]:
    learner = trained_player(config, agent)
    matches = {name: Match(learner, x, config.eval_episodes) for name, x in opponents.items()}

    def play(policy: Policy, key: Key, spectator: Spectator) -> tuple[list[Any], dict[str, float]]:
        rows, scalars = [], {}
        for index, (name, match) in enumerate(matches.items()):
            left, right = match.play(jax.random.fold_in(key, 2 + index), spectator, policy.weights)
            rows += [(name, "left", *left), (name, "right", *right)][: 1 + any(right)]
            both = left.plus(right)
            scalars[f"validation/{name}"] = both.wins / sum(both)
        return rows, scalars

    return play
