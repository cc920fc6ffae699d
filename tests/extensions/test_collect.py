import json
import shutil
import signal
from unittest import mock

import jax
import numpy as np
import pytest
from helpers import cli, contents, play

import jaxrl
from jaxrl.extensions.offline.data import collect
from jaxrl.extensions.offline.data.dataset import SPLITS, Dataset, split_of
from jaxrl.extensions.offline.data.windows import Windows


@pytest.fixture(scope="module", autouse=True)
def short_shards():
    with mock.patch.object(collect, "SHARD_STEPS", 50):
        yield


def record(out, source, *more, steps=1600):
    status, _, err = cli("collect", source, *more, "--steps", steps, "--out", out)
    assert status == 0, err
    return out


def streams(folder):
    """As the docs tell a user to read them."""
    shards = [np.load(path) for path in sorted(folder.glob("shard-*.npz"))]
    return {k: np.concatenate([s[k] for s in shards]) for k in shards[0] if k != "env_id"}


@pytest.fixture(scope="module")
def poles(tmp_path_factory):
    return record(tmp_path_factory.mktemp("poles") / "data", "random", "env.id=CartPole-v1")


def test_the_rows_are_what_the_game_does_with_those_actions(tmp_path):
    settings = ["env.id=Breakout", "env.num_envs=2", "env.observation=ram", "--frame-size", 16]
    data = streams(record(tmp_path / "data", "random", *settings, "--seed", 3, steps=599))
    env = jaxrl.make_env("Breakout", num_envs=2, frame_size=16)
    state, _ = env.reset(jax.random.split(jax.random.key(3))[0])
    state, real = play(env, state, data["action"][:-1])
    env.close(state)
    assert data["frames"].shape == (300, 2, 16, 16, 1)
    assert np.array_equal(data["frames"][1:], real.obs[..., -1:])
    for name, truth in (real._asdict() | real.info).items():
        assert name in ("obs", "info") or np.array_equal(data[name][1:], truth)
    assert data["last"].sum() > data["game_over"].sum() > 0
    assert np.array_equal(np.diff(data["game"], axis=0) != 0, data["game_over"][:-1])


def test_a_seed_fixes_every_byte(poles, tmp_path):
    again = record(tmp_path / "again", "random", "env.id=CartPole-v1", "env.threads=1")
    other = record(tmp_path / "other", "random", "env.id=CartPole-v1", "--seed", 1)
    assert contents(again) == contents(poles)
    assert not np.array_equal(streams(other)["state"], streams(poles)["state"])


def test_epsilon_is_the_share_of_random_actions(finished_run, tmp_path):
    def lean(policy, memory, timestep, key):
        return (timestep.obs[:, 2] > 0).astype(np.int32), memory

    with mock.patch.object(type(jaxrl.load_policy(finished_run)), "act", lean):
        for epsilon in (0, 0.4):
            data = streams(record(tmp_path / str(epsilon), finished_run, "--epsilon", epsilon))
            changed = (data["action"] != (data["state"][..., 2] > 0)).mean()
            assert changed == pytest.approx(epsilon / 2, abs=0.1 * epsilon)


def test_a_stopped_collection_goes_on_to_the_same_data(poles, tmp_path):
    write, out = Dataset.write_shard, tmp_path / "data"

    def write_and_signal(dataset, index, *more):
        if index == 1:
            signal.raise_signal(signal.SIGTERM)
        return write(dataset, index, *more)

    with mock.patch.object(Dataset, "write_shard", write_and_signal):
        result = cli("collect", "random", "env.id=CartPole-v1", "--steps", 1600, "--out", out)
    assert result.status == 143
    with pytest.raises(ValueError, match="only 800 of 1,600"):
        Dataset(out).checked_manifest()
    assert contents(record(out, "random", "env.id=CartPole-v1")) == contents(poles)


def test_windows_keep_to_their_split_and_no_pair_crosses_a_reset(poles):
    data, dataset = streams(poles), Dataset(poles)
    rows = {state.tobytes(): index for index, state in enumerate(data["state"].reshape(-1, 4))}
    game, found = data["game"].ravel(), 0
    for number, split in enumerate(SPLITS):
        windows = Windows(dataset, dataset.manifest(), split, ["state"])
        swept = list(windows.sweep(30, 64))
        found += sum(batch["valid"][:, 0].sum() for batch in swept)
        for batch in [*swept, windows.draw(30, 200, np.random.default_rng(0))]:
            assert np.array_equal(batch["valid"][:, 0], batch["valid"][:, 1])
            assert not batch["first"][:, 1:].any()
            assert not batch["state"][~batch["valid"]].any()
            for states, valid in zip(batch["state"], batch["valid"], strict=True):
                indices = [rows[state.tobytes()] for state in states[valid]]
                assert (np.diff(indices) == 8).all()
                assert (split_of(game[indices]) == number).all()
    assert found == (~data["last"].reshape(-1, 50, 8)[:, :-1]).sum()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["random"], "needs a game"),
        (["nowhere"], "nowhere is not a run's folder"),
        (["random", "env.id=Pong", "agent.gamma=0.9"], "only keys of env"),
        (["random", "env.id=CartPole-v1", "--frame-size", 42], "--frame-size is for"),
        (["random", "env.id=CartPole-v1", "--seed", 1], "seed is 0 there and 1 here"),
        (["random", "env.id=Acrobot-v1"], "CartPole-v1 there and Acrobot-v1 here"),
    ],
)
def test_wrong_input_changes_nothing(arguments, cause, poles):
    before = contents(poles)
    status, _, err = cli("collect", *arguments, "--steps", 1600, "--out", poles)
    assert (status, contents(poles)) == (2, before)
    assert cause in err


def test_a_folder_of_other_files_or_a_newer_format_is_refused(poles, finished_run, tmp_path):
    newer = shutil.copytree(poles, tmp_path / "newer")
    (newer / "dataset.json").write_text(json.dumps({"format": 2}))
    for out, cause in [(finished_run, "holds other files"), (newer, "format 2")]:
        status, _, err = cli("collect", "random", "env.id=CartPole-v1", "--steps", 8, "--out", out)
        assert status == 2
        assert cause in err
