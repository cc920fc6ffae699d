"""One suite over every agent."""

import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from helpers import fingerprints, identical, keys, slow
from learners import (
    AGENTS,
    CONTINUOUS,
    DISCRETE,
    KEY,
    PRESETS,
    config_for,
    first_rollout,
    learning,
    trained,
    trained_state,
)

import jaxrl
from jaxrl.core.types import Explore

POLICY_GRADIENTS = ["ppo", "a2c", "reinforce", "impala"]


def quickly(agents):
    """One agent of each family is in the quick tier."""
    return [x if x in ("ppo", "dqn", "sac") else slow(x) for x in agents]


def actions_for(agent):
    return probes.TWO_ACTIONS if agent in DISCRETE else probes.ONE_TO_THREE


@pytest.mark.parametrize("agent", POLICY_GRADIENTS)
@pytest.mark.slow
def test_learns_a_value_and_its_discount(agent):
    policy, metrics = trained(config_for(agent), probes.late_reward)
    env = probes.late_reward(policy.config.env)
    state, start = env.reset(KEY)
    _, middle = env.step(state, jnp.zeros(16, int))
    for timestep, expected in [(start, 0.5), (middle, 1.0)]:
        extras = policy.agent.act(policy.params, {}, timestep, KEY, 0, Explore.GREEDY)[2]
        np.testing.assert_allclose(extras.value, expected, atol=0.03)
    assert metrics["explained_variance"][-1] > 0.95
    assert {"entropy", "policy_loss", "value_loss"} <= metrics.keys()


@pytest.mark.parametrize("agent", [name for name in AGENTS if name not in POLICY_GRADIENTS])
@pytest.mark.slow
def test_action_values_are_discounted_and_go_on_past_a_time_limit(agent):
    @jax.jit
    def value(terminates):
        env = probes.treadmill(actions_for(agent), terminates)
        return trained_state(config_for(agent), env)[1]["q"][-3:].mean()

    assert [value(True), value(False)] == pytest.approx([1.25, 2], abs=0.06)


@pytest.mark.parametrize("agent", quickly(DISCRETE))
def test_learns_a_discrete_policy(agent):
    policy, _ = trained(config_for(agent), probes.match_the_cue)
    assert jaxrl.evaluate(policy, 200).mean() > 0.95


@pytest.mark.parametrize("agent", CONTINUOUS)
@pytest.mark.slow
def test_learns_a_continuous_policy_within_asymmetric_bounds(agent):
    policy, _ = trained(config_for(agent), probes.aim)
    assert jaxrl.evaluate(policy, 20, greedy=True).min() > -0.05


@pytest.mark.parametrize(
    ("agent", "memory", "steps"),
    [
        ("ppo", "none", "20k"),
        ("ppo", "lstm", "20k"),
        ("a2c", "lnlstm", "300k"),
        ("reinforce", "lstm", "80k"),
        ("pqn", "lstm", "40k"),
        ("impala", "lstm", "80k"),
    ],
)
@pytest.mark.slow
def test_only_a_memory_recalls_a_cue(agent, memory, steps):
    config = config_for(
        agent, total_steps=steps, network__memory=memory, network__shared=True, agent__gamma=0.9
    )
    score = jaxrl.evaluate(trained(config, probes.recall_the_cue)[0], 400).mean()
    assert score < 0.6 if memory == "none" else score > 0.95


@pytest.mark.parametrize(
    ("agent", "memory"),
    # SPR rightly learns to predict an episode's last observation, which is on that row.
    [("ppo", "none"), ("dqn", "none")]
    + [slow(name, "none") for name in AGENTS if name not in ("ppo", "dqn", "spr", "bbf")]
    + [slow(name, "lstm") for name in [*POLICY_GRADIENTS, "pqn"]],
)
def test_nothing_is_learned_from_the_reset_row(agent, memory):
    config = config_for(
        agent,
        network__memory=memory,
        network__normalize_observations=True,
        agent__normalize_rewards=True,
    )
    env = probes.probe(4, lambda cue, time, action: cue, actions_for(agent))
    loop, state, rollout = first_rollout(config, env)
    learn = learning(loop)

    def outcome(rows):
        def spoil(x):
            if x.ndim == 3 and x.shape[-1] > 1:  # A memory, which is no row's own.
                return x
            return jnp.where(rows.reshape(x.shape), 1 - x if x.dtype == jnp.int32 else x - 500, x)

        steps = rollout.timesteps._replace(
            obs=rollout.timesteps.obs.at[:-1].add(7.0 * rows[..., None]),
            reward=rollout.timesteps.reward.at[1:].add(100.0 * rows),
        )
        actions, extras = jax.tree.map(spoil, (rollout.actions, rollout.extras))
        after, metrics = learn(state, jaxrl.Rollout(steps, actions, extras, rollout.memory))
        return after.params, metrics

    assert not rollout.valid.all()
    unspoiled = outcome(jnp.zeros_like(rollout.valid))
    assert identical(unspoiled, outcome(~rollout.valid))
    assert not identical(unspoiled, outcome(rollout.valid))


@pytest.mark.parametrize(
    ("agent", "env"),
    [(name, "CartPole-v1") for name in DISCRETE]
    + [slow(name, "Pong-v5") for name in DISCRETE]
    + [(name, "Hopper-v4") for name in CONTINUOUS],
)
def test_an_update_keeps_the_states_types(agent, env):
    config = config_for(agent, env__id=env, agent__normalize_rewards=True)
    trainer = jaxrl.make_trainer(config)
    before = trainer.init.eval_shape(KEY)
    after, metrics = jax.eval_shape(trainer.update, before)
    assert before == after
    assert not any(leaf.weak_type for leaf in jax.tree.leaves(after))
    assert all(value.shape == () for value in metrics.values())


@pytest.mark.parametrize("agent", quickly(AGENTS))
def test_every_float_can_be_swept_over_seeds(agent):
    config = config_for(agent)
    fixed = jaxrl.Config.free_keys | config.unused_keys().keys()
    floats = {k: x for k, x in config.flat().items() if type(x) is float and k not in fixed}
    values = jax.tree.map(lambda x: jnp.full(2, x), floats)
    _, metrics = jax.eval_shape(jax.vmap(jaxrl.make_train(config)), keys(0, 1), values)
    assert metrics["step"].shape == (2, config.num_updates)


@pytest.mark.parametrize(
    "preset",
    [*dict.fromkeys(PRESETS.values()), "quick/atari100k", "spr/atari100k", "ppo/doom-manager"],
)
@pytest.mark.slow
def test_training_traces_with_64_bit_numbers(preset):
    with jax.enable_x64():
        _, metrics = jax.eval_shape(jaxrl.make_train(jaxrl.load_config(preset)), jax.random.key(0))
    assert metrics["step"].ndim == 1


@pytest.mark.slow
def test_replay_learns_and_resumes_with_64_bit_numbers(tmp_path, request):
    jax.config.update("jax_enable_x64", True)
    request.addfinalizer(lambda: jax.config.update("jax_enable_x64", False))
    config = config_for("dqn", total_steps=1024, agent__prioritized=True, agent__gradient_steps=2)
    jaxrl.run(config, out=tmp_path / "whole")
    jaxrl.run(config, out=tmp_path / "broken", callback=lambda metrics: metrics["step"] == 512)
    jaxrl.run(config, out=tmp_path / "broken")
    assert fingerprints(tmp_path / "broken") == fingerprints(tmp_path / "whole")
