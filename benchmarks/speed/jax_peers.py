"""rejax's PPO, set up as a jaxrl config describes."""

from collections.abc import Callable
from typing import Any

import rejax
from gymnax.wrappers.compat import LegacyStepAPIWrapper


class OlderEnv(LegacyStepAPIWrapper):
    def __deepcopy__(self, memo: Any) -> "OlderEnv":
        return self  # rejax copies its settings, which sends this wrapper into endless recursion.


def rejax_train(config: Any) -> Callable[..., Any]:
    agent, network = config.agent, config.network
    algorithm = rejax.PPO.create(
        env=config.env.id,
        agent_kwargs={"activation": network.activation, "hidden_layer_sizes": network.hidden_sizes},
        total_timesteps=config.total_steps,
        eval_freq=config.total_steps,
        skip_initial_evaluation=True,
        num_envs=config.env.num_envs,
        num_steps=agent.rollout_length,
        num_epochs=agent.epochs,
        num_minibatches=agent.num_minibatches,
        learning_rate=agent.learning_rate,
        gamma=agent.gamma,
        gae_lambda=agent.gae_lambda,
        clip_eps=agent.clip,
        vf_coef=agent.value_coef,
        ent_coef=agent.entropy_coef,
        max_grad_norm=agent.max_grad_norm,
    )
    # rejax expects gymnax's older step. And jaxrl's side does not evaluate either.
    algorithm = algorithm.replace(env=OlderEnv(algorithm.env), eval_callback=lambda *_: ())
    return lambda key: algorithm.train(key)[0].actor_ts.params
