"""What is particular to the quick agent and its torso."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import probes
import pytest
from helpers import identical
from learners import KEY, config_for, first_rollout

import jaxrl
from jaxrl import losses, parts
from jaxrl.agents.common.exploration import epsilon_z_greedy, nothing_held
from jaxrl.core.moments import Moments
from jaxrl.core.types import Explore
from jaxrl.networks.augmentation import shifted
from jaxrl.networks.conv import LAST_CHANNEL_GAIN, Conv
from jaxrl.networks.inputs import normalize
from jaxrl.networks.motion import Motion


def test_returns_shorten_and_the_discount_rises_after_each_reset():
    settings = {"n_step": 4, "final_n_step": 1, "first_gamma": 0.2, "gamma": 0.8}
    config = config_for("quick", agent__horizon_steps=1024, agent__resets=10_240)
    config = config.replace({f"agent.{key}": value for key, value in settings.items()})

    def loss(learner, batch):
        return {"loss": batch.reward, "discount": batch.discount}

    config = config.with_factories(agent=lambda *given: jaxrl.make_agent(*given, loss=loss))
    loop, state, rollout = first_rollout(config, probes.probe(100, lambda *_: 1.0))
    update = jax.jit(loop.agent.update)
    for step, n, gamma in [(0, 4, 0.2), (512, 2, 0.6), (9999, 1, 0.8), (10_752, 2, 0.6)]:
        metrics = update(state.agent, rollout, KEY, step)[1]
        assert metrics["loss"] == pytest.approx(sum(gamma**i for i in range(n)), rel=1e-4)
        assert metrics["discount"] == pytest.approx(gamma**n, rel=1e-4)


def test_a_random_action_is_held_for_a_heavy_tailed_time():
    q = jnp.tile(jnp.array([0.0, 0, 0, 1]), (20_000, 1))
    action, held = epsilon_z_greedy(q, nothing_held(len(q)), 1.0, 10, KEY)
    np.testing.assert_allclose(np.bincount(action) / len(q), 0.25, atol=0.02)
    at_least = [(held.steps_left + 1 >= n).mean() for n in (2, 5, 10, 11)]
    np.testing.assert_allclose(at_least, [1 / 2, 1 / 5, 1 / 10, 0], atol=0.01)
    following, _ = epsilon_z_greedy(q, held, 0.0, 10, KEY)
    assert np.array_equal(following, np.where(held.steps_left > 0, action, 3))


@pytest.mark.parametrize("explore", Explore)
def test_actions_are_drawn_by_a_softmax_of_relative_values_unless_greedy(explore):
    def q_values(outputs):  # At a temperature of 0.5, the odds are 1 to 3.
        return jnp.tile(
            0.05 * losses.symexp(2 + 0.5 * jnp.log(jnp.array([1.0, 3.0]))), (len(outputs), 1)
        )

    config = config_for("quick", agent__temperature=0.5, agent__epsilon_end=0)
    config = config.with_factories(agent=lambda *given: jaxrl.make_agent(*given, q_values=q_values))
    loop, state, rollout = first_rollout(config, probes.probe(100, lambda *_: 1.0))
    timesteps = jax.tree.map(lambda x: x[0].repeat(500, 0), rollout.timesteps)
    policy, memory = loop.agent.policy(state.agent), loop.agent.init_memory(len(timesteps.first))
    action, *_ = loop.agent.act(policy, memory, timesteps, KEY, jnp.int32(10**6), explore)
    assert action.mean() == pytest.approx(0.75 if explore else 1, abs=0.02)


def test_a_sprite_has_the_same_features_elsewhere_but_for_the_bias_of_its_place():
    sprite = np.random.default_rng(0).normal(size=(3, 3, 4))
    images = np.zeros((2, 66, 66, 4), np.float32)
    images[0, 24:27, 24:27], images[1, 32:35, 32:35] = sprite, sprite
    torso = Motion((4, 4, 4), shift=0)
    params = jax.jit(torso.init, static_argnums=2)(KEY, images, False)
    apply = jax.jit(lambda params: torso.apply(params, images, False))
    np.testing.assert_allclose(*apply(params), atol=1e-5)
    params["params"]["place_bias"] = jax.random.normal(KEY, params["params"]["place_bias"].shape)
    assert not np.allclose(*apply(params), atol=1e-2)


def test_pooled_variance_tempers_the_pixels_that_seldom_change():
    seen = Moments(jnp.ones(()), jnp.zeros(2), jnp.array([0.0, 192.0]))
    pixels = jnp.array([[40, 40]], jnp.uint8)
    np.testing.assert_allclose(normalize(pixels, seen, 0.0), [[5, 40 / 193**0.5]], rtol=1e-5)
    np.testing.assert_allclose(normalize(pixels, seen, 0.25), [[8, 40 / 217**0.5]], rtol=1e-5)


@jax.default_matmul_precision("highest")  # A GPU's default has ten bits.
def test_the_first_convolution_sees_the_changes_and_the_newest_frame():
    x = np.random.default_rng(0).normal(size=(2, 4, 4, 3)).astype(np.float32)
    plain, of_changes = Conv(5, 2), Conv(5, 2, differences=True)
    params = jax.jit(plain.init)(KEY, x)
    changes = np.concatenate([np.diff(x), LAST_CHANNEL_GAIN * x[..., -1:]], -1)
    ours, expected = jax.jit(of_changes.apply)(params, x), jax.jit(plain.apply)(params, changes)
    np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_each_image_is_shifted_with_all_its_frames_together():
    dots = jnp.zeros((300, 5, 5, 2)).at[:, 2, 2].set(jnp.array([1.0, 2.0]))
    moved = np.asarray(shifted(dots, 1, KEY))
    assert np.array_equal(2 * moved[..., 0], moved[..., 1])
    places = set(zip(*np.nonzero(moved[..., 0])[1:], strict=True))
    assert places == {(y, x) for y in (1, 2, 3) for x in (1, 2, 3)}


@pytest.mark.parametrize("value", [-3.0, 0.05, 1.0, 40.0])
def test_the_histogram_holds_small_and_large_values_alike(value):
    histogram = parts.Histogram(-10, 100, 51)
    # The gradient of a cross-entropy is the prediction less the target.
    slope = jax.grad(lambda x: histogram.fit(x, jnp.float32(value))["loss"])(jnp.zeros(51))
    assert histogram.values(jnp.log((1 / 51 - slope).clip(1e-12))) == pytest.approx(value, rel=0.01)


def test_a_reset_keeps_a_share_of_the_convolutions_and_starts_the_rest_anew():
    def weights(number):
        conv = {"kernel": jnp.full((1, 1, 1, 1), number), "bias": jnp.full(1, number)}
        dense = {"kernel": jnp.full((1, 1), number), "bias": jnp.full(1, number)}
        return {"params": {"conv": conv, "dense": dense, "place_bias": jnp.full((1, 1, 1), number)}}

    old, new = (
        jaxrl.LearnerState(weights(x), jnp.float32(x), target=weights(9.0)) for x in (8.0, 0.0)
    )
    hook = parts.shrink_and_perturb([3], keep=0.25)
    assert identical(hook(old, lambda: new, jnp.uint32(2)), old)
    after = hook(old, lambda: new, jnp.uint32(3))
    assert [x.item() for x in jax.tree.leaves(after.params)] == [2, 2, 0, 0, 2]
    assert after.optimizer == 0
    assert identical(after.target, after.params)


def test_a_run_resets_at_its_steps_keeps_its_statistics_and_anneals_after_the_last():
    config = config_for(
        "quick",
        total_steps=2048,
        agent__resets="500,1024,2048",
        agent__gradient_steps=2,
        network__normalize_observations=True,
    )
    trainer = jaxrl.make_trainer(config, env=probes.match_the_cue)
    state, counts, rates = trainer.init(KEY), [], []
    for update in range(1, 9):
        state, metrics = trainer.update(state)
        counts.append(optax.tree.get(state.agent.learner.optimizer, "count").item())
        rates.append(metrics["learning_rate"] / config.agent.learning_rate)
        assert state.params["seen"].rows == 128 * update
    assert counts == [2, 0, 2, 0, 2, 4, 6, 8]
    assert rates == pytest.approx([1, 1, 1, 1, 1, 0.75, 0.5, 0.25])


def test_the_sharp_torso_does_not_see_the_backgrounds_brightness():
    images = np.random.default_rng(0).uniform(0, 0.5, (2, 36, 36, 4)).astype(np.float32)
    torso = parts.Sharp((4, 4, 4))
    apply = jax.jit(lambda x: torso.init_with_output(KEY, x)[0])
    np.testing.assert_allclose(apply(images), apply(images + 0.4), atol=1e-3)
    assert not np.allclose(*apply(images), atol=1e-2)
