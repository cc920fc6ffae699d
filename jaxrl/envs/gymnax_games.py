"""gymnax's environments, named as in `gymnax:Breakout-MinAtar`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.errors import InputError, unknown
from jaxrl.core.settings import EnvSettings
from jaxrl.core.types import ActionSpec, BoxSpec, DiscreteSpec, Env, Key, Tree
from jaxrl.envs.native.games import Game, batch_of

PREFIX = "gymnax:"


def _load(id: str) -> tuple[Any, Any]:
    try:
        import gymnax
    except ImportError:
        raise InputError(f"env.id = {id} needs gymnax, which is jaxrl's gymnax extra") from None
    if (name := id.removeprefix(PREFIX)) not in gymnax.registered_envs:
        raise unknown("env.id", name, gymnax.registered_envs, PREFIX)
    return gymnax.make(name)


def _action_spec(id: str, space: Any) -> ActionSpec:
    if hasattr(space, "n"):
        return DiscreteSpec(int(space.n))
    if not hasattr(space, "low"):
        raise InputError(f"the actions of {id} are a {type(space).__name__}, not Discrete or a Box")
    low, high = (np.broadcast_to(x, space.shape).ravel().tolist() for x in (space.low, space.high))
    return BoxSpec(tuple(low), tuple(high))


def make(settings: EnvSettings) -> Env:
    with jax.ensure_compile_time_eval():  # Its spaces' bounds must be numbers, even under jit.
        env, params = _load(settings.id)
        space = env.action_space(params)
        spec = _action_spec(settings.id, space)

    def move(position: Tree, action: jax.Array, key: Key) -> tuple[Tree, jax.Array, jax.Array]:
        # Its `step` would reset at once, and lose the observation that a time limit needs.
        obs, state, reward, ended, _ = env.step_env(
            key, position[1], action.reshape(space.shape), params
        )
        return (obs, state), jnp.reshape(reward, ()), jnp.reshape(ended, ())

    def observe(position: Tree) -> Tree:
        return jax.tree.map(lambda x: jnp.atleast_1d(x).astype(jnp.float32), position[0])

    limit = int(params.max_steps_in_episode)
    game = Game(spec, lambda key: env.reset_env(key, params), move, observe, limit)
    return batch_of(game, settings.num_envs)
