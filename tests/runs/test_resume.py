import json
import random
import shutil
import signal

import jax
import numpy as np
import pytest
from helpers import (
    BREAKOUT,
    SMALL_AGENT,
    cli,
    contents,
    identical,
    keys,
    outcome,
    signal_in_update,
    slow,
    small_config,
)

import jaxrl
from benchmarks.common import command, rows, summary, words
from benchmarks.parity import soak

LSTM_AND_SEEDS = {"network.memory": "lstm", "seeds": "0,1"}


@pytest.mark.parametrize(
    ("preset", "settings", "kind"),
    [
        pytest.param(
            "ppo/pong",
            BREAKOUT | LSTM_AND_SEEDS,
            signal.SIGTERM,
            marks=[pytest.mark.slow, pytest.mark.optimized],
        ),
        ("ppo/pong", BREAKOUT | {"env.protocol": "sticky"}, signal.SIGINT),
        slow(
            "ppo/pendulum", SMALL_AGENT | {"eval_every": 1400, "eval_episodes": 2}, signal.SIGTERM
        ),
    ],
)
def test_a_stopped_run_ends_as_an_unbroken_one(preset, settings, kind, tmp_path, short_generations):
    train = ["train", preset, *words(settings), "--out"]
    assert cli(*train, tmp_path / "whole").status == 0
    with signal_in_update(11, kind):
        assert cli(*train, tmp_path / "broken").status == 128 + kind
    stopped = summary(tmp_path / "broken")
    assert stopped["status"] == "stopped"
    assert stopped["steps"] == 11 * jaxrl.load_config(preset, settings).steps_per_update

    moved = (tmp_path / "broken").rename(tmp_path / "déplacé ici")
    assert cli("resume", moved, "env.threads=1").status == 0
    assert outcome(moved) == outcome(tmp_path / "whole")
    assert rows(moved / "episodes.csv")
    starts = json.loads((moved / "run.json").read_text())["starts"]
    assert [start["step"] for start in starts] == [0, stopped["steps"]]


@pytest.mark.slow
def test_a_killed_run_ends_as_an_unbroken_one(tmp_path, short_generations, request):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    train = ["train", "ppo/pong", *words(BREAKOUT | {"total_steps": 3200}), "--out"]
    assert cli(*train, whole).status == 0
    plugin = request.path.parents[1] / "short_generations.py"
    for moment, step in [("saving", 300), ("starting", 0), ("training", 1100)]:
        arguments = command(*train, broken, "--plugin", plugin)
        status = soak.interrupt(arguments, broken, signal.SIGKILL, moment, step, random.Random(0))
        assert status == -signal.SIGKILL
    assert cli(*train, broken).status == 0
    assert outcome(broken) == outcome(whole)
    assert rows(broken / "fingerprints.csv") == rows(whole / "fingerprints.csv")


def test_more_steps_extend_a_run_and_stretch_its_schedule(finished_run, tmp_path):
    folder = shutil.copytree(finished_run, tmp_path / "run")
    assert cli("resume", folder, "total_steps=4096", "log_every=128").status == 0
    assert summary(folder)["steps"] == 4096
    before = rows(finished_run / "metrics.csv")
    after = rows(folder / "metrics.csv")
    assert after[: len(before)] == before
    rate = float(after[len(before)]["learning_rate"])
    assert rate == pytest.approx(small_config().agent.learning_rate / 2)
    assert cli("verify", folder).status == 0


@pytest.mark.parametrize("seeds", [[0], slow([0, 1])])
def test_a_loop_of_ones_own_saves_and_restores(seeds, tmp_path, monkeypatch, short_generations):
    monkeypatch.chdir(tmp_path)
    trainer = jaxrl.make_trainer(jaxrl.load_config("ppo/pong", BREAKOUT))
    init, update, key = trainer.init, trainer.update, jax.random.key(0)
    if len(seeds) > 1:
        init, update, key = jax.vmap(init), jax.jit(jax.vmap(update)), keys(*seeds)

    def after(updates, state):
        for _ in range(updates):
            state, _ = update(state)
        return state

    state = after(8, init(key))
    trainer.save(state, "somewhere")
    ends = [after(4, start) for start in (state, trainer.restore("somewhere"))]
    assert identical(*(end._replace(env=None) for end in ends))
    assert not identical(ends[0].params, state.params)
    for end in ends:
        trainer.close(end)


def test_a_trainer_overwrites_nothing(tmp_path):
    trainer, saved = jaxrl.make_trainer(small_config()), tmp_path / "saved"
    state = trainer.update(trainer.init(jax.random.key(0)))[0]
    trainer.save(state, saved)
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    ruined = state._replace(agent=jax.tree.map(lambda x: x * np.nan, state.agent))
    other = jaxrl.make_trainer(small_config(agent__gamma=0.5))
    for attempt, cause in [
        (lambda: trainer.save(state, tmp_path), "holds other files"),
        (
            lambda: trainer.save(trainer.init(jax.random.key(0)), saved),
            "already holds",
        ),
        (lambda: trainer.save(trainer.init(jax.random.key(1)), saved), "another key"),
        (lambda: trainer.save(ruined, saved), "not finite"),
        (lambda: other.restore(saved), "agent.gamma"),
        (lambda: trainer.restore(tmp_path / "absent"), "no whole checkpoint"),
    ]:
        with pytest.raises((ValueError, RuntimeError), match=cause):
            attempt()
    assert contents(tmp_path) == before
