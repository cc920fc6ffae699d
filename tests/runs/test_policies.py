"""Using a trained policy: `predict`, evaluation under JAX's transformations, and callbacks."""

from functools import partial

import jax
import numpy as np
import probes
import pytest
from helpers import fingerprints, keys, small_config
from learners import KEY

import jaxrl
from benchmarks.common import rows, summary
from jaxrl.training import evaluation


def untrained(preset, **overrides):
    trainer = jaxrl.make_trainer(jaxrl.load_config(preset, overrides))
    shapes = trainer.policy(trainer.init.eval_shape(KEY))
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: rng.uniform(-1, 1, x.shape).astype(x.dtype), shapes)


@pytest.mark.parametrize(
    ("preset", "size", "outputs"),
    [
        ("a2c/cartpole", 4, {"logits": (5, 2), "value": (5,)}),
        ("ppo/pendulum", 3, {"mean": (5, 1), "log_std": (5, 1), "value": (5,)}),
        ("rainbow/cartpole", 4, {"q_values": (5, 2)}),
        ("pqn/cartpole", 4, {"q_values": (5, 2)}),
        ("sac/pendulum", 3, {}),
    ],
)
def test_predict_gives_the_greedy_action_and_the_networks_outputs(preset, size, outputs):
    obs = np.random.default_rng(0).normal(size=(5, size))
    result = untrained(preset).predict(obs)
    action = result.pop("action")
    assert {name: x.shape for name, x in result.items()} == outputs | {"features": (5, 64)}
    if size == 4:
        assert np.array_equal(action, result.get("logits", result.get("q_values")).argmax(-1))
    else:
        assert action.shape == (5, 1)


def test_predict_carries_a_memory_and_will_not_do_without():
    policy, obs = untrained("ppo/cartpole", network={"memory": "lstm"}), np.ones((1, 4), np.float32)
    with pytest.raises(ValueError, match="has a memory"):
        policy.predict(obs)
    first = policy.predict(obs, policy.init_memory(1))
    assert policy.predict(obs, first["memory"])["value"] != first["value"]


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        (np.zeros((1, 42, 42, 4), np.float32), "not float32; the policy scales bytes itself"),
        (np.zeros((1, 42, 42, 4), np.int64), "should be uint8"),
        (np.zeros((1, 4, 42, 42), np.uint8), r"of shape \(N, 42, 42, 4\)"),
        (np.zeros((42, 42, 4), np.uint8), r"not uint8 of shape \(42, 42, 4\)"),
        ({"frames": np.zeros((1, 42, 42, 4), np.uint8)}, "one array, not a dict"),
    ],
)
def test_frames_that_the_policy_would_misread_are_refused(frames, cause):
    policy = untrained("ppo/pong")
    with pytest.raises(ValueError, match=cause):
        policy.predict(frames)


def test_act_refuses_scaled_frames_too():
    timestep = jaxrl.TimeStep(np.zeros((1, 42, 42, 4)), *[None] * 5)
    with pytest.raises(ValueError, match="should be uint8"):
        untrained("ppo/pong").act({}, timestep, KEY)


@pytest.mark.parametrize("backend", ["jax", "envpool"])
@pytest.mark.slow
def test_evaluation_gives_the_same_returns_under_jit_and_vmap(backend):
    trainer = jaxrl.make_trainer(small_config(env__backend=backend))
    states = jax.vmap(trainer.init)(keys(0, 1))
    policies = trainer.policy(states)
    policies = jax.tree.map(lambda x: 100 * x, policies)  # So that they play differently.
    evaluate, second = partial(jaxrl.evaluate, episodes=19), jax.tree.map(lambda x: x[1], policies)
    returns = evaluate(policies)
    assert returns.shape == (2, 19)
    assert not np.array_equal(*returns)
    assert np.array_equal(jax.jit(jax.vmap(evaluate))(policies), returns)
    assert np.array_equal(jax.jit(lambda: evaluate(second))(), returns[1])
    with pytest.raises(ValueError, match="is 2 policies"):
        policies.predict(np.zeros((1, 4)))
    trainer.close(states)


@pytest.mark.slow
def test_a_callback_hears_each_update_in_order_under_jit_and_vmap():
    heard = []
    train = jaxrl.make_train(small_config(total_steps=384), callback=heard.append)
    _, metrics = train(KEY)
    assert [x["step"] for x in heard] == [128, 256, 384]
    assert [x["loss"] for x in heard] == metrics["loss"].tolist()
    heard.clear()
    _, metrics = jax.jit(jax.vmap(train))(keys(0, 1))
    jax.effects_barrier()
    assert [x["loss"] for x in heard] == metrics["loss"].T.ravel().tolist()


def test_a_runs_callback_may_save_and_stop_it(finished_run, tmp_path):
    heard = []

    def callback(metrics):
        heard.append(metrics)
        return metrics["step"] == 384 or len(heard)

    config = small_config(log_every=128)
    result = jaxrl.run(config, [3, 5], tmp_path, callback=callback)
    assert (result["status"], result["steps"], jaxrl.load_policy(tmp_path).step) == (
        "stopped",
        384,
        384,
    )
    logged = [float(row["loss"]) for row in rows(tmp_path / "metrics.csv")]
    assert np.ravel([x["loss"] for x in heard]) == pytest.approx(logged)
    assert heard[-1]["episode_return"].shape == (2,)
    jaxrl.run(config, [3, 5], tmp_path, callback=callback)
    assert summary(tmp_path)["status"] == "finished"
    assert fingerprints(tmp_path) == fingerprints(finished_run)


def test_an_endless_episode_is_cut_with_a_warning():
    trainer = jaxrl.make_trainer(
        small_config(eval_max_steps=7), env=probes.probe(99, lambda *_: 1.0)
    )
    policy = trainer.policy(trainer.init(KEY))
    with pytest.warns(UserWarning, match="18 of 18 episodes were cut at eval_max_steps = 7"):
        assert jaxrl.evaluate(policy, 18).tolist() == [7] * 18
    with pytest.warns(UserWarning, match="9 of 18"):
        traced = jax.jit(partial(jaxrl.evaluate, episodes=18, max_steps=5))(policy)
        jax.effects_barrier()
    np.testing.assert_array_equal(traced, [5, np.nan] * 9)


def test_an_endless_episode_without_a_limit_gives_no_score(monkeypatch):
    monkeypatch.setattr(evaluation, "ENDLESS", 7)
    trainer = jaxrl.make_trainer(small_config(), env=probes.probe(99, lambda *_: 1.0))
    with pytest.raises(ValueError, match="set eval_max_steps"):
        jaxrl.evaluate(trainer.policy(trainer.init(KEY)))


def blind_at_the_second_step(settings):
    env = probes.probe(3, lambda *_: 1.0)(settings)

    def step(state, action):
        state, timestep = env.step(state, action)
        return state, timestep._replace(obs=timestep.obs / (1 - timestep.obs[:, 2:3]))

    return env._replace(step=step)


@pytest.mark.parametrize(
    ("env", "weights"),
    [
        (probes.probe(1, lambda *_: np.nan), 1),
        (blind_at_the_second_step, 1),
        (probes.late_reward, np.nan),
    ],
)
@pytest.mark.slow
def test_a_number_that_is_not_finite_gives_no_score(env, weights):
    trainer = jaxrl.make_trainer(small_config(), env=env)
    policy = jax.tree.map(lambda x: x * weights, trainer.policy(trainer.init(KEY)))
    with pytest.raises(ValueError, match="not finite"):
        jaxrl.evaluate(policy)
    assert np.isnan(jax.jit(jaxrl.evaluate)(policy)).all()
