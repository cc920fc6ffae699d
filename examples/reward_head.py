"""An agent of your own: PPO with an extra head that learns to predict the next reward.

jaxrl train ppo/cartpole agent.name=ppo-reward --plugin examples/reward_head.py
"""

from typing import Any

import jax

import jaxrl


@jaxrl.register("agent", "ppo-reward", extends="ppo", settings={"reward_coef": 0.5})
def make(config: Any, env: jaxrl.Env) -> jaxrl.Agent:
    network = jaxrl.make_network(config, env, heads={"reward": 1})

    def reward_loss(outputs: dict[str, Any], batch: Any) -> jax.Array:
        return config.agent.reward_coef * (outputs["reward"][..., 0] - batch.reward) ** 2

    return jaxrl.make_agent(config, env, network, extra_loss=reward_loss)
