"""What is particular to DQN, PQN, DDPG, TD3 and SAC."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from helpers import identical, keys
from learners import KEY, config_for, first_rollout, learning, trained, trained_state

import jaxrl
from jaxrl.agents.dqn import dqn_loss
from jaxrl.core.types import Explore
from jaxrl.networks.distributions import Categorical, Gaussian
from jaxrl.networks.noisy import add_noise_scales, perturb
from jaxrl.runs.devices.replicas import Replicas

RAINBOW = {
    "agent__dueling": True,
    "agent__noisy": True,
    "agent__prioritized": True,
    "agent__atoms": 21,
    "agent__min_value": -1,
    "agent__max_value": 3,
    "agent__n_step": 3,
}


def learners(config, env, updates):
    """The learner's state at the start and after each update."""
    trainer = jaxrl.make_trainer(config, env=env)
    states = [trainer.init(KEY)]
    for _ in range(updates):
        states.append(trainer.update(states[-1])[0])
    return [state.agent.learner for state in states]


@pytest.mark.slow
def test_rainbow_learns_a_policy_and_its_value():
    policy, metrics = trained(config_for("dqn", **RAINBOW), probes.match_the_cue)
    assert jaxrl.evaluate(policy, 200).mean() > 0.95
    assert metrics["loss"][-1] < 0.02
    env = probes.treadmill(probes.TWO_ACTIONS, terminates=False)
    _, metrics = trained_state(config_for("dqn", **RAINBOW), env)
    assert metrics["q"][-1] == pytest.approx(2, abs=0.06)


@pytest.mark.parametrize(("double", "expected"), [(False, 4), (True, 2)])
def test_double_dqn_chooses_by_the_online_network_and_values_by_the_target(double, expected):
    config = config_for(
        "dqn", agent__double=double, agent__learning_rate=0, agent__gradient_steps=1
    )
    env = probes.probe(100, lambda cue, time, action: 0.0)
    loop, state, rollout = first_rollout(config, env)

    def always(*values):
        params = jax.tree.map(jnp.zeros_like, state.params)
        params["params"]["q"]["bias"] = jnp.array(values)
        return params

    learner = state.agent.learner._replace(params=always(1e-9, 0.0), target=always(4.0, 8.0))
    state = state._replace(agent=state.agent._replace(learner=learner))
    assert learning(loop)(state, rollout)[1]["loss"] == pytest.approx(expected - 0.5)


def test_advantage_learning_lowers_a_target_by_a_share_of_the_actions_shortfall():
    settings = config_for("dqn", agent__advantage_learning=0.25).agent
    q, later = jnp.array([[1.0, 5.0], [1.0, 5.0]]), jnp.full((2, 2), 6.0)
    learner = jaxrl.Learner(lambda _: q, lambda _: q, lambda _: later, *[None] * 4)
    batch = jaxrl.Transitions(None, jnp.arange(2), jnp.ones(2), jnp.full(2, 0.5), *[None] * 3)
    assert dqn_loss(settings, learner, batch)["error"].tolist() == [4 - 1 - 1, 4 - 5]


def test_a_hard_target_is_a_copy_every_period_and_the_average_follows_each_step():
    config = config_for(
        "dqn", agent__gradient_steps=1, agent__target_period=3, agent__average_decay=0.75
    )
    states = learners(config, probes.match_the_cue, 4)
    assert [identical(s.target, s.params) for s in states[1:]] == [True, False, False, True]
    assert identical(states[3].target, states[1].params)
    expected = jax.tree.map(lambda a, p: 0.75 * a + 0.25 * p, states[3].average, states[4].params)
    chex.assert_trees_all_close(states[4].average, expected, atol=1e-7)


def test_td3_moves_its_actor_and_soft_targets_every_other_step():
    states = learners(config_for("td3", agent__gradient_steps=1), probes.aim, 3)
    for part, moves in [("actor", [True, False, True]), ("critics", [True, True, True])]:
        weights = [state.params[part] for state in states]
        assert [not identical(weights[i], weights[i + 1]) for i in range(3)] == moves
    assert identical(states[2].targets, states[1].targets)
    expected = jax.tree.map(lambda t, p: 0.95 * t + 0.05 * p, states[2].targets, states[3].params)
    chex.assert_trees_all_close(states[3].targets, expected, atol=1e-6)


def test_the_critics_have_their_own_rate_and_weight_decay():
    config = config_for(
        "ddpg",
        agent__learning_rate=0,
        agent__critic_learning_rate=0.01,
        agent__critic_weight_decay=1e3,
    )
    before, after = (state.params for state in learners(config, probes.aim, 1))
    assert identical(before["actor"], after["actor"])
    kernels = [params["critics"]["params"]["value_0"]["kernel"] for params in (before, after)]
    assert np.linalg.norm(kernels[1]) < 0.3 * np.linalg.norm(kernels[0])


def test_play_is_random_and_nothing_is_learned_until_learning_starts():
    config = config_for("sac", agent__learning_starts=700)
    states = learners(config, probes.aim, 3)
    assert [identical(state, states[0]) for state in states[1:]] == [True, True, False]
    actions = first_rollout(config, probes.aim)[2].actions
    assert np.histogram(actions, 4, (1, 3))[0].tolist() == pytest.approx([64] * 4, abs=20)


def test_epsilon_falls_in_training_and_evaluation_has_its_own_and_the_average():
    config = config_for(
        "dqn",
        env__num_envs=4000,
        agent__buffer_size="1M",
        agent__epsilon_steps=100_000,
        agent__epsilon_end=0.2,
        agent__evaluation_epsilon=0.1,
        agent__average_decay=0.9,
    )
    env = probes.late_reward(config.env)
    agent, timestep = jaxrl.make_agent(config, env), env.reset(KEY)[1]
    policy = jax.tree.map(jnp.zeros_like, agent.policy(jax.jit(agent.init)(KEY)))
    policy["average"]["params"]["q"]["bias"] = jnp.array([0.0, 1])
    act = jax.jit(agent.act, static_argnums=5)
    for step, explore, share_of_ones in [
        (50_000, Explore.TRAINING, 0.3),
        (900_000, Explore.TRAINING, 0.1),
        (0, Explore.EVALUATION, 0.95),
        (0, Explore.GREEDY, 1),
    ]:
        actions = act(policy, {}, timestep, KEY, step, explore)[0]
        assert actions.mean() == pytest.approx(share_of_ones, abs=0.02)


@pytest.mark.parametrize("by_target", [False, True])
def test_the_target_network_acts_only_if_asked(by_target):
    config = config_for("dqn", agent__act_by_target=by_target, agent__epsilon_end=0)
    env = probes.late_reward(config.env)
    agent, timestep = jaxrl.make_agent(config, env), env.reset(KEY)[1]
    state = jax.tree.map(jnp.zeros_like, jax.eval_shape(agent.init, KEY))
    state.learner.target["params"]["q"]["bias"] = jnp.array([0.0, 1])
    action = agent.act(agent.policy(state), {}, timestep, KEY, 10**6, Explore.TRAINING)[0]
    assert action.mean() == by_target


def test_a_priority_is_a_power_of_the_error_and_the_weights_make_up_for_it():
    config = config_for(
        "dqn",
        agent__prioritized=True,
        agent__beta_start=1.0,
        agent__learning_rate=0,
        agent__batch_size=512,
        agent__target_period=1,
    )
    env = probes.probe(1, lambda cue, time, action: jnp.where(cue > 0, 16, 1))
    loop, state, rollout = first_rollout(config, env)
    after, metrics = learning(loop)(state, rollout)
    priorities = np.split(np.asarray(after.agent.replay.priorities), 2)[1]
    assert np.unique(priorities.round(1)).tolist() == [0, 1, 4]
    # Large errors are drawn four times as often, and so weigh a quarter.
    large, small = (np.isclose(priorities, x, atol=0.05).sum() for x in (4, 1))
    expected = (4 * large * 15.5 / 4 + small * 0.5) / (4 * large + small)
    assert metrics["loss"] == pytest.approx(expected, rel=0.1)


def test_noise_is_factorised_and_only_on_dense_layers():
    layers = {"conv": {"kernel": jnp.zeros((3, 3, 2, 2))}}
    layers["dense"] = {"kernel": jnp.zeros((100, 50)), "bias": jnp.zeros(50)}
    noisy = perturb(add_noise_scales({"params": layers}, 0.5), KEY)["params"]
    assert not noisy["conv"]["kernel"].any()
    assert np.linalg.matrix_rank(np.vstack(jax.tree.leaves(noisy["dense"])), tol=1e-4) == 1
    assert noisy["dense"]["kernel"].std() == pytest.approx(0.05 * np.sqrt(2 / np.pi), rel=0.2)


@pytest.mark.parametrize("kept", [False, True])
def test_evaluation_keeps_the_noise_only_if_asked(kept):
    noise = {"agent__noisy": True, "agent__noisy_evaluation": kept, "agent__evaluation_epsilon": 0}
    config = config_for("dqn", **noise)
    env = probes.match_the_cue(config.env)
    agent, timestep = jaxrl.make_agent(config, env), env.reset(KEY)[1]
    policy = agent.policy(jax.jit(agent.init)(KEY))
    actions = jax.vmap(lambda key: agent.act(policy, {}, timestep, key, 0, Explore.EVALUATION)[0])(
        jax.random.split(KEY, 16)
    )
    assert (actions != actions[0]).any() == kept


def test_ou_noise_is_correlated_and_restarts_with_each_episode():
    config = config_for("ddpg", agent__noise="ou", agent__noise_scale=0.01, agent__ou_theta=0.25)
    env = probes.aim(config.env)
    agent, timestep = jaxrl.make_agent(config, env), env.reset(KEY)[1]
    timestep = timestep._replace(first=jnp.arange(16) < 8)
    policy = agent.policy(jax.jit(agent.init)(KEY))
    action, noise, _ = agent.act(policy, jnp.ones((16, 1)), timestep, KEY, 1000, Explore.TRAINING)
    np.testing.assert_allclose(noise[:, 0], np.repeat([0, 0.75], 8), atol=0.04)
    np.testing.assert_allclose(action, 2 + noise, atol=0.04)


@pytest.mark.parametrize("entropy", [-0.5, 0.3])
@pytest.mark.slow
def test_sacs_temperature_holds_the_entropy_at_its_target(entropy):
    config = config_for(
        "sac", agent__entropy_per_action=entropy, agent__initial_temperature=0.1, total_steps="20k"
    )
    assert trained_state(config, probes.aim)[1]["entropy"][-1] == pytest.approx(entropy, abs=0.1)


def test_a_squashed_gaussians_density_has_the_slope_of_tanh():
    policy = Gaussian(jnp.array([[0.3, -1.0], [50, -50]]), jnp.array([[-1.0, 0], [0, 0]]))
    action, log_prob = policy.squashed(KEY)
    expected = policy.log_prob(jnp.arctanh(action)) - jnp.log(1 - action**2).sum(-1)
    assert log_prob[0] == pytest.approx(float(expected[0]), abs=1e-4)
    assert np.isfinite(log_prob[1])


def test_a_relaxed_sample_is_one_hot_and_has_a_gradient():
    logits = jnp.log(jnp.tile(jnp.array([0.2, 0.8]), (4000, 1)))
    samples = Categorical(logits).relaxed(KEY)
    np.testing.assert_allclose(samples, samples.round(), atol=1e-6)
    np.testing.assert_allclose(samples.mean(0), [0.2, 0.8], atol=0.02)
    assert (jax.grad(lambda x: Categorical(x).relaxed(KEY)[:, 1].sum())(logits)[:, 1] > 0).all()


def test_critics_join_an_action_to_any_torso():
    overrides = {"agent.name": "ddpg", "agent.learning_starts": 0, "agent.buffer_size": 100}
    trainer = jaxrl.make_trainer(jaxrl.load_config("dqn/pong", overrides))
    state, _ = jax.eval_shape(trainer.update, trainer.init.eval_shape(KEY))
    assert state.params["critics"]["params"]["Mlp_0"]["Dense_0"]["kernel"].shape == (256 + 6, 256)


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("dqn/pong", {"env.num_envs": 1, "agent.rollout_length": 1, "agent.gradient_steps": 1}),
        ("dqn/pong", {"seeds": "0,1", "agent.prioritized": True}),
        ("td3/pendulum", {}),
        ("ddpg/mujoco", {"seeds": "0,1"}),
    ],
)
@pytest.mark.slow
def test_the_buffer_is_updated_in_place(preset, overrides):
    config = jaxrl.load_config(preset, overrides | {"agent.buffer_size": "1M"})
    replicas = Replicas(config, [])
    replicas.compile()
    [memory] = (x.memory_analysis() for x in replicas.compiled.values())
    assert memory.alias_size_in_bytes > 0.99 * memory.output_size_in_bytes
    assert memory.temp_size_in_bytes < 0.1 * memory.output_size_in_bytes


@pytest.mark.slow
def test_a_whole_run_under_vmap_holds_its_buffer_once():
    train = jax.vmap(
        jaxrl.make_train(jaxrl.load_config("dqn/cartpole", {"agent.buffer_size": "1M"}))
    )
    memory = jax.jit(train).lower(keys(0, 1)).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 0.1 * memory.output_size_in_bytes
