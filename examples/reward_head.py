"""An agent of your own: PPO with an extra head that learns to predict the next reward.

jaxrl train ppo/cartpole agent.name=ppo-reward --plugin examples/reward_head.py
"""

import jax

import jaxrl


class Settings(jaxrl.PPOSettings):
    reward_coef: float = 0.5
    """The weight of the squared error in the predicted reward."""


@jaxrl.register("agent", "ppo-reward", Settings)
def make(config: jaxrl.Config[Settings], env: jaxrl.Env) -> jaxrl.Agent:
    network = jaxrl.make_network(config, env, heads={"reward": 1})

    def reward_loss(outputs: dict[str, jax.Array], batch: jaxrl.Batch) -> jax.Array:
        return config.agent.reward_coef * (outputs["reward"][..., 0] - batch.reward) ** 2

    return jaxrl.make_agent(config, env, network, extra_loss=reward_loss)
