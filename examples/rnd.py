"""Random network distillation (Burda et al. 2019): PPO with a bonus for unfamiliar observations.

jaxrl train ppo/atari agent.name=rnd env.id=MontezumaRevenge --plugin examples/rnd.py

The bonus is the error of a network that learns to predict a fixed, random one. It has a value
head of its own, whose return no episode's end cuts short. Unlike the paper's, these two networks
have the agent's torso, and see the whole stack of frames.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from pydantic import Field, NonNegativeFloat, PositiveInt

import jaxrl
from jaxrl import losses, parts


class Settings(jaxrl.PPOSettings):
    bonus_coef: NonNegativeFloat = 0.5
    """The weight of the bonus's advantage, beside the reward's."""
    bonus_gamma: float = Field(0.99, ge=0, le=1)
    """The discount of the bonus."""
    bonus_features: PositiveInt = 512
    """The outputs of the random network."""
    predictor_rate: NonNegativeFloat = 1e-4
    """Adam's step size for the network that predicts them."""


@jaxrl.register("agent", "rnd", Settings)
def make(config: jaxrl.Config[Settings], env: jaxrl.Env) -> jaxrl.Agent:
    settings = config.agent

    def targets(params: Any, rollout: jaxrl.Rollout, outputs: dict[str, Any]) -> dict[str, Any]:
        steps, value, bonus_value = rollout.timesteps, outputs["value"], outputs["bonus"][..., 0]
        endless = steps._replace(
            reward=steps.info["bonus"],
            discount=jnp.ones_like(steps.discount),
            last=jnp.zeros_like(steps.last),
        )
        advantage = losses.gae(steps, value, settings.gamma, settings.gae_lambda)
        of_bonus = losses.gae(endless, bonus_value, settings.bonus_gamma, settings.gae_lambda)
        return {
            "advantage": advantage + settings.bonus_coef * of_bonus,
            "bonus_target": bonus_value[:-1] + of_bonus,
        }

    def bonus_loss(outputs: dict[str, Any], batch: jaxrl.Batch) -> jax.Array:
        error = losses.value_loss(outputs["bonus"][..., 0], batch.info["bonus_target"])
        return settings.value_coef * error

    network = jaxrl.make_network(config, env, heads={"bonus": 1})
    agent = jaxrl.make_agent(config, env, network, bonus_loss, targets=targets)
    return with_bonus(agent, config, env)


def with_bonus(agent: jaxrl.Agent, config: jaxrl.Config[Settings], env: jaxrl.Env) -> jaxrl.Agent:
    """Puts each step's novelty into `info["bonus"]`, and then learns to find it less novel."""
    settings, adam = config.agent, optax.adam(config.agent.predictor_rate)
    # A random network tells observations apart only if they are standardised.
    plain = {
        "network.normalize_observations": True,
        "network.memory": "none",
        "network.shared": True,
    }
    network = jaxrl.make_network(config.replace(plain), env, head=nn.Dense(settings.bonus_features))

    def init(key: jax.Array) -> dict[str, Any]:
        fixed, predictor = map(network.init, jax.random.split(key))
        scale = parts.first_scale(config.env.num_envs)
        return {
            "fixed": fixed,
            "predictor": predictor,
            "adam": adam.init(predictor),
            "scale": scale,
        }

    def errors(predictor: Any, fixed: Any, obs: Any) -> jax.Array:
        """For one step of each environment, which bounds the memory that this takes."""
        obs = jax.tree.map(lambda x: x[None], obs)
        first = jnp.ones((1, config.env.num_envs), bool)
        guess, truth = (network.apply(x, {}, obs, first)[0][0] for x in (predictor, fixed))
        return ((guess - truth) ** 2).mean(-1)

    def change(state: Any, rollout: jaxrl.Rollout, key: jax.Array, step: jax.Array) -> Any:
        obs = jax.tree.map(lambda x: x[1:], rollout.timesteps.obs)
        every = jnp.ones_like(rollout.valid)
        fixed, predictor = (network.observe(state[x], obs, every) for x in ("fixed", "predictor"))
        novelty = jax.lax.map(lambda one: errors(predictor, fixed, one), obs)
        scale, bonus = parts.scaled_rewards(state["scale"], novelty, every, settings.bonus_gamma)

        def learn(carry: Any, t: jax.Array) -> Any:
            one = jax.tree.map(lambda x: x[t], obs)
            grads = jax.grad(lambda params: errors(params, fixed, one).mean())(carry[0])
            updates, moments = adam.update(grads, carry[1])
            return (optax.apply_updates(carry[0], updates), moments), None

        # As in the paper, the predictor sees a quarter of the steps, so that novelty lasts.
        drawn = jax.random.permutation(key, len(every))[: -(-len(every) // 4)]
        (predictor, moments), _ = jax.lax.scan(learn, (predictor, state["adam"]), drawn)
        info = rollout.timesteps.info | {"bonus": jnp.pad(bonus, [(1, 0), (0, 0)])}
        rollout = rollout._replace(timesteps=rollout.timesteps._replace(info=info))
        state = {"fixed": fixed, "predictor": predictor, "adam": moments, "scale": scale}
        return state, rollout, {"novelty": novelty.mean()}

    return parts.map_rollout(agent, change, init)
