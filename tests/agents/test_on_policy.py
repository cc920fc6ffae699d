"""What is particular to PPO, A2C and REINFORCE."""

import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from helpers import identical
from jax.flatten_util import ravel_pytree
from learners import KEY, config_for, first_rollout, learning, trained

import jaxrl
from jaxrl.agents import a2c
from jaxrl.agents.common import micro_batches, minibatches
from jaxrl.agents.common.minibatches import Minibatch


def test_ppo_starts_each_update_on_policy_even_with_a_memory():
    config = config_for("ppo", agent__learning_rate=0, network__memory="lstm")
    loop, state, _ = first_rollout(config, probes.recall_the_cue)
    # Larger weights make the policy depend on its memory.
    params = jax.tree.map(lambda x: 4 * x, state.params)
    _, metrics = jax.jit(loop.update)(state._replace(agent=state.agent._replace(params=params)))
    assert metrics["kl"] < 1e-7
    assert metrics["clip_fraction"] == 0


def test_ppo_stops_pushing_once_the_ratio_is_clipped():
    def kl_after_many_epochs(clip):
        config = config_for("ppo", agent__clip=clip, agent__epochs=40, agent__learning_rate=1e-3)
        loop, state, rollout = first_rollout(config, probes.match_the_cue)
        return learning(loop)(state, rollout)[1]["kl"]

    assert kl_after_many_epochs(0.05) < 0.2 * kl_after_many_epochs(10.0)


@pytest.mark.parametrize("coef", [0, 2])
@pytest.mark.slow
def test_balance_resists_a_drift_to_one_action_but_not_a_choice_by_state(coef):
    config = config_for("ppo", total_steps="10k", agent__balance_coef=coef)
    always_one = probes.probe(1, lambda cue, time, action: action)
    share = jaxrl.evaluate(trained(config, always_one)[0], 200).mean()
    assert share < 0.85 if coef else share > 0.95
    assert jaxrl.evaluate(trained(config, probes.match_the_cue)[0], 200).mean() > 0.95


def test_rmsprop_has_tensorflows_form():
    gradient = jnp.array([1e-3, 2.0])
    direction, _ = a2c.RMSPROP.update(gradient, a2c.RMSPROP.init(gradient))
    expected = gradient / np.sqrt(0.99 + 0.01 * gradient**2 + 1e-5)
    np.testing.assert_allclose(direction, expected, rtol=1e-6)


def test_the_learning_rate_falls_linearly():
    _, metrics = trained(config_for("a2c", total_steps=1024), probes.late_reward)
    np.testing.assert_allclose(metrics["learning_rate"], [0.03, 0.0225, 0.015, 0.0075], rtol=1e-6)


@pytest.mark.parametrize(("points", "used"), [(False, 0), (True, 10 / 16)])
def test_reinforce_uses_only_returns_that_end_in_the_rollout(points, used):
    env = probes.probe(100, lambda cue, time, action: (time == 9) * (action + 1.0))
    loop, state, rollout = first_rollout(
        config_for("reinforce", agent__reward_ends_return=points), env
    )
    after, metrics = learning(loop)(state, rollout)
    assert metrics["used_fraction"] == used
    assert identical(after.agent, state.agent) == (used == 0)


def test_normalised_rewards_make_an_agent_blind_to_their_scale():
    def weights(scale):
        env = probes.probe(3, lambda cue, time, action: scale * probes.guessed(cue, action))
        config = config_for("a2c", total_steps=1024, agent__normalize_rewards=True)
        return trained(config, env)[0].params

    small, large = weights(1.0), weights(256.0)
    variance = small["rewards_seen"].variance
    assert large["rewards_seen"].variance == pytest.approx(256**2 * float(variance))
    for ours, theirs in zip(*(jax.tree.leaves(x["inner"]) for x in (small, large)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_micro_batches_add_up_to_the_whole_gradient(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    rng = np.random.default_rng(0)
    obs, valid = rng.random((2, 96, 3, 3, 1), np.float32), rng.random((2, 96)) < 0.7
    rows = jaxrl.Batch(*[None] * len(jaxrl.Batch._fields))._replace(obs=obs, valid=valid)
    sizes = []

    def terms(params, part):
        sizes.append(part.valid.size)
        return {"loss": params["weight"] ** 2 * part.batch.obs.sum((2, 3, 4))}

    whole = Minibatch(rows, valid, np.ones(valid.shape), KEY, 0, 0)
    gradient, means, _ = micro_batches.mean_gradient(terms, {"weight": jnp.array(3.0)}, whole, True)
    mean = obs.sum((2, 3, 4))[valid].mean()
    assert sizes == [micro_batches.MICRO_BATCH_IMAGES]
    np.testing.assert_allclose([gradient["weight"], means["loss"]], [6 * mean, 9 * mean], rtol=1e-5)


def test_micro_batches_of_replay_keep_each_sequence_and_error_with_its_transition():
    rows = np.arange(96.0, dtype=np.float32)
    sequence = jaxrl.Rollout(None, np.stack([rows, 2 * rows]), None, {"cell": 3 * rows})
    batch = jaxrl.Transitions(np.zeros((96, 1, 1, 1)), *[None] * 6, sequence=sequence)

    def terms(weight, part):
        total = part.batch.sequence.actions.sum(0) + part.batch.sequence.memory["cell"]
        return {"loss": weight * total, "error": total}

    whole = Minibatch(batch, np.ones(96, bool), rows, KEY, 0, 0)
    gradient, _, error = micro_batches.mean_gradient(terms, jnp.array(1.0), whole, True)
    assert gradient == pytest.approx((6 * rows**2).mean())
    assert np.array_equal(error, 6 * rows)


@pytest.mark.slow
def test_a2c_takes_the_same_step_without_a_second_forward_pass():
    settings = {"env.frame_size": 36, "env.num_envs": 8, "network.memory": "lstm"}
    config = jaxrl.load_config("a2c/atari", settings)

    def step_and_arithmetic(agent):
        loop, state, rollout = first_rollout(config.with_factories(agent=agent), None)
        loop.env.close(state.env)
        update = jax.jit(loop.agent.update).lower(state.agent, rollout, KEY, 0).compile()
        after = update(state.agent, rollout, KEY, 0)[0]
        step = ravel_pytree(after.params)[0] - ravel_pytree(state.params)[0]
        return step, update.as_text().count(" dot(")

    (step, products), (plain_step, plain_products) = map(
        step_and_arithmetic, [None, jaxrl.make_agent]
    )
    assert np.linalg.norm(step - plain_step) < 0.01 * np.linalg.norm(plain_step)
    assert products == plain_products - 4  # Three convolutions and a dense layer.


@pytest.mark.parametrize("count", [1, 6, 4096, 5000])
def test_each_epoch_takes_every_sequence_once_in_a_fair_order(count):
    rows = jaxrl.Batch(*[None] * len(jaxrl.Batch._fields))._replace(valid=np.ones((1, count)))
    orders = np.asarray(minibatches.shuffled(rows, KEY, 300, 1))
    assert (np.sort(orders) == np.arange(count)).all()
    np.testing.assert_allclose(orders.mean(0), (count - 1) / 2, atol=0.1 * count)


@pytest.mark.parametrize(("greedy", "distinct_actions"), [(True, 1), (False, 2)])
def test_evaluation_may_be_greedy_while_training_samples(greedy, distinct_actions):
    config = jaxrl.load_config("ppo/cartpole", {"agent.greedy_evaluation": greedy})
    env = jaxrl.make_env("CartPole-v1", 64, backend="jax")
    agent, key = jaxrl.make_agent(config, env), jax.random.key(0)
    policy, (_, timestep) = agent.policy(jax.jit(agent.init)(key)), env.reset(key)
    same = timestep._replace(obs=np.ones_like(timestep.obs))
    evaluated, trained = (agent.act(policy, {}, same, key, 0, explore)[0] for explore in (1, 2))
    assert (len(np.unique(evaluated)), len(np.unique(trained))) == (distinct_actions, 2)
