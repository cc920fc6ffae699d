"""The built-in environments, and how a game is found by name."""

import inspect
import re
from functools import partial

import gymnasium

from jaxrl.core import registry
from jaxrl.core.errors import InputError, nearest
from jaxrl.core.settings import Config, EnvSettings, Factory
from jaxrl.core.types import Env
from jaxrl.envs import atari, control, doom, gymnasium_games, gymnax_games, procgen
from jaxrl.envs.host.pools import PoolSettings, task_ids
from jaxrl.envs.native import classic

# As papers name these games.
SPELLINGS = {
    "jamesbond007": "jamesbond",
    "montezumasrevenge": "montezumarevenge",
    "robottank": "robotank",
    "upanddown": "upndown",
}

for _family, _component in {
    "atari": registry.Component(atari.make, atari.Settings),
    "classic_control": registry.Component(control.make, PoolSettings),
    "box2d": registry.Component(control.make, PoolSettings),
    "mujoco.gym": registry.Component(control.make_mujoco, PoolSettings),
    "vizdoom": registry.Component(doom.make, doom.Settings),
    "procgen": registry.Component(procgen.make, procgen.Settings),
}.items():
    registry.components["env"] |= dict.fromkeys(task_ids(_family), _component)
for _id in doom.UNPLAYABLE:
    registry.components["env"].pop(_id, None)
registry.components["env"] |= dict.fromkeys(
    classic.GAMES, registry.Component(control.make_twin, control.TwinSettings)
)
registry.env_prefixes[gymnasium_games.PREFIX] = registry.Component(
    gymnasium_games.make, gymnasium_games.Settings
)
registry.env_prefixes[gymnax_games.PREFIX] = registry.Component(gymnax_games.make, EnvSettings)


def find_id(name: str) -> str:
    """The id that `Q*bert`, `ALE/Pong-v5` or `PongNoFrameskip-v4` means; the newest, if several."""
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
        offer = f"; did you mean {stems[close]!r}?" if (close := nearest(stem, stems)) else ""
        raise InputError(f"unknown env.id {name!r}{offer}")
    return spellings[plain]


def _plain(name: str) -> str:
    plain = re.sub(r"[\W_]", "", name.lower())
    return SPELLINGS.get(plain, plain)


def from_factory(factory: Factory, settings: EnvSettings) -> Env:
    """A factory may also make one Gymnasium environment, and then need not take the settings."""
    of_gymnasium = isinstance(factory, type) and issubclass(factory, gymnasium.Env)
    bare = of_gymnasium or not inspect.signature(factory).parameters
    make = factory if bare else partial(factory, settings)
    env = make()
    return (
        gymnasium_games.from_factory(make, env, settings) if isinstance(env, gymnasium.Env) else env
    )


def build_env(config: Config) -> Env:
    """The environment that a run of this config plays."""
    env = from_factory(registry.factory(config, "env"), config.env)
    if env.num_envs != config.env.num_envs:
        raise InputError(
            f"the environment's factory was asked for num_envs = {config.env.num_envs}, "
            f"and made {env.num_envs}"
        )
    return env
