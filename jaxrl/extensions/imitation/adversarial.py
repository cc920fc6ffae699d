"""Adversarial imitation around any agent (Ho and Ermon 2016), with a Wasserstein critic."""

import math
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents.common.wrappers import map_rollout
from jaxrl.core.moments import moments, standardize
from jaxrl.core.types import Agent, DiscreteSpec, Env, Key, Metrics, Rollout, Tree
from jaxrl.extensions.imitation.settings import ImitationSettings
from jaxrl.extensions.offline.adversary import Critic
from jaxrl.extensions.offline.networks.dense import Dense
from jaxrl.networks.inputs import scale

EXPERT_ROWS, BATCH, RATE = 4_096, 256, 1e-3
ENDING_STEPS = 100


class Moves(NamedTuple):
    obs: Tree  # Of a stack, only the newest frame, as in a dataset.
    action: jax.Array
    ended: jax.Array


def imitate(agent: Agent, settings: ImitationSettings, env: Env, given: Moves | None) -> Agent:
    """The agent never sees the true reward.

    Its own is the critic's score, less the rollout's mean, so that staying alive earns nothing in
    itself. A move that ends the episode counts as if it were repeated (Kostrikov et al. 2019).
    """
    spec, network = env.action_spec, Dense((64, 64, 1))
    critic = Critic(
        lambda params, x: jnp.squeeze(cast(jax.Array, network.apply(params, x)), 1),
        optax.adam(RATE, 0.5),
        settings.critic_penalty,
    )
    leaves = jax.tree.leaves(env.observation_spec)
    size = sum(math.prod(x.shape[:-1] if x.stacked else x.shape) for x in leaves)
    size += 1 + (spec.n if isinstance(spec, DiscreteSpec) else len(spec.low))

    def as_rows(moves: Moves) -> jax.Array:
        action = (
            jax.nn.one_hot(moves.action, spec.n) if isinstance(spec, DiscreteSpec) else moves.action
        )
        parts = [*map(scale, jax.tree.leaves(moves.obs)), action, moves.ended]
        return jnp.concatenate([x.reshape(moves.ended.size, -1) for x in parts], 1, jnp.float32)

    def init(key: Key) -> dict[str, Tree]:
        expert = jnp.zeros((EXPERT_ROWS, size)) if given is None else as_rows(given)
        return {"critic": critic.start(network.init(key, expert[0])), "expert": expert}

    def judge(state: Tree, rollout: Rollout, key: Key, step: Tree) -> tuple[Tree, Rollout, Metrics]:
        timesteps, valid = rollout.timesteps, rollout.valid
        obs = jax.tree.map(
            lambda leaf, x: x[:-1, ..., -1] if leaf.stacked else x[:-1],
            env.observation_spec,
            timesteps.obs,
        )
        ended = timesteps.discount[1:] == 0
        own = as_rows(Moves(obs, rollout.actions, ended))
        _, mean, variance = moments(state["expert"], jnp.ones(EXPERT_ROWS, bool))
        expert, own = ((x - mean) * jax.lax.rsqrt(variance + 0.01) for x in (state["expert"], own))

        def draw(key: Key) -> tuple[jax.Array, jax.Array]:
            keys, shares = jax.random.split(key), valid.ravel() / jnp.maximum(valid.sum(), 1)
            real = jax.random.choice(keys[0], expert, (BATCH,))
            return real, jax.random.choice(keys[1], own, (BATCH,), p=shares)

        learned, metrics = critic.learn(state["critic"], draw, key, settings.critic_steps)
        reward = standardize(critic.score(learned.params, own).reshape(valid.shape), valid)
        reward *= jnp.where(ended, 1, 1 / ENDING_STEPS)
        hidden = timesteps._replace(reward=jnp.pad(reward, [(1, 0), (0, 0)]), info={})
        metrics = {f"imitation/{name}": value for name, value in metrics.items()}
        return state | {"critic": learned}, rollout._replace(timesteps=hidden), metrics

    return map_rollout(agent, judge, init)
