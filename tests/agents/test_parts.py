"""What a plug-in can build on: its own head, sequences, hooks and targets."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
import r2d2
import rnd  # noqa: F401 (registers it)
from helpers import outcome, signal_in_update, slow, timesteps
from learners import KEY, config_for, first_rollout, learning, trained

import jaxrl
from jaxrl import parts


class Head(nn.Module):
    """For any agent. It draws a little noise, and a critic's reads the action."""

    agent: str

    @nn.compact
    def __call__(self, x, action=None):
        x += 0.01 * jax.random.normal(self.make_rng("noise"), x.shape)
        if self.agent == "td3":
            return nn.Dense(2)(nn.relu(nn.Dense(32)(jnp.concatenate([x, action], -1))))
        y = nn.Dense(3)(x)
        outputs = {"policy": parts.Categorical(y[:, :2]), "value": y[:, 2]}
        return {"ppo": outputs, "pqn": {"q": y[:, :2]}, "dqn": y[:, :2]}[self.agent]


@pytest.mark.parametrize("agent", ["dqn", slow("ppo"), slow("pqn"), slow("td3")])
def test_any_agent_learns_with_a_users_head(agent):
    def make(config, env):
        inputs = [np.zeros(1, np.float32)] * (agent == "td3")
        network = jaxrl.make_network(config, env, head=Head(agent), inputs=inputs)
        return jaxrl.make_agent(config, env, network)

    config = config_for(agent, **{"network__shared": True} if agent == "ppo" else {})
    env = probes.aim if agent == "td3" else probes.match_the_cue
    policy, _ = trained(config.with_factories(agent=make), env)
    assert jaxrl.evaluate(policy, 200).mean() > (-0.05 if agent == "td3" else 0.95)


@pytest.mark.parametrize(
    ("agent", "steps"), [("ppo", 40), ("a2c", 1), ("dqn", 64), slow("sac", 64)]
)
def test_a_hook_follows_each_gradient_step_and_can_draw_new_weights(agent, steps):
    def after_step(state, fresh, number):
        same = jax.tree.leaves(jax.tree.map(jnp.array_equal, fresh().params, state.params))
        return state._replace(loss_state=(state.loss_state[0] + number, jnp.stack(same).all()))

    def make(config, env):
        return jaxrl.make_agent(
            config, env, loss_state=(jnp.uint32(0), True), after_step=after_step
        )

    env = probes.aim if agent == "sac" else probes.match_the_cue
    config = config_for(agent, total_steps=512).with_factories(agent=make)
    state = jaxrl.make_train(config, env=env)(KEY)[0].agent
    total, same = getattr(state, "learner", state).loss_state
    assert (total, same) == (sum(range(2 * steps)), False)


@pytest.mark.parametrize(("agent", "output"), [("a2c", "value"), ("pqn", "q")])
def test_targets_take_the_place_of_the_agents_own(agent, output):
    def targets(params, rollout, outputs):
        assert outputs[output].shape[:2] == rollout.timesteps.first.shape
        return {"target": 3 + 0 * rollout.actions, "more": 2 * rollout.timesteps.discount[1:]}

    def loss(learner, batch):
        return {"loss": 1.0 * batch.target, "left": batch.info["more"] - 2 * batch.discount + 1}

    def make(config, env):
        return jaxrl.make_agent(config, env, loss=loss, targets=targets)

    config = config_for(agent).with_factories(agent=make)
    loop, state, rollout = first_rollout(config, probes.late_reward)
    metrics = learning(loop)(state, rollout)[1]
    assert (metrics["loss"], metrics["left"]) == pytest.approx((3, 1))


def test_replay_keeps_the_memory_and_the_outputs_that_the_agent_had():
    def loss(learner, batch):
        steps, memory = batch.sequence.timesteps, batch.sequence.memory
        q, _ = learner.online(steps.obs, first=steps.first, memory=memory)
        forgetful, _ = learner.online(steps.obs, first=steps.first, memory={})
        errors = [jnp.abs(x[:-1] - batch.sequence.extras).max((0, 2)) for x in (q, forgetful)]
        return {"loss": errors[0], "without": errors[1]}

    def make(config, env):
        return jaxrl.make_agent(config, env, loss=loss, sequence_length=7, extras=lambda q: q)

    config = config_for("dqn", agent__learning_rate=0, agent__gradient_steps=1)
    config = config.replace({"network.memory": "lstm"}).with_factories(agent=make)
    loop, state, rollout = first_rollout(config, probes.recall_the_cue)
    metrics = learning(loop)(state, rollout)[1]
    assert metrics["loss"] < 1e-3 * metrics["without"]


def test_replay_stores_the_reward_that_a_wrapper_gave_for_every_step():
    def change(state, rollout, key, step):
        reward = jnp.zeros_like(rollout.timesteps.reward).at[1:].set(5)
        rollout = rollout._replace(timesteps=rollout.timesteps._replace(reward=reward))
        return {"calls": state["calls"] + 1}, rollout, {"calls": state["calls"]}

    def make(config, env):
        agent = jaxrl.make_agent(config, env, loss=lambda learner, batch: {"loss": batch.reward})
        return parts.map_rollout(agent, change, lambda key: {"calls": 0.0})

    config = config_for("dqn", total_steps=320, agent__rollout_length=1, agent__gradient_steps=1)
    _, metrics = jaxrl.make_train(config, env=probes.late_reward, agent=make)(KEY)
    assert (metrics["loss"][-1], metrics["calls"][-1]) == (5, 19)


def test_augmentation_moves_each_image_alone_and_draws_out_its_edges():
    images = jnp.full((300, 5, 5, 2), 100, jnp.uint8).at[:, 2, 2].set(200)
    sequence = jaxrl.Rollout(jaxrl.TimeStep(images[None], *[None] * 5), None, None, None)
    batch = jaxrl.Transitions(images, *[None] * 3, images, None, None, sequence=sequence)
    changed = jax.jit(parts.augment, static_argnums=2)(batch, KEY, 1, 0.05)
    seen = np.stack([changed.obs, changed.next_obs, changed.sequence.timesteps.obs[0]])
    assert seen.dtype == np.uint8
    assert (seen.min(), seen.max()) == (90, 220)
    places = seen[..., 0].reshape(3, 300, -1).argmax(-1)
    assert set(places.ravel()) == {6, 7, 8, 11, 12, 13, 16, 17, 18}
    assert (places[0] == places[1:]).mean(1) == pytest.approx([1 / 9] * 2, abs=0.06)


RND = {"total_steps": "150k", "agent__gamma": 0.99}
R2D2 = {"agent__name": "r2d2", "network__memory": "lstm", "agent__burn_in": 2, "agent__trace": 6}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own", "score"),
    [
        ({}, 0),
        ({"agent__name": "rnd", "agent__bonus_features": 16, "agent__predictor_rate": 1e-2}, 1),
    ],
)
def test_rnd_finds_a_reward_that_ppo_does_not(own, score):
    policy, _ = trained(config_for("ppo", **RND, **own), probes.lock(24))
    assert jaxrl.evaluate(policy, 16, greedy=True).mean() == score


@pytest.mark.slow
@pytest.mark.parametrize(("own", "score"), [({}, 0.5), (R2D2, 1)])
def test_r2d2_recalls_a_cue_that_dqn_cannot(own, score):
    config = config_for("dqn", agent__gamma=0.9, agent__n_step=2, **own)
    policy, _ = trained(config, probes.recall_the_cue)
    assert jaxrl.evaluate(policy, 400).mean() == pytest.approx(score, abs=0.07)


def test_r2d2s_targets_stop_at_an_episodes_end_and_its_squashing_can_be_undone():
    steps = timesteps([0, 1, 2, 0, 4, 8], [1] * 6, [0, 0, 1, 0, 0, 0])
    targets = r2d2.n_step_targets(steps, jnp.array([[0.0, 10, 20, 30, 40, 50]]).T, 0.5, 3)[:, 0]
    assert targets[np.array([0, 1, 3, 4])].tolist() == [1 + 1 + 5, 2 + 10, 4 + 4 + 12.5, 8 + 25]
    values = jnp.array([-300.0, -0.01, 0, 2, 5000])
    np.testing.assert_allclose(r2d2.unsquash(r2d2.squash(values)), values, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "own"),
    [
        ("impala", {}),
        ("iqn", {"agent__munchausen": 0.9, "agent__noisy": True, "agent__prioritized": True}),
        ("bbf", {"agent__resets": 768}),
        ("ppo", {"agent__name": "rnd", "agent__bonus_features": 8}),
        ("dqn", R2D2),
    ],
)
def test_two_seeds_resume_to_the_same_bits(agent, own, tmp_path):
    config = config_for(agent, total_steps=1280, lag=1, env__backend="jax", seeds="0,1", **own)
    jaxrl.run(config, out=tmp_path / "whole")
    with signal_in_update(3), pytest.raises(SystemExit):
        jaxrl.run(config, out=tmp_path / "broken")
    jaxrl.run(config, out=tmp_path / "broken")
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")
