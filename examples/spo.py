"""Simple policy optimisation (Xie et al. 2025): PPO with a penalty in place of its clip.

jaxrl train ppo/pong agent.name=spo --plugin examples/spo.py
"""

import jax
import jax.numpy as jnp

import jaxrl
from jaxrl import losses


@jaxrl.register("agent", "spo", extends="ppo")
def make(config: jaxrl.Config[jaxrl.PPOSettings], env: jaxrl.Env) -> jaxrl.Agent:
    settings = config.agent

    def loss(learner: jaxrl.Learner, batch: jaxrl.Batch) -> dict[str, jax.Array]:
        outputs = learner.online(batch.obs)
        policy, value = outputs["policy"], outputs["value"]
        log_ratio = policy.log_prob(batch.action) - batch.log_prob
        ratio = jnp.exp(log_ratio)
        # The objective is highest where the ratio is 1 + clip, or 1 - clip for a bad action.
        penalty = jnp.abs(batch.advantage) * (ratio - 1) ** 2 / (2 * settings.clip)
        policy_loss, entropy = penalty - ratio * batch.advantage, policy.entropy()
        if settings.clip_value:
            value_loss = losses.clipped_value_loss(value, batch.value, batch.target, settings.clip)
        else:
            value_loss = losses.value_loss(value, batch.target)
        total = policy_loss + settings.value_coef * value_loss - settings.entropy_coef * entropy
        return {
            "loss": total,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": losses.kl_estimate(log_ratio),
        }

    return jaxrl.make_agent(config, env, loss=loss)
