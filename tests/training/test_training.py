import gc

import jax
import jax.numpy as jnp
import numpy as np
import probes
import psutil
import pytest
from helpers import fingerprints, identical, keys, small_config

import jaxrl
from jaxrl.envs.host import handles
from jaxrl.runs.storage.arrays import fingerprint

TINY_PONG = {"total_steps": 96, "env.num_envs": 2, "agent.rollout_length": 16, "agent.epochs": 1}


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("ppo/pong", TINY_PONG),
        ("a2c/cartpole", {"total_steps": 800, "network.memory": "lstm"}),
        ("rainbow/cartpole", {"total_steps": 1500, "agent.gradient_steps": 2}),
    ],
)
@pytest.mark.optimized
@pytest.mark.slow
def test_every_way_to_train_gives_the_same_bits(preset, overrides, tmp_path):
    config, key = jaxrl.load_config(preset, overrides), jax.random.key(7)
    train = jax.jit(jaxrl.make_train(config))
    state, metrics = train(key)
    assert identical(state, train(key)[0])
    assert not identical(state.params, train(jax.random.key(8))[0].params)

    trainer = jaxrl.make_trainer(config)
    looped = trainer.init(key)
    for row in range(trainer.num_updates):
        looped, latest = jax.jit(trainer.update)(looped)
        assert latest["loss"] == metrics["loss"][row]
    trainer.close(looped)
    assert identical(state.params, looped.params)

    jaxrl.run(config, seeds=[7], out=tmp_path)
    assert fingerprints(tmp_path) == {"7": fingerprint(state.params)}


@pytest.mark.slow
def test_train_maps_over_keys_on_atari():
    train = jaxrl.make_train(jaxrl.load_config("ppo/pong", TINY_PONG))
    states, metrics = jax.jit(jax.vmap(train))(keys(0, 1, 0))
    assert metrics["step"].tolist() == [[32, 64, 96]] * 3
    assert np.isnan(metrics["episode_return"]).all()
    weights = states.params["params"]["policy"]["kernel"]
    np.testing.assert_allclose(weights[0], weights[2], atol=1e-6)
    assert not np.allclose(weights[0], weights[1], atol=1e-4)


@pytest.mark.slow
@pytest.mark.optimized
def test_fifty_runs_leak_no_threads_or_memory():
    overrides = TINY_PONG | {"total_steps": 4, "env.num_envs": 1, "agent.rollout_length": 4}
    train, process = jaxrl.make_train(jaxrl.load_config("ppo/pong", overrides)), psutil.Process()

    def usage_after(calls):
        for seed in range(calls):
            jax.block_until_ready(train(jax.random.key(seed)))
        gc.collect()
        return len(handles._open), process.num_threads(), process.memory_info().rss

    (pools, threads, memory), after = usage_after(10), usage_after(50)
    assert after[0] == pools
    assert after[1] <= threads + 2
    assert after[2] - memory < 100e6  # A leaked state alone would be 8 MB a call.


def test_total_steps_round_up_to_whole_updates():
    state, metrics = jaxrl.make_train(small_config(total_steps=129))(jax.random.PRNGKey(0))
    assert state.step == 256
    assert metrics["step"].tolist() == [128, 256]
    assert (metrics["episode_return"] == metrics["episode_length"]).all()


def test_steps_and_schedules_go_on_past_32_bits():
    trainer = jaxrl.make_trainer(small_config(total_steps="6B"), env=probes.late_reward)
    state = trainer.init(jax.random.key(0))._replace(updates=jnp.int32(3e9 // 128))
    _, metrics = trainer.update(trainer.update(state)[0])
    assert metrics["step"] == pytest.approx(3e9)
    assert metrics["learning_rate"] == pytest.approx(trainer.config.agent.learning_rate / 2, 1e-4)


@pytest.mark.slow
def test_a_sweep_over_one_key_matches_single_runs():
    config, key, rates = small_config(total_steps=256), jax.random.key(0), [0.0, 3e-3]
    train = jaxrl.make_train(config)
    sweep = jax.vmap(lambda rate: train(key, {"agent.learning_rate": rate, "agent.gamma": 0.9}))
    swept = jax.jit(sweep)(jnp.array(rates))[0].params["params"]["policy"]["kernel"]
    alone = jaxrl.make_train(
        small_config(total_steps=256, agent__learning_rate=3e-3, agent__gamma=0.9)
    )
    np.testing.assert_allclose(
        swept[1], alone(key)[0].params["params"]["policy"]["kernel"], atol=1e-5
    )
    assert not np.allclose(swept[0], swept[1], atol=1e-3)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"agent.epochs": 2}, "cannot be swept"),
        ({"agent.gama": 0.9}, "did you mean 'agent.gamma'"),
        ({"agent.gamma": 1.5}, "less than or equal to 1"),
        ({"agent.gamma": np.array([0.5, 0.9])}, "use jax.vmap"),
    ],
)
def test_a_wrong_override_is_refused(overrides, cause):
    with pytest.raises(ValueError, match=cause):
        jaxrl.make_train(small_config())(jax.random.key(0), overrides)


def test_evaluation_does_not_favour_short_episodes():
    def uneven(settings):
        """The first environment's episodes take 1 step, and the others' 9."""
        lengths = jnp.where(jnp.arange(settings.num_envs) == 0, 1, 9)

        def observe(time):
            ones = jnp.ones(time.shape)
            return time, jaxrl.TimeStep(ones[:, None], ones, ones, time == 0, time == lengths, {})

        return jaxrl.Env(
            settings.num_envs,
            jaxrl.ArraySpec((1,)),
            jaxrl.DiscreteSpec(2),
            reset=lambda key: observe(0 * lengths),
            step=lambda time, action: observe((time + 1) % (lengths + 1)),
        )

    trainer = jaxrl.make_trainer(small_config(), env=uneven)
    returns = jaxrl.evaluate(trainer.policy(trainer.init(jax.random.key(0))), episodes=29)
    assert returns.tolist() == [1] * 2 + [9] * 27
