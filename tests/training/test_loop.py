"""Many updates in a call, and what goes on beside them. None of it may change a bit."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import fingerprints, identical, outcome, slow

import jaxrl
from benchmarks.common import rows
from jaxrl.core import packing
from jaxrl.envs.host.emulators import Emulators
from jaxrl.runs import agent_driver, launch
from jaxrl.runs.devices.replicas import Replicas
from jaxrl.runs.evaluator import RunEvaluator
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.storage.arrays import fingerprint

KEY = jax.random.key(0)
REPLAY = {
    "total_steps": 1200,
    "lag": 1,
    "env.num_envs": 2,
    "agent.rollout_length": 1,
    "agent.gradient_steps": 1,
    "agent.batch_size": 4,
    "agent.buffer_size": 200,
    "agent.learning_starts": 50,
    "agent.target_period": 7,
    "agent.prioritized": True,
    "network.hidden_sizes": 4,
}


def dqn(**changes):
    return jaxrl.load_config("dqn/cartpole", REPLAY | changes)


@pytest.fixture
def calls(monkeypatch):
    """The number of updates in each call of a run's program, on however slow a machine."""
    counts, advance = [], Replicas.advance
    monkeypatch.setattr(agent_driver, "LONGEST_CALL_SECONDS", 1e6)
    monkeypatch.setattr(Replicas, "advance", lambda *x: counts.append(x[-1]) or advance(*x))
    return counts


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize("backend", sorted({jax.default_backend(), "gpu"}))
def test_no_bit_depends_on_where_the_chunks_end(backend, calls, monkeypatch, tmp_path):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(launch, "Replicas", Replicas)
    jaxrl.run(dqn(log_every=1000), out=tmp_path / "long")
    assert sum(calls) == 600
    assert len(calls) < 600 / 32
    jaxrl.run(dqn(log_every=1000), out=tmp_path / "short", callback=lambda metrics: None)
    assert calls[-600:] == [1] * 600
    assert outcome(tmp_path / "long") == outcome(tmp_path / "short")
    state, _ = jaxrl.make_train(dqn())(KEY)
    assert fingerprint(state.params) == fingerprints(tmp_path / "long")["0"]


@pytest.mark.slow
def test_a_slow_machine_takes_short_chunks_so_that_signals_are_heard(calls, monkeypatch, tmp_path):
    monkeypatch.setattr(agent_driver, "LONGEST_CALL_SECONDS", 0)
    jaxrl.run(dqn(total_steps=100), out=tmp_path)
    assert calls == [1] * 50 or jax.default_backend() != "cpu"


def test_with_a_lag_it_learns_between_sending_and_receiving(monkeypatch):
    events = []
    for name in ("send", "receive"):

        def noted(*arguments, name=name, real=getattr(Emulators, name)):  # noqa: B008
            events.append(name)
            return real(*arguments)

        monkeypatch.setattr(Emulators, name, noted)

    def transform(batch, key):
        reward = jax.pure_callback(lambda x: events.append("learn") or x, *[batch.reward] * 2)
        return batch._replace(reward=reward)

    def agent(config, env):
        return jaxrl.make_agent(config, env, transform=transform)

    jax.block_until_ready(jaxrl.make_train(dqn(total_steps=80), agent=agent)(KEY))
    assert events[-30:] == ["send", "learn", "receive"] * 10


def test_a_trainer_writes_its_replay_in_place_and_keeps_the_old_weights():
    trainer = jaxrl.make_trainer(dqn())
    first = trainer.init(KEY)
    weights = jax.tree.map(np.array, first.params)
    second, _ = trainer.update(first)
    assert first.agent.replay.rows.obs.is_deleted()
    assert identical(first.params, weights)
    with pytest.raises(ValueError, match="updated already"):
        trainer.update(first)
    trainer.close(second)


@pytest.mark.parametrize("target", [None, slow(5)])
@pytest.mark.slow
def test_training_goes_on_beside_an_evaluation_to_the_same_folder(target, monkeypatch, tmp_path):
    settings = {"eval_every": 400, "eval_episodes": 2, "log_every": 150}
    settings |= {"target_return": target, "target_by": "evaluation"} if target else {}
    config = dqn(total_steps=800, **settings)
    monkeypatch.setattr(agent_driver, "cores", lambda: 0)
    jaxrl.run(config, out=tmp_path / "in-turn")

    trained, evaluate, advance = threading.Event(), RunEvaluator.evaluate, Replicas.advance

    def evaluate_once_trained(self, state, step, spectator):
        assert step != 400 or trained.wait(60)
        return evaluate(self, state, step, spectator)

    def advance_and_tell(self, state, done, count):
        if 2 * done > 600:
            trained.set()
        return advance(self, state, done, count)

    monkeypatch.setattr(agent_driver, "cores", lambda: 1000)
    monkeypatch.setattr(RunEvaluator, "evaluate", evaluate_once_trained)
    monkeypatch.setattr(Replicas, "advance", advance_and_tell)
    jaxrl.run(config, out=tmp_path / "beside")
    first, second = tmp_path / "in-turn", tmp_path / "beside"
    assert outcome(first) == outcome(second)
    assert rows(first / "fingerprints.csv") == rows(second / "fingerprints.csv")
    # The replay and the emulators of the first evaluation were saved as they had been.
    ours, theirs = (RunFolder(x).checkpoints.load(400) for x in (first, second))
    assert identical(ours.items, theirs.items)
    assert identical(*([read() for read in x.replay] for x in (ours, theirs)))


@pytest.mark.slow
def test_evaluations_begin_at_their_start_and_end_the_run(tmp_path):
    jaxrl.run(dqn(eval_every=250, eval_starts=700, eval_episodes=1), out=tmp_path)
    assert [int(row["step"]) for row in rows(tmp_path / "evaluations.csv")] == [750, 1000, 1200]


def test_arrays_of_any_type_cross_as_one():
    tree = {
        "flag": np.array([True, False, True]),
        "number": np.float32(-1.5),
        "none": np.zeros((0, 2), np.int32),
        "wide": np.arange(6, dtype=np.int16).reshape(2, 3) - 2,
    }
    packed = packing.pack(tree)
    assert (packed.shape, packed.dtype) == ((3 + 4 + 12,), jnp.uint8)
    assert identical(packing.unpack(packed, tree), tree)
    assert identical(packing.views(np.asarray(packed), tree), tree)
