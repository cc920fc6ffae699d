"""Two-player Pong: a game in JAX, self-play against a pool, and matches."""

import json
from typing import Annotated

from typer import Argument, Option

from jaxrl.arguments import AsJson, EvalSeed, Plugins, Video
from jaxrl.core.errors import InputError
from jaxrl.core.extension import Extension, Hooks, Opening
from jaxrl.core.registry import Component, components
from jaxrl.core.settings import Config, EnvSettings
from jaxrl.core.types import Agent, Env
from jaxrl.extensions.selfplay import duel, standings, validation
from jaxrl.extensions.selfplay.league import League
from jaxrl.extensions.selfplay.players import load_player
from jaxrl.extensions.selfplay.tournament import round_robin

components["env"][duel.ID] = Component(duel.make, duel.Settings)


def _load(config: Config, opening: Opening) -> Hooks | None:
    if not (opening.training and isinstance(config.env, duel.Settings) and config.env.pool):
        return None
    duel.check_built_in(config, "env.pool")
    pool = {name: load_player(name) for name in config.env.fixed_opponents}

    def against_the_pool(env: Env, config: Config, agent: Agent) -> Env:
        return League(config, agent, env.num_envs, pool).replace(env)

    return Hooks(
        wrap_env=against_the_pool,
        validation=validation.against(pool),
        loaded={f"{name} of env.pool": x.weights for name, x in pool.items()},
    )


def _refuse_a_pool(settings: EnvSettings) -> None:
    if isinstance(settings, duel.Settings) and settings.pool:
        raise InputError("env.pool is for training; make_env plays against env.opponent")


def match(
    players: Annotated[
        list[str], Argument(metavar="A B...", help="DIR, DIR@CHECKPOINT, scripted or random.")
    ],
    episodes: Annotated[int, Option(min=1, max=10**6, help="Rallies for each pair.")] = 100,
    eval_seed: EvalSeed = 0,
    video: Video = None,
    as_json: AsJson = False,
    plugin: Plugins = None,
) -> None:
    """Play two-player Pong between two players, or a round robin between more."""
    results = round_robin(players, episodes, eval_seed, video)
    if as_json:
        print(json.dumps(standings.as_data(players, results)))
    else:
        print(standings.as_text(players, results))


EXTENSION = Extension(load=_load, make_env=_refuse_a_pool, commands=[match])
