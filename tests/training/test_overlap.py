"""What keeps a GPU's bus and emulators busy, run on the CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from helpers import BREAKOUT, cli, fingerprints, identical, outcome, play, signal_in_update
from jax.flatten_util import ravel_pytree
from learners import KEY, config_for, first_rollout, trained

import jaxrl
from benchmarks.common import words
from jaxrl.envs import atari, halves
from jaxrl.envs.host import callback
from jaxrl.envs.host.emulators import Emulators
from jaxrl.runs.devices.replicas import Replicas
from jaxrl.runs.storage.arrays import fingerprint


def breakout(**changes):
    return jaxrl.load_config("ppo/pong", BREAKOUT | changes)


@pytest.mark.parametrize("backend", sorted({jax.default_backend(), "gpu"}))
@pytest.mark.parametrize("protocol", ["classic", "sticky"])
def test_only_the_newest_frame_crosses_and_the_stacks_are_envpools(protocol, backend, monkeypatch):
    monkeypatch.setattr(callback.jax, "default_backend", lambda: backend)
    shown, decode = [], atari.decode
    monkeypatch.setattr(atari, "decode", lambda *x: shown.append(x[0].copy()) or decode(*x))
    env = jaxrl.make_env("Breakout-v5", num_envs=2, protocol=protocol)
    start, first = env.reset(KEY)
    actions = np.random.default_rng(0).integers(4, size=(400, 2))
    state, steps = play(env, start, actions)
    assert steps.info["game_over"].any(0).all()
    seen = np.concatenate([first.obs[None], steps.obs])
    assert np.array_equal(seen, np.moveaxis(np.stack(shown), 2, -1))

    equations = jax.make_jaxpr(env.step)(state, actions[0]).eqns
    [crossing] = [e.outvars for e in equations if e.primitive.name == "custom_vmap_call"]
    assert sum(x.aval.size * x.aval.dtype.itemsize for x in crossing) < 1.1 * 2 * 84 * 84
    env.close(state)


def test_on_a_gpu_nothing_can_be_fused_with_a_call_to_the_host(monkeypatch):
    monkeypatch.setattr(callback.jax, "default_backend", lambda: "gpu")
    call = callback.host_function(np.negative, jaxrl.ArraySpec((2,)))
    program = jax.make_jaxpr(call)(jnp.ones(2))
    [inner] = [e.params["call"] for e in program.eqns if e.primitive.name == "custom_vmap_call"]
    steps = [e.primitive.name for e in inner.eqns]
    at = steps.index("io_callback")
    assert steps[at - 1] == steps[at + 1] == "optimization_barrier"


@pytest.mark.slow
def test_a_rollout_in_turns_is_what_the_whole_batch_would_show():
    config = breakout(half_batches=True, **{"env.num_envs": 4, "network.memory": "lstm"})
    loop, state, rollout = first_rollout(config, None)
    again = jax.jit(loop.init)(KEY)
    end, steps = play(loop.env, again.env, rollout.actions)
    assert identical(
        rollout.timesteps, halves.join(jax.tree.map(lambda x: x[None], again.timestep), steps)
    )
    assert identical(state.timestep, jax.tree.map(lambda x: x[-1], steps))
    assert identical(state.memory, jax.tree.map(lambda x: x[-1], rollout.extras.memory))
    assert not np.array_equal(*np.split(rollout.actions, 2, axis=1))
    for env_state in (end, state.env):
        loop.env.close(env_state)


def test_one_half_is_always_emulating_while_the_other_is_thought_about(monkeypatch):
    trainer = jaxrl.make_trainer(breakout(half_batches=True))
    state, busy = trainer.init(KEY), [0]
    for name, change in [("send", 1), ("receive", -1)]:

        def counted(*arguments, real=getattr(Emulators, name), change=change):  # noqa: B008
            busy.append(busy[-1] + change)
            return real(*arguments)

        monkeypatch.setattr(Emulators, name, counted)
    trainer.close(jax.block_until_ready(trainer.update(state))[0])
    assert busy == [0, 1, *[2, 1] * 63, 0]


def test_a_lag_learns_from_the_rollout_before():
    def agents(lag):
        trainer = jaxrl.make_trainer(config_for("ppo", lag=lag), env=probes.match_the_cue)
        states = [trainer.init(KEY)]
        for _ in range(1 + lag):
            states.append(trainer.update(states[-1])[0])
        return [state.agent for state in states]

    (first, waited, lagged), (_, prompt) = agents(1), agents(0)
    assert identical(waited, first)
    assert identical(lagged, prompt)
    assert not identical(lagged, first)


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
@pytest.mark.slow
def test_an_agent_learns_with_all_of_it_at_once(agent):
    config = config_for(agent, lag=1, half_batches=True, shards=2, network__dtype="bfloat16")
    assert jaxrl.evaluate(trained(config, probes.match_the_cue)[0], 200).mean() > 0.95


@pytest.mark.slow
def test_such_a_run_repeats_and_resumes(tmp_path, short_generations):
    settings = BREAKOUT | {"lag": 1, "half_batches": True, "network.dtype": "bfloat16"}
    train = ["train", "ppo/pong", *words(settings), "--out"]
    assert cli(*train, tmp_path / "whole").status == 0
    with signal_in_update(11):
        assert cli(*train, tmp_path / "broken").status == 143
    status, _, err = cli("resume", tmp_path / "broken")
    assert (status, "warning" in err) == (0, False)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")
    state, _ = jaxrl.make_train(jaxrl.load_config("ppo/pong", settings))(jax.random.key(0))
    assert fingerprint(state.params) == fingerprints(tmp_path / "whole")["0"]


@pytest.mark.parametrize("torso", ["mlp", "small"])
@pytest.mark.slow
def test_bfloat16_rounds_the_torso_and_keeps_the_weights_in_float32(torso):
    def outcome_with(dtype):
        settings = {"network.torso": torso, "network.dtype": dtype, "network.layer_norm": True}
        config = jaxrl.load_config("ppo/atari", settings)
        network = jaxrl.make_network(config, jaxrl.make_env("Pong-v5", frame_size=12))
        obs = np.random.default_rng(0).integers(256, size=(1, 4, 12, 12, 4), dtype=np.uint8)

        def value(params):
            return network.apply(params, {}, obs, jnp.ones((1, 4), bool))[0]["value"].sum()

        return jax.jit(lambda key: jax.value_and_grad(value)(network.init(key)))(KEY)

    exact, rough = (ravel_pytree(outcome_with(x)) for x in ("float32", "bfloat16"))
    assert {x.dtype.name for x in jax.tree.leaves(rough[1](rough[0]))} == {"float32"}
    assert 1e-4 < np.linalg.norm(rough[0] - exact[0]) / np.linalg.norm(exact[0]) < 0.3


def test_environments_that_do_not_divide_are_refused():
    with pytest.raises(
        ValueError, match=r"num_envs = 8 should be a multiple of 6 \(shards = 3 x 2"
    ):
        jaxrl.load_config("ppo/pong", {"shards": 3, "half_batches": True})


@pytest.mark.parametrize("more", [{}, {"seeds": "0,1", "half_batches": True}])
@pytest.mark.slow
def test_a_rollout_is_never_copied(more):
    settings = {"env.num_envs": 16, "agent.rollout_length": 2048, "agent.num_minibatches": 128}
    replicas = Replicas(jaxrl.load_config("ppo/pong", settings | more), [])
    replicas.compile()
    [memory] = (x.memory_analysis() for x in replicas.compiled.values())
    rollout = len(replicas.config.seeds) * 16 * 2048 * 42 * 42 * 4
    assert rollout < memory.temp_size_in_bytes < 1.5 * rollout
