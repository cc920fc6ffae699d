"""What is particular to IQN, BTR, SPR, BBF, IMPALA and Hadamax."""

import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from helpers import timesteps
from learners import KEY, config_for, trained

import jaxrl
from jaxrl import losses, parts
from jaxrl.core.types import Explore


def test_vtrace_is_the_papers_sum():
    rng = np.random.default_rng(0)
    values, r, ratio = rng.normal(size=6), rng.normal(size=5), rng.uniform(0.3, 1.5, 5)
    discount, rho = np.array([0.9, 0.9, 0, 0.9, 0.9]), np.minimum(ratio, 1)
    errors = rho * (r + discount * values[1:] - values[:-1])
    expected = [
        values[s] + sum(np.prod((discount * rho)[s:t]) * errors[t] for t in range(s, 5))
        for s in range(6)
    ]
    target, advantage = losses.vtrace(*map(jnp.asarray, (values, r, discount, ratio)))
    np.testing.assert_allclose(target, expected[:-1], atol=1e-5)
    np.testing.assert_allclose(
        advantage, rho * (r + discount * expected[1:] - values[:-1]), atol=1e-5
    )


def test_the_quantile_loss_weighs_each_error_by_its_own_fraction():
    loss = losses.quantile_loss(jnp.array([0.0, 4]), jnp.array([2.0]), taus=jnp.array([0.1, 0.7]))
    assert loss == pytest.approx(0.1 * 1.5 + 0.3 * 1.5)


@pytest.mark.parametrize(
    ("munchausen", "target"), [(0, 1 + 0.5 * np.log(3)), (0.5, 1 - 0.5 + 0.5 * np.log(4))]
)
def test_munchausen_adds_a_clipped_log_policy_and_takes_a_soft_value(munchausen, target):
    config = config_for("iqn").replace({"agent.munchausen_temperature": 1.0})

    def network(obs, taus):
        return jnp.log(jnp.array([1.0, 3]))[:, None] + 0 * taus[:, None]

    def error(munchausen):
        settings = config.replace({"agent.munchausen": munchausen}).agent
        learner = jaxrl.Learner(network, network, network, None, None, KEY, None)
        batch = jaxrl.Transitions(None, jnp.array([0]), jnp.ones(1), jnp.full(1, 0.5), *[None] * 3)
        return parts.iqn_loss(settings, learner, batch)["error"][0] / settings.taus

    assert [error(munchausen), jax.jit(error)(munchausen)] == pytest.approx([target] * 2, rel=1e-5)


@pytest.mark.slow
def test_iqn_learns_the_quantiles_of_a_return_that_is_left_to_chance():
    env = probes.probe(2, lambda cue, time, action: 20 * cue * (time == 1))

    def make(config, env):
        def loss(learner, batch):
            taus = jnp.tile(jnp.array([0.15, 0.85]), (len(batch.action), 1))
            low, high = losses.of_action(learner.detached(batch.obs, taus), batch.action).T
            return parts.iqn_loss(config.agent, learner, batch) | {"spread": high - low}

        return jaxrl.make_agent(config, env, loss=loss)

    metrics = trained(config_for("iqn").with_factories(agent=make), env)[1]
    # The second step hides the cue, so its return is -20 or 20. The first bootstraps half of that.
    assert metrics["spread"][-1] == pytest.approx((40 + 20) / 2, abs=3)


def test_sprs_predictions_count_only_within_the_episode():
    settings = config_for("spr", agent__jumps=4, agent__prediction_coef=3).agent
    steps = timesteps([0] * 5, [1] * 5, [0, 0, 1, 0, 0])._replace(
        obs=jnp.arange(5.0)[:, None, None]
    )
    sequence = jaxrl.Rollout(steps, jnp.zeros((4, 1), int), None, {})

    def network(obs, actions=None):
        q = jnp.zeros((len(obs), 2, settings.atoms))
        if actions is None:
            return q
        angle = obs[:, 0] * np.pi / 2
        projection = 7 * jnp.stack([jnp.cos(angle), jnp.sin(angle)], -1)
        return parts.Predictions(q, projection, projection[:, None].repeat(actions.shape[1], 1))

    learner = jaxrl.Learner(network, network, network, *[None] * 4)
    obs, zero = steps.obs[0], jnp.zeros(1)
    batch = jaxrl.Transitions(obs, zero.astype(int), zero, zero, obs, None, None, sequence=sequence)
    terms = parts.spr_loss(settings, learner, batch)
    # A quarter turn away, then half a turn, and then the episode is over.
    assert terms["prediction"] == pytest.approx((2 + 4) / 4)
    assert terms["loss"] - parts.dqn_loss(settings, learner, batch)["loss"] == pytest.approx(4.5)


def test_epsilon_waits_falls_and_stops_beside_the_noise():
    delayed = {"agent.epsilon_delay": 1_000_000}
    settings = jaxrl.load_config("btr/atari", delayed).agent
    epsilons = [settings.epsilon(jnp.int32(x * 1e6), Explore.TRAINING) for x in (1, 2, 3, 24, 25)]
    assert epsilons == pytest.approx([1, 0.505, 0.01, 0.01, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("preset", "layer", "shape"),
    [
        ("drq/atari100k", "torso/Mlp_0/Dense_0", (11 * 11 * 64, 512)),
        ("bbf/atari100k", "head/projection", (11 * 11 * 128, 2048)),
        ("btr/atari", "head/hidden", (2304, 1024)),
        ("pqn/atari-hadamax", "torso/Mlp_0/Dense_0", (7744, 512)),
    ],
)
def test_a_presets_network_has_its_papers_shape(preset, layer, shape):
    config = jaxrl.load_config(preset)
    params = jax.eval_shape(jaxrl.make_agent(config, jaxrl.make_env("Pong-v5")).init, KEY).params
    weights = params["params"]
    for name in layer.split("/"):
        weights = weights[name]
    assert weights["kernel"].shape == shape
    noisy = {"head/hidden", "head/q", "head/value"} if preset == "btr/atari" else set()
    assert set(params.get("noise_scales", ())) == noisy


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "own"),
    [
        ("spr/atari100k", {"agent.hidden_size": 32, "agent.jumps": 2, "agent.epsilon_delay": 0}),
        (
            "bbf/atari100k",
            {
                "agent.hidden_size": 32,
                "agent.jumps": 2,
                "agent.tau": 0.1,
                "agent.resets": 200,
                "network.width": 1,
            },
        ),
        ("btr/atari", {"agent.hidden_size": 32, "network.width": 1}),
        ("pqn/atari-hadamax", {"network.filters": "4,4,4", "network.features": 16}),
    ],
)
def test_a_small_form_learns_from_pictures(preset, own):
    short = {"total_steps": 1200, "env.num_envs": 8, "agent.learning_rate": 1e-3}
    if "pqn" in preset:
        short |= {"agent.rollout_length": 4, "agent.num_minibatches": 2}
    else:
        short |= {"agent.learning_starts": 96, "agent.buffer_size": 600, "agent.batch_size": 16}
        short |= {"agent.gradient_steps": 1 if "btr" in preset else 3}
    policy, _ = trained(jaxrl.load_config(preset, short | own), probes.match_the_picture)
    assert jaxrl.evaluate(policy, 100).mean() > 0.95
