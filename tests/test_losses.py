"""Each formula, on numbers that were worked out by hand. test_returns.py has GAE and Q(lambda)."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxrl import losses


def array(*values):
    return jnp.array(values, jnp.float32)


def slope(function, x):
    return jax.grad(lambda x: function(x).sum())(x)


def test_the_surrogate_stops_paying_only_where_the_ratio_has_moved_the_advantages_way():
    ratio, advantage = array(1.5, 1.1, 0.5, 1.5, 0.5), array(2, 2, 2, -2, -2)

    def loss(ratio):
        return losses.clipped_surrogate_loss(ratio, advantage, 0.2)

    assert_allclose(loss(ratio), [-2.4, -2.2, -1, 3, 1.6], rtol=1e-6)
    assert_allclose(slope(loss, ratio), [0, -2, -2, 2, 0])


def test_the_clipped_value_loss_is_the_worse_of_the_free_and_the_held_value():
    value, old, target = array(2, 2, 1.1, 0), array(1, 1, 1, 1), array(3, 0, 3, -1)

    def loss(value):
        return losses.clipped_value_loss(value, old, target, 0.5)

    assert_allclose(loss(value), [1.5**2 / 2, 2**2 / 2, 1.9**2 / 2, 1.5**2 / 2], rtol=1e-6)
    assert_allclose(slope(loss, value), [0, 2, -1.9, 0], rtol=1e-6)


def test_the_policy_gradient_the_value_loss_and_the_kl_estimate():
    assert_allclose(losses.policy_gradient_loss(array(-1, -2), array(3, -0.5)), [3, -1])
    assert_allclose(losses.value_loss(array(1, 5), array(4, 5)), [4.5, 0])
    old, new = np.array([0.5, 0.5]), np.array([0.25, 0.75])
    assert old @ losses.kl_estimate(jnp.log(new / old)) == pytest.approx(np.log(4 / 3) / 2, 1e-5)


def test_an_action_picks_its_own_value_or_its_own_atoms():
    outputs, action = jnp.arange(12.0).reshape(2, 3, 2), jnp.array([2, 0])
    assert losses.of_action(outputs[..., 1], action).tolist() == [5, 7]
    assert losses.of_action(outputs, action).tolist() == [[4, 5], [6, 7]]


def test_the_selector_chooses_and_the_target_values():
    target, selector = array([1, 9, 4]), array([0, 1, 2])
    assert losses.double_q_value(target, selector).tolist() == [4]
    assert losses.double_q_value(target, target).tolist() == [9]


def test_a_td_target_bootstraps_each_atom():
    reward, discount = array(1, 2), array(0.5, 0)
    assert losses.td_target(reward, discount, array(10, 10)).tolist() == [6, 2]
    assert losses.td_target(reward, discount, array([2, 4], [2, 4])).tolist() == [[2, 3], [2, 2]]


def test_a_projection_shares_a_return_between_its_neighbours_and_clips_it():
    projected = losses.categorical_projection(array(0.5, 9), array(0.8, 0.2), array(0, 2, 4))
    assert_allclose(projected, [0.6, 0.2, 0.2], rtol=1e-6)
    assert losses.categorical_loss(jnp.log(array(1, 3)), array(1, 0)) == pytest.approx(np.log(4))


def test_the_quantile_loss_weighs_each_side_of_a_quantile_by_its_share():
    # The quantiles at 1/4 and 3/4 are 0 and 1. Their errors are 0.5 and 3, and -0.5 and 2.
    expected = (0.25 * 0.125 + 0.25 * 2.5) / 2 + (0.25 * 0.125 + 0.75 * 1.5) / 2
    assert losses.quantile_loss(array(0, 1), array(0.5, 3)) == pytest.approx(expected)


def test_sacs_two_losses():
    assert_allclose(losses.soft_actor_loss(array(3), array(-2), 0.5), [-4])
    assert jax.grad(losses.temperature_loss)(jnp.float32(0), jnp.float32(1), -2.0) == 3


@pytest.mark.parametrize(
    "loss",
    [
        lambda target: losses.value_loss(array(1, 2), target),
        lambda target: losses.clipped_value_loss(array(1, 2), array(0, 0), target, 0.2),
        lambda target: losses.policy_gradient_loss(array(1, 2), target),
        lambda target: losses.clipped_surrogate_loss(array(1, 2), target, 0.2),
        lambda target: losses.td_target(target, array(1, 1), array(1, 2)),
        lambda target: losses.categorical_loss(array(1, 2), target),
        lambda target: losses.quantile_loss(array(1, 2), target),
    ],
)
def test_no_gradient_reaches_a_target_and_no_shape_broadcasts(loss):
    assert not slope(loss, array(0.25, 0.75)).any()
    with pytest.raises(AssertionError):
        loss(array([0.25], [0.75]))


def test_a_gaussian_histogram_has_the_normals_mass_in_each_bin_and_keeps_to_its_edges():
    histograms = losses.gaussian_histogram(array(0, 99), array(-9, -1, 0, 9), 1.0)
    assert_allclose(histograms, [[0.15866, 0.34134, 0.5], [0, 0, 1]], atol=1e-5)
