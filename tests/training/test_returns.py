import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import timesteps
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxrl
from jaxrl.agents.reinforce import ends_ahead
from jaxrl.core.moments import empty_moments, explained_variance, merge, moments, standardize
from jaxrl.losses import categorical_projection, q_lambda
from jaxrl.training.episodes import keep_score, new_tally


@pytest.mark.parametrize(("discount", "expected"), [(1, [6.74, 7]), (0, [0.26, -2])])
@pytest.mark.parametrize("more", [0, 3])
def test_a_time_limit_bootstraps_and_a_termination_does_not(discount, expected, more):
    steps = timesteps(
        reward=[0, 1, 1, 0, 50, 60][: 3 + more],
        discount=[1, 1, discount, 1, 1, 1][: 3 + more],
        last=[0, 0, 1, 0, 0, 0][: 3 + more],
    )
    values = jnp.array([2.0, 3, 10, 70, 80, 90][: 3 + more])[:, None]
    advantages = jaxrl.losses.gae(steps, values, 0.9, 0.8)[:, 0]
    np.testing.assert_allclose(advantages[:3], [*expected, 0][: 2 + more], atol=1e-5)


def test_q_lambda_is_not_off_by_a_step():
    steps = timesteps(reward=[0, 1, 1, 1], discount=[1, 1, 1, 1], last=[0, 0, 0, 0])
    targets = q_lambda(steps, jnp.array([99.0, 10, 20, 40])[:, None], 0.5, 0.5)
    np.testing.assert_allclose(targets[:, 0], [6.3125, 11.25, 21])


def test_a_projection_splits_between_atoms_and_clips_at_the_ends():
    returns, probabilities = jnp.array([-7, 0.5, 2]), jnp.array([0.1, 0.4, 0.5])
    projected = categorical_projection(returns, probabilities, jnp.array([-2.0, 0, 2]))
    np.testing.assert_allclose(projected, [0.1, 0.3, 0.6], rtol=1e-6)


def test_only_rows_before_an_ending_are_complete():
    assert ends_ahead(jnp.array([0, 1, 0, 1, 0, 0], bool)).tolist() == [1, 1, 1, 1, 0, 0]


def finished_episodes(steps):
    _, episodes = jax.lax.scan(keep_score, new_tally(1), steps)
    return [episodes.score[episodes.finished].tolist(), episodes.length[episodes.finished].tolist()]


def test_a_score_is_raw_and_spans_lives():
    steps = timesteps(
        reward=[0, 1, 1, 0, 1],
        discount=[1, 1, 0, 1, 0],
        last=[0, 0, 1, 0, 1],
        raw_reward=[0.0, 4, 7, 0, 1],
        game_over=[False, False, False, False, True],
    )
    assert finished_episodes(steps) == [[12], [3]]


def test_a_score_starts_again_after_a_time_limit():
    steps = timesteps(reward=[0, 2, 3, 0, 4], discount=[1, 1, 1, 1, 0], last=[0, 0, 1, 0, 1])
    assert finished_episodes(steps) == [[5, 4], [2, 1]]


@pytest.mark.parametrize("valid", [[0, 0, 0], [0, 1, 0]])
def test_statistics_of_zero_or_one_row_are_finite(valid):
    x, valid = jnp.array([1.0, 5, 9]), jnp.array(valid, bool)
    assert standardize(x, valid).tolist() == [0, 0, 0]
    assert explained_variance(2 * x, x, valid) == 0


@settings(max_examples=25)
@given(st.integers(0, 2**31))
def test_running_moments_match_numpy(seed):
    rng = np.random.default_rng(seed)
    batches, valid = rng.normal(100, 3, (3, 6, 2)).astype(np.float32), rng.random((3, 6)) < 0.6
    seen = empty_moments((2,))
    for batch, rows in zip(batches, valid, strict=True):
        seen = merge(seen, moments(jnp.array(batch), jnp.array(rows)))
    np.testing.assert_allclose(seen.mean, batches[valid].mean(0), rtol=1e-5)
    np.testing.assert_allclose(seen.variance, batches[valid].var(0), rtol=1e-3)
