"""The host's side of `jaxrl fit`, on the quickest model."""

import itertools
import shutil
import signal
from unittest import mock

import numpy as np
import pytest
from helpers import cli, contents, scalars

import jaxrl
from benchmarks.common import rows, summary
from jaxrl.extensions.offline.fits.driver import Chunks
from jaxrl.runs.storage.arrays import fingerprint

SHORT = ["total_steps=500", "eval_every=200", "model.batch_size=4"]


def record(out, game, *more):
    arguments = f"env.id={game}", "env.num_envs=3", "--frame-size", 8, "--steps", 1800
    assert cli("collect", "random", *arguments, *more, "--out", out).status == 0
    return out


def fit(data, out, *more, preset="ram/reference"):
    return cli("fit", preset, *SHORT, *more, "--data", data, "--out", out)


@pytest.fixture(scope="module")
def pong(tmp_path_factory):
    return record(tmp_path_factory.mktemp("pong") / "data", "Pong")


@pytest.fixture(scope="module")
def breakout(tmp_path_factory):
    return record(tmp_path_factory.mktemp("breakout") / "data", "Breakout")


@pytest.fixture(scope="module")
def finished(pong, tmp_path_factory):
    out = tmp_path_factory.mktemp("fit") / "fit"
    assert fit(pong, out).status == 0
    return out


@pytest.mark.slow
def test_a_fit_writes_a_runs_folder_and_tests_its_best_checkpoint(finished):
    losses = {int(row["step"]): float(row["loss"]) for row in rows(finished / "validation.csv")}
    assert list(losses) == [200, 400, 500]
    assert summary(finished)["best_step"] == min(losses, key=losses.get)
    assert [step for step, _ in scalars(finished, 0)["validation_loss"]] == list(losses)
    assert len(rows(finished / "metrics.csv")) == 5
    assert (finished / "curve.png").read_bytes().startswith(b"\x89PNG")
    latest = jaxrl.load_model(finished, "latest")
    assert fingerprint(latest.params) == summary(finished)["seeds"]["0"]["fingerprint"]


@pytest.mark.parametrize("game", ["pong", "breakout"])
@pytest.mark.slow
def test_the_scores_are_the_published_loss_on_the_test_games(game, request, tmp_path):
    data = request.getfixturevalue(game)
    assert fit(data, tmp_path, preset="ram/deep").status == 0
    parts = []
    for shard in map(np.load, sorted(data.glob("*.npz"))):
        tested = (shard["game"][:-1] % 10 == 2) & ~shard["last"][:-1]
        parts.append(
            [x[tested] for x in (shard["ram"][:-1], shard["action"][:-1], shard["ram"][1:])]
        )
    ram, action, truth = map(np.concatenate, zip(*parts, strict=True))
    w = np.zeros(128)
    if game == "pong":
        w[[13, 14, 21, 51, 49, 54]] = 1, 1, 1, 2, 5, 5
    guesses = {"test": jaxrl.load_model(tmp_path).predict(ram, action).mean, "baseline": ram}
    for name, guess in guesses.items():
        e = np.asarray(guess, float) - truth
        expected = (e**2).mean() + ((w * e) ** 2).mean()
        assert summary(tmp_path)[name]["loss"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
def test_a_stopped_fit_resumes_to_the_same_bits_from_moved_data(pong, finished, tmp_path):
    data, out = shutil.copytree(pong, tmp_path / "data"), tmp_path / "fit"
    advance, count = Chunks.advance, itertools.count(1)

    def advance_and_signal(*arguments):
        if next(count) == 3:
            signal.raise_signal(signal.SIGTERM)
        return advance(*arguments)

    with mock.patch.object(Chunks, "advance", advance_and_signal):
        assert fit(data, out).status == 143
    assert (summary(out)["status"], summary(out)["steps"]) == ("stopped", 300)
    moved = data.rename(tmp_path / "moved")
    assert cli("resume", out).status == 2
    assert cli("resume", out, f"data={moved}").status == 0
    for key in ("seeds", "test", "baseline", "best_step"):
        assert summary(out)[key] == summary(finished)[key]
    assert rows(out / "validation.csv") == rows(finished / "validation.csv")


@pytest.mark.slow
def test_a_finished_fit_is_left_alone_or_made_longer(pong, finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "fit")
    assert "nothing to do" in fit(pong, out).err
    assert contents(out) == contents(finished)
    assert "only resume extends" in fit(pong, out, "total_steps=600").err
    assert "resuming from step 500" in cli("resume", out, "total_steps=600").err
    assert summary(out)["steps"] == 600


def cut_off(shard, other):
    shard.write_bytes(shard.read_bytes()[:-100])
    return shard, "cut off"


def swap(shard, other):
    return shutil.copy(other, shard), "games cannot mix"


def add(shard, other):
    return shutil.copy(other, shard.with_name("more.npz")), "games cannot mix"


def remove(shard, other):
    shard.unlink()
    return shard, "missing"


@pytest.mark.parametrize("spoil", [cut_off, swap, add, remove])
@pytest.mark.slow
def test_spoilt_data_is_refused_by_the_files_name(spoil, pong, breakout, tmp_path):
    data = shutil.copytree(pong, tmp_path / "data")
    path, cause = spoil(data / "shard-000001.npz", breakout / "shard-000001.npz")
    status, _, err = fit(data, tmp_path / "fit")
    assert status == 2
    assert str(path) in err
    assert cause in err
    assert not (tmp_path / "fit").exists()


@pytest.mark.slow
def test_other_data_than_a_fit_began_with_is_refused(finished, tmp_path):
    other, before = record(tmp_path / "data", "Pong", "--seed", 1), contents(finished)
    status, _, err = cli("resume", finished, f"data={other}", "total_steps=600")
    assert (status, contents(finished)) == (2, before)
    assert f"{other / 'shard-000000.npz'} differs" in err


@pytest.mark.slow
def test_data_that_lacks_what_a_model_needs_is_refused(breakout, tmp_path):
    duel = record(tmp_path / "duel", "DuelPong")
    short = record(tmp_path / "short", "Pong", "env.num_envs=2", "--steps", 20)
    for data, preset, cause in [
        (duel, "ram/best", "has no ram"),
        (breakout, "probe/pong", "not Breakout-v5"),
        (short, "ram/best", "has no test games"),
        (tmp_path, "ram/best", "is not from jaxrl collect"),
    ]:
        status, _, err = fit(data, tmp_path / "fit", preset=preset)
        assert status == 2
        assert str(data / "dataset.json") in err
        assert cause in err


@pytest.mark.parametrize(
    ("preset", "word", "cause"),
    [
        ("ppo/pong", "label=x", "takes a model's preset"),
        ("ram/best", "agent.gamma=0.9", "does not apply to ram"),
        ("ram/best", "network.torso=mlp", "does not apply to ram"),
        ("ram/best", "model.horizon=3", "does not apply to ram"),
        ("ram/best", "model.weights=200:1", "BYTE:WEIGHT"),
        ("ram/best", "seeds=0,1", "one seed"),
        ("probe/pong", "network.memory=lstm", "does nothing"),
        ("ram/reference", "model.learning_rate=0.1", "holds a run with other settings"),
    ],
)
def test_wrong_settings_are_refused(preset, word, cause, pong, finished):
    status, _, err = fit(pong, finished, word, preset=preset)
    assert status == 2
    assert cause in err


def test_agents_and_models_are_not_taken_for_each_other(finished, finished_run, pong, tmp_path):
    for arguments, cause in [
        (["train", "ram/best"], "jaxrl fit"),
        (["eval", finished], "holds a fitted model"),
        (["report", finished, "--out", tmp_path / "report"], "no run of an agent"),
        (["train", "ppo/pong", f"init_from={finished}"], "has no torso"),
        (["train", "ppo/pong-ram", f"env.model={finished}"], "no rewards or endings"),
        (["fit", "ram/best", "--data", pong, "--out", finished_run], "holds an agent"),
    ]:
        status, _, err = cli(*arguments)
        assert status == 2
        assert cause in err
