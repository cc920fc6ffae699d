import jax
import numpy as np
import pytest
from helpers import play, random_actions

import jaxrl


def seen(id, observation, **settings):
    env = jaxrl.make_env(id, 2, observation=observation, **settings)
    assert env.action_spec.n == 2
    state, steps = play(env, env.reset(jax.random.key(0))[0], random_actions(env, 40))
    env.close(state)
    assert steps.obs.dtype == env.observation_spec.dtype
    return np.asarray(steps.obs), np.asarray(steps.first)


@pytest.mark.parametrize(
    ("id", "settings"), [("Pong-v5", {"actions": [2, 3]}), ("DuelPong", {"can_stay": False})]
)
def test_only_the_paddles_and_ball_are_left_and_a_difference_is_their_motion(id, settings):
    (pairs, first), (differences, _) = (seen(id, x, **settings) for x in ("pair", "difference"))
    assert pairs.shape == (40, 2, 80, 80, 2)
    assert set(np.unique(pairs)) == {0, 255}
    lit = (pairs[20:] > 0).sum((2, 3))
    assert 10 < lit.min() <= lit.max() < 100
    assert (pairs[1:, ..., 0] == pairs[:-1, ..., 1])[~first[1:]].all()
    assert np.array_equal(differences, np.diff(pairs // 255 * 1.0))
    assert differences.any()
