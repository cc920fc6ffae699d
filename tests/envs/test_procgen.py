import jax
import numpy as np
import pytest
from helpers import skip_without_qt

import jaxrl
from jaxrl.envs import build_env

KEY = jax.random.key(0)


def one_maze(**more):
    skip_without_qt("MazeEasy-v0")
    settings = {"env.id": "MazeEasy-v0", "env.levels": 1, "env.num_envs": 16}
    return jaxrl.load_config("ppo/procgen", settings | more)


def count_levels(config):
    env = build_env(config)
    state, timestep = env.reset(KEY)
    env.close(state)
    return len(np.unique(timestep.obs, axis=0))


def test_training_keeps_to_its_levels_and_evaluation_does_not():
    config = one_maze()
    assert count_levels(config) == 1
    assert count_levels(config.replace({"env": config.env.for_evaluation()})) > 8


@pytest.mark.slow
@pytest.mark.optimized
def test_the_way_through_one_maze_is_learned():
    small = {"network.torso": "small", "agent.rollout_length": 32, "agent.num_minibatches": 2}
    config = one_maze(total_steps=8192, **small, **{"agent.gamma": 0.95})
    lengths = jaxrl.make_train(config)(KEY)[1]["episode_length"]
    assert lengths[-1] < lengths[:3].mean() / 2
