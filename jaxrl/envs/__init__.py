"""The built-in environments, and how a game is found by name."""

import re

from jaxrl import registry
from jaxrl.envs import atari, classic, control, duel, explore, gymnax_games, spread
from jaxrl.envs.pools import PoolSettings, task_ids
from jaxrl.envs.teams import TeamSettings
from jaxrl.errors import InputError, nearest
from jaxrl.settings import Config, EnvSettings
from jaxrl.types import Env

for _family, _component in {
    "atari": registry.Component(atari.make, atari.Settings),
    "classic_control": registry.Component(control.make, PoolSettings),
    "box2d": registry.Component(control.make, PoolSettings),
    "mujoco.gym": registry.Component(control.make_mujoco, PoolSettings),
}.items():
    registry.components["env"] |= dict.fromkeys(task_ids(_family), _component)
registry.components["env"] |= dict.fromkeys(
    classic.GAMES, registry.Component(control.make_twin, control.TwinSettings)
)
registry.components["env"][duel.ID] = registry.Component(duel.make, duel.Settings)
registry.components["env"][spread.ID] = registry.Component(spread.make, spread.Settings)
registry.components["env"][explore.ID] = registry.Component(explore.make, TeamSettings)
registry.env_prefixes[gymnax_games.PREFIX] = registry.Component(gymnax_games.make, EnvSettings)


def find_id(name: str) -> str:
    """The id that `pong`, `ALE/Pong-v5` or `PongNoFrameskip-v4` means; the newest, if several."""
    known = registry.components["env"]
    if name in known or name.startswith(tuple(registry.env_prefixes)):
        return name
    spellings = {}
    for id in sorted(known):
        spellings[_plain(id)] = spellings[_plain(re.sub(r"-v\d+$", "", id))] = id
    plain = _plain(re.sub(r"(?i)^ALE/|NoFrameskip-v4$", "", name.strip()))
    if plain not in spellings:
        stems = {re.sub(r"-v\d+$", "", id): id for id in sorted(known)}
        stem = re.sub(r"(?i)^ALE/|(NoFrameskip|Deterministic|-ram)?-v\d+$", "", name)
        raise InputError(f"unknown env.id {name!r}; did you mean {stems[nearest(stem, stems)]!r}?")
    return spellings[plain]


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())


def build_env(config: Config) -> Env:
    """The environment that a run of this config plays."""
    env = registry.factory(config, "env")(config.env)
    if env.num_envs != config.env.num_envs:
        raise InputError(
            f"the environment's factory was asked for num_envs = {config.env.num_envs}, "
            f"and made {env.num_envs}"
        )
    return env
