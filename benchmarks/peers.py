"""Other libraries' agents, set up as a jaxrl config describes."""

from typing import Any

import numpy as np
import stable_baselines3 as sb3
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.vec_env import VecEnv

from jaxrl.envs import atari
from jaxrl.envs.pools import build_pool


class PoolAsVecEnv(VecEnv):
    """The least that lets Stable-Baselines3 drive a pool, so that it pays for no wrapper."""

    def __init__(self, pool: Any, num_envs: int) -> None:
        self.pool = pool
        super().__init__(num_envs, pool.observation_space, pool.action_space)

    def reset(self) -> np.ndarray:
        return self.pool.reset()[0]

    def step_async(self, actions: np.ndarray) -> None:
        self.pool.send(actions)

    def step_wait(self) -> Any:
        obs, reward, ended, cut, _ = self.pool.recv()
        return obs, reward, ended | cut, [{} for _ in obs]

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [None] * self.num_envs  # Only ever asked for the render mode.

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def set_attr(self, *arguments: Any, **options: Any) -> None:
        raise NotImplementedError

    def env_method(self, *arguments: Any, **options: Any) -> Any:
        raise NotImplementedError

    def close(self) -> None:
        del self.pool


def stable_baselines(config: Any) -> Any:
    """Its CnnPolicy is the Nature CNN, shared between actor and critic as ours is."""
    agent, num_envs = config.agent, config.env.num_envs
    protocol = atari.PROTOCOLS[config.env.protocol]
    pool = build_pool(config.env, list(range(num_envs)), reward_clip=True, **protocol)
    shared: dict[str, Any] = {
        "policy": "CnnPolicy",
        "env": PoolAsVecEnv(pool, num_envs),
        "seed": 0,
        "learning_rate": agent.learning_rate,
        "gamma": agent.gamma,
        "n_steps": agent.rollout_length,
        "ent_coef": agent.entropy_coef,
        "vf_coef": agent.value_coef,
        "max_grad_norm": agent.max_grad_norm,
    }
    if agent.name == "a2c":
        rmsprop = {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": {"eps": 1e-5}}
        return sb3.A2C(**shared, policy_kwargs=rmsprop)
    return sb3.PPO(
        **shared,
        n_epochs=agent.epochs,
        batch_size=config.steps_per_update // agent.num_minibatches,
        gae_lambda=agent.gae_lambda,
        clip_range=agent.clip,
        clip_range_vf=agent.clip if agent.clip_value else None,
    )
