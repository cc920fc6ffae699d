"""Other libraries' agents, set up as a jaxrl config describes."""

from importlib import import_module
from typing import Any

import numpy as np
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.vec_env import VecEnv

from jaxrl.envs import atari
from jaxrl.envs.host.pools import build_pool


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


def _common(config: Any) -> dict[str, Any]:
    """A CnnPolicy is the Nature CNN, shared between actor and critic as ours is."""
    on_atari = isinstance(config.env, atari.Settings)
    options = config.env.rules.pool_options() | {"reward_clip": True} if on_atari else {}
    pool = build_pool(config.env, list(range(config.env.num_envs)), **options)
    return {
        "policy": "CnnPolicy" if on_atari else "MlpPolicy",
        "env": PoolAsVecEnv(pool, config.env.num_envs),
        "seed": 0,
        "learning_rate": config.agent.learning_rate,
        "gamma": config.agent.gamma,
    }


def _on_policy(config: Any) -> dict[str, Any]:
    return _common(config) | {
        "n_steps": config.agent.rollout_length,
        "ent_coef": config.agent.entropy_coef,
        "vf_coef": config.agent.value_coef / 2,  # Its value loss has no half.
        "max_grad_norm": config.agent.max_grad_norm,
    }


def _off_policy(config: Any) -> dict[str, Any]:
    same = ("buffer_size", "batch_size", "learning_starts", "gradient_steps", "tau")
    own = {name: getattr(config.agent, name) for name in same}
    return _common(config) | own | {"train_freq": config.agent.rollout_length}


def _a2c(library: Any, config: Any) -> Any:
    rmsprop = {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": {"eps": 1e-5}}
    return library.A2C(**_on_policy(config), policy_kwargs=rmsprop)


def _ppo(library: Any, config: Any) -> Any:
    agent = config.agent
    return library.PPO(
        **_on_policy(config),
        n_epochs=agent.epochs,
        batch_size=config.steps_per_update // agent.num_minibatches,
        gae_lambda=agent.gae_lambda,
        clip_range=agent.clip,
        clip_range_vf=agent.clip if agent.clip_value else None,
    )


def _dqn(library: Any, config: Any) -> Any:
    agent = config.agent
    steps_per_gradient = config.steps_per_update // agent.gradient_steps
    own = {"max_grad_norm": agent.max_grad_norm}
    if library.__name__ == "sbx":  # It cannot clip a gradient, and its dense layer is narrower.
        own = {"policy_kwargs": {"net_arch": [512]}}
    return library.DQN(
        **_off_policy(config),
        target_update_interval=agent.target_period * steps_per_gradient,
        exploration_initial_eps=agent.epsilon_start,
        exploration_final_eps=agent.epsilon_end,
        **own,
    )


def _sac(library: Any, config: Any) -> Any:
    layers = {"net_arch": list(config.network.hidden_sizes)}
    return library.SAC(**_off_policy(config), policy_kwargs=layers)


def _td3(library: Any, config: Any) -> Any:
    layers = {"net_arch": list(config.network.hidden_sizes)}
    return library.TD3(**_off_policy(config), policy_kwargs=layers)


def make_model(library: str, config: Any) -> Any:
    """`library` is "stable_baselines3", or "sbx", which has the same interface."""
    make = {"a2c": _a2c, "ppo": _ppo, "dqn": _dqn, "sac": _sac, "td3": _td3}[config.agent.name]
    return make(import_module(library), config)
