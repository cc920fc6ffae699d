import json
import shutil

import jax
import pytest
from helpers import cli, contents, identical, keys, outcome, signal_in_update, slow

import jaxrl
from benchmarks.common import words
from jaxrl.runs.storage import slices

# The ring goes round several times.
DQN = {
    "env.id": "Breakout-v5",
    "env.num_envs": 2,
    "env.frame_size": 16,
    "total_steps": 1280,
    "checkpoint_every": 320,
    "keep_checkpoints": 4,
    "log_every": 100,
    "agent.rollout_length": 32,
    "agent.buffer_size": 300,
    "agent.learning_starts": 100,
    "agent.batch_size": 8,
    "agent.target_period": 7,
    "agent.prioritized": True,
    "network.torso": "mlp",
    "network.hidden_sizes": 8,
}
TRAIN = ["train", "dqn/pong", *words(DQN)]
PENDULUM = words({"total_steps": 240, "agent.learning_starts": 40, "agent.buffer_size": 3000})


@pytest.fixture(scope="module", autouse=True)
def small_slices():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(slices, "SLICE_BYTES", 35_000)
        yield


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dqn")
    assert cli(*TRAIN, "--out", folder).status == 0
    return folder


@pytest.fixture
def unfinished(whole, tmp_path):
    folder = shutil.copytree(whole, tmp_path / "run")
    (folder / "summary.json").unlink()
    return folder


def test_a_stopped_dqn_ends_as_an_unbroken_one(whole, tmp_path):
    with signal_in_update(11):
        assert cli(*TRAIN, "--out", tmp_path).status == 143
    assert cli("resume", tmp_path).status == 0
    assert outcome(tmp_path) == outcome(whole)


@pytest.mark.parametrize(
    "arguments",
    [["ddpg/pendulum"], ["sac/pendulum", "--seeds", "0,1", "--sweep", "agent.tau=0.1,0.2"]],
)
@pytest.mark.slow
def test_noise_and_sweeps_resume_exactly(arguments, tmp_path):
    train = ["train", *arguments, *PENDULUM, "eval_every=200", "eval_episodes=1", "--out"]
    assert cli(*train, tmp_path / "whole").status == 0
    with signal_in_update(15):
        assert cli(*train, tmp_path / "broken").status == 143
    assert cli("resume", tmp_path / "broken").status == 0
    whole, broken = (
        [outcome(record.parent) for record in sorted((tmp_path / name).rglob("run.json"))]
        for name in ("whole", "broken")
    )
    assert whole
    assert broken == whole


def test_only_the_newest_two_carry_replay_and_all_evaluate(whole):
    carriers = sorted(int(path.parent.name) for path in whole.glob("checkpoints/*/replay"))
    assert carriers == [960, 1280]
    assert len(list(whole.glob("checkpoints/1280/replay/*"))) == 3
    status, out, _ = cli("eval", whole, "--checkpoint", 320, "--episodes", 1, "--json")
    assert status == 0
    assert json.loads(out)["actions"] == "epsilon-greedy (0.001)"


def test_a_damaged_replay_falls_back_to_the_one_before(unfinished, whole):
    shutil.rmtree(unfinished / "checkpoints/1280/replay/1")
    status, _, err = cli("resume", unfinished)
    assert status == 0
    assert "a file of replay has changed" in err
    assert outcome(unfinished) == outcome(whole)


def test_a_run_never_goes_on_without_its_replay(unfinished):
    for step in ("960", "1280"):
        shutil.rmtree(unfinished / "checkpoints" / step / "replay" / "0")
    before = contents(unfinished)
    status, _, err = cli("resume", unfinished)
    assert status == 2
    assert "640 has no replay" in err
    assert contents(unfinished) == before


@pytest.mark.parametrize("mapped", [False, slow(True)])
def test_a_loop_of_ones_own_saves_and_restores_its_replay(mapped, tmp_path):
    trainer = jaxrl.make_trainer(jaxrl.load_config("dqn/pong", DQN))
    init, update, key = trainer.init, trainer.update, jax.random.key(0)
    if mapped:
        init, update, key = jax.vmap(init), jax.jit(jax.vmap(update)), keys(0, 1)
    state = init(key)
    for _ in range(6):
        state, _ = update(state)
    trainer.save(state, tmp_path)
    restored = trainer.restore(tmp_path)
    assert identical(state._replace(env=None), restored._replace(env=None))
    for each in (state, restored):
        trainer.close(each)
