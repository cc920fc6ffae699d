"""Tiny environments that each expose one bug."""

import jax
import jax.numpy as jnp

import jaxrl

TWO_ACTIONS = jaxrl.DiscreteSpec(2)
ONE_TO_THREE = jaxrl.BoxSpec((1.0,), (3.0,))


def probe(length, reward, actions=TWO_ACTIONS, terminates=True):
    """Episodes of `length` steps, paid `reward(cue, time, action)` at each.

    The observation is the time, one-hot, and a random cue of -1 or 1 that only the first shows.
    """

    def make(settings):
        n = settings.num_envs

        def observe(key, cue, time, pay):
            shown = jnp.where(time == 0, cue, 0)[:, None]
            obs = jnp.concatenate([jax.nn.one_hot(time, length + 1), shown], -1)
            last = time == length
            discount = 1 - (last & terminates).astype(jnp.float32)
            return (key, cue, time), jaxrl.TimeStep(obs, pay, discount, time == 0, last, {})

        def reset(key):
            key, draw = jax.random.split(key)
            cue = jax.random.rademacher(draw, (n,), jnp.float32)
            return observe(key, cue, jnp.zeros(n, jnp.int32), jnp.zeros(n))

        def step(state, action):
            key, cue, time = state
            (key, new_cue, _), _ = reset(key)
            over = time == length
            pay = jnp.where(over, 0, reward(cue, time, action)).astype(jnp.float32)
            return observe(key, jnp.where(over, new_cue, cue), jnp.where(over, 0, time + 1), pay)

        return jaxrl.Env(n, jaxrl.ArraySpec((length + 2,)), actions, reset, step)

    return make


def treadmill(actions, terminates):
    """Two steps that each pay 1. The final observation is the same as the first."""

    def make(settings):
        env = probe(2, lambda cue, time, action: 1.0, actions, terminates)(settings)

        def blur(state, timestep):
            return state, timestep._replace(obs=timestep.obs[:, 1:2])

        return env._replace(
            observation_spec=jaxrl.ArraySpec((1,)),
            reset=lambda key: blur(*env.reset(key)),
            step=lambda state, action: blur(*env.step(state, action)),
        )

    return make


def guessed(cue, action):
    return (action == 1) == (cue > 0)


late_reward = probe(2, lambda cue, time, action: time == 1)
match_the_cue = probe(1, lambda cue, time, action: guessed(cue, action))
recall_the_cue = probe(4, lambda cue, time, action: (time == 3) & guessed(cue, action))
aim = probe(1, lambda cue, time, action: -((action[:, 0] - 2 - 0.6 * cue) ** 2), ONE_TO_THREE)


def match_the_picture(settings):
    """The cue is the brightness of a whole image, which no shift changes."""
    env = match_the_cue(settings)

    def paint(state, timestep):
        return state, timestep._replace(obs=jnp.tile(timestep.obs[:, None, None], (1, 3, 3, 1)))

    return env._replace(
        observation_spec=jaxrl.ArraySpec((3, 3, 3)),
        reset=lambda key: paint(*env.reset(key)),
        step=lambda state, action: paint(*env.step(state, action)),
    )


def lock(length):
    """Paid only after that many right actions in a row. A wrong one ends the episode."""
    code = jnp.arange(length + 1) ** 2 % 3 % 2

    def make(settings):
        def observe(place, last):
            reward, first = jnp.float32(place == length), (place == 0) & ~last
            obs = jax.nn.one_hot(place, length + 1)
            return (place, last), jaxrl.TimeStep(obs, reward, jnp.float32(~last), first, last, {})

        def reset(key):
            return observe(
                jnp.zeros(settings.num_envs, jnp.int32), jnp.zeros(settings.num_envs, bool)
            )

        def step(state, action):
            place, over = state
            right = (action == code[place]) & ~over
            place = jnp.where(right, place + 1, 0)
            return observe(place, ~over & (~right | (place == length)))

        return jaxrl.Env(
            settings.num_envs, jaxrl.ArraySpec((length + 1,)), TWO_ACTIONS, reset, step
        )

    return make
