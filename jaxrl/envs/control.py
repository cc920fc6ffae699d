"""Classic control, Box2D and MuJoCo."""

import functools
import subprocess
import sys
from typing import Any, Literal

import jax
import numpy as np
from pydantic import model_validator

from jaxrl.core.errors import InputError
from jaxrl.core.types import ActionSpec, ArraySpec, BoxSpec, DiscreteSpec, Env, Tree
from jaxrl.envs.host.bridge import bridge
from jaxrl.envs.host.emulators import Fields, Simulator
from jaxrl.envs.host.pools import PoolSettings, build_pool, task_spec
from jaxrl.envs.native.classic import GAMES
from jaxrl.envs.native.games import batch_of

# Only the time limit ends these.
FIXED_LENGTH = ("Pendulum", "HalfCheetah", "HumanoidStandup", "Pusher", "Reacher", "Swimmer")


class TwinSettings(PoolSettings):
    """Of a task that is also written in JAX."""

    backend: Literal["envpool", "jax"] = "envpool"
    """With jax, the task never calls the host. It moves as envpool's does, from other starts."""

    @model_validator(mode="after")
    def _threads_are_used(self) -> "TwinSettings":
        if self.backend == "jax" and self.threads:
            raise ValueError("env.threads does nothing with env.backend = jax")
        return self


def decode(obs: Tree, reward: np.ndarray, ended: np.ndarray, cut: np.ndarray, info: Any) -> Fields:
    return {
        "obs": jax.tree.map(lambda x: x if x.dtype == np.uint8 else x.astype(np.float32), obs),
        "reward": reward,
        "discount": (~ended).astype(np.float32),
        "last": ended | cut,
    }


def make(settings: PoolSettings) -> Env:
    spec = task_spec(settings.id)
    obs, action = spec.state_array_spec["obs"], spec.action_array_spec["action"]
    observation_spec = ArraySpec(
        tuple(obs.shape), np.uint8 if obs.dtype == np.uint8 else np.float32
    )
    action_spec: ActionSpec
    if np.issubdtype(action.dtype, np.integer):
        action_spec = DiscreteSpec(int(action.maximum) + 1)
    else:
        shape = [size for size in action.shape if size > 0]  # Some tasks lead with -1, for players.
        low, high = (np.broadcast_to(x, shape) for x in (action.minimum, action.maximum))
        action_spec = BoxSpec(tuple(low.tolist()), tuple(high.tolist()))
    simulator = Simulator(functools.partial(build_pool, settings), decode)
    env = bridge(simulator, settings.num_envs, observation_spec, action_spec, {})
    if settings.id.startswith(FIXED_LENGTH):
        return env._replace(shortest_episode=spec.config.max_episode_steps)
    return env


def make_twin(settings: TwinSettings) -> Env:
    env = make(settings)
    if settings.backend == "envpool":
        return env
    twin = batch_of(GAMES[settings.id], settings.num_envs)
    return twin._replace(shortest_episode=env.shortest_episode)


def make_mujoco(settings: PoolSettings) -> Env:
    env = make(settings)

    def render(state: Tree) -> np.ndarray:
        if not _mujoco_renders():
            raise InputError(
                "MuJoCo cannot render here: it needs Mesa's EGL (on Debian, the packages libegl1 "
                "and libgl1-mesa-dri), and jaxrl must be imported before envpool"
            )
        assert env.render
        return env.render(state)

    return env._replace(render=render)


@functools.cache
def _mujoco_renders() -> bool:
    """Tries it in another process, because a failure ends the process."""
    probe = (
        f"from {build_pool.__module__} import PoolSettings, build_pool\n"
        "pool = build_pool(PoolSettings(id='Hopper-v4'), [0]); pool.reset(); pool.render()"
    )
    return subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0
