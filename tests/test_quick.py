"""What is particular to the quick agent and its torso."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from learners import KEY, config_for, first_rollout

import jaxrl
from jaxrl.agents import quick
from jaxrl.agents.common.exploration import epsilon_z_greedy, nothing_held
from jaxrl.core.moments import Moments
from jaxrl.core.types import Explore
from jaxrl.networks.conv import LAST_CHANNEL_GAIN, Conv
from jaxrl.networks.inputs import normalize
from jaxrl.networks.torsos import Motion, shifted
from jaxrl.replay.buffer import Transitions


def test_returns_shorten_and_the_discount_rises():
    settings = {"n_step": 4, "final_n_step": 1, "first_gamma": 0.2, "gamma": 0.8}
    config = config_for("quick", agent__horizon_steps=1024)
    config = config.replace({f"agent.{key}": value for key, value in settings.items()})

    def loss(learner, batch):
        return {"loss": batch.reward, "discount": batch.discount}

    config = config.with_factories(agent=lambda *given: jaxrl.make_agent(*given, loss=loss))
    loop, state, rollout = first_rollout(config, probes.probe(100, lambda *_: 1.0))
    update = jax.jit(loop.agent.update)
    for step, n, gamma in [(0, 4, 0.2), (512, 2, 0.6), (9999, 1, 0.8)]:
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
def test_actions_are_drawn_by_a_softmax_of_symlog_values_unless_greedy(explore):
    def q_values(outputs):  # At a temperature of 0.5, the odds are 1 to 3.
        return jnp.tile(quick.symexp(2 + 0.5 * jnp.log(jnp.array([1.0, 3.0]))), (len(outputs), 1))

    config = config_for("quick", agent__temperature=0.5, agent__epsilon_end=0)
    config = config.with_factories(agent=lambda *given: jaxrl.make_agent(*given, q_values=q_values))
    loop, state, rollout = first_rollout(config, probes.probe(100, lambda *_: 1.0))
    timesteps = jax.tree.map(lambda x: x[0].repeat(500, 0), rollout.timesteps)
    policy, memory = loop.agent.policy(state.agent), nothing_held(len(timesteps.first))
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
    settings = jaxrl.load_config("quick/atari100k").agent
    batch = Transitions(None, jnp.array([0]), jnp.array([value]), jnp.zeros(1), None, None, None)

    def loss(logits):
        learner = SimpleNamespace(online=lambda _: logits[None, None])
        learner.target = learner.online
        return quick.histogram_loss(settings, learner, batch)["loss"].sum()

    # The gradient of a cross-entropy is the prediction less the target.
    target = 1 / settings.atoms - jax.grad(loss)(jnp.zeros(settings.atoms))
    held = quick.expected_values(settings, jnp.log(target.clip(1e-12)))
    assert held == pytest.approx(value, rel=0.01)
