"""An environment of your own, written in JAX: walk to the right end of a corridor.

jaxrl train ppo/cartpole env.id=Corridor total_steps=20k --plugin examples/corridor.py
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

import jaxrl


class State(NamedTuple):
    position: jax.Array
    time: jax.Array
    last: jax.Array


class Settings(jaxrl.EnvSettings):
    length: int = 6
    """Cells in the corridor."""


@jaxrl.register("env", "Corridor", Settings)
def make(settings: Settings) -> jaxrl.Env:
    length, time_limit = settings.length, 4 * settings.length

    def observe(position: jax.Array, time: jax.Array) -> tuple[State, jaxrl.TimeStep]:
        arrived = position == length - 1
        last = arrived | (time == time_limit)
        timestep = jaxrl.TimeStep(
            obs=jax.nn.one_hot(position, length),
            reward=jnp.where(time == 0, 0.0, -1.0).astype(jnp.float32),
            discount=1 - arrived.astype(jnp.float32),  # Running out of time is no termination.
            first=time == 0,
            last=last,
            info={},
        )
        return State(position, time, last), timestep

    def reset(key: jax.Array) -> tuple[State, jaxrl.TimeStep]:
        start = jnp.zeros(settings.num_envs, jnp.int32)
        return observe(start, start)

    def step(state: State, action: jax.Array) -> tuple[State, jaxrl.TimeStep]:
        position = jnp.maximum(state.position + 2 * action - 1, 0)
        # The step after a `last` ignores its action and starts again.
        return observe(jnp.where(state.last, 0, position), jnp.where(state.last, 0, state.time + 1))

    def render(state: State) -> jax.Array:
        cells = jax.nn.one_hot(state.position, length, dtype=jnp.uint8) * 255
        return jnp.tile(cells.repeat(16, 1)[:, None, :, None], (1, 16, 1, 3))

    observation, actions = jaxrl.ArraySpec((length,)), jaxrl.DiscreteSpec(2)
    return jaxrl.Env(settings.num_envs, observation, actions, reset, step, render)
