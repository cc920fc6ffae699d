import json
from statistics import fmean

import probes
import pytest
from helpers import fingerprints, scalars, small_config

import jaxrl
from benchmarks.common import rows, summary
from jaxrl.runs.storage.arrays import fingerprint
from jaxrl.runs.storage.checkpoints import Checkpoints


def steps_in(path, seed=3):
    return [int(row["step"]) for row in rows(path) if row["seed"] == str(seed)]


def test_the_record_says_how_the_run_was_made(finished_run):
    expected = small_config(eval_every=1000, eval_episodes=3, seeds=[3, 5])
    assert jaxrl.load_config(finished_run / "config.toml").flat() == expected.flat()
    record = json.loads((finished_run / "run.json").read_text())
    assert record["format"] == 2
    [start] = record["starts"]
    assert {"device", "cores", "git_commit", "command"} <= start.keys()
    assert start["versions"]["jax"]
    assert (finished_run / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_the_summary_agrees_with_the_logs_and_the_checkpoint(finished_run):
    result, episodes = summary(finished_run), rows(finished_run / "episodes.csv")
    assert (result["status"], result["steps"]) == ("finished", 2048)
    assert result["steps_per_second"] > 2 * 2048 / result["seconds"]
    order = [(int(row["step"]), int(row["seed"])) for row in episodes]
    assert order == sorted(order)
    for seed in (3, 5):
        returns = [float(row["episode_return"]) for row in episodes if row["seed"] == str(seed)]
        evaluations = rows(finished_run / "evaluations.csv")
        evaluated = [
            float(row["episode_return"]) for row in evaluations if row["seed"] == str(seed)
        ]
        assert result["seeds"][str(seed)] == {
            "recent_return": pytest.approx(fmean(returns[-20:])),
            "evaluation_return": pytest.approx(fmean(evaluated[-3:])),
            "fingerprint": fingerprint(jaxrl.load_policy(finished_run, seed).params),
        }
    assert len(set(fingerprints(finished_run).values())) == 2


def test_an_interval_fires_at_the_first_update_past_it(finished_run):
    logged = [384, 640, 1024, 1280, 1536, 1920, 2048]
    assert steps_in(finished_run / "metrics.csv") == logged
    assert steps_in(finished_run / "evaluations.csv") == [1024] * 3 + [2048] * 3
    assert steps_in(finished_run / "fingerprints.csv") == [512, 1024, 1536, 2048]


def test_tensorboard_reads_what_metrics_csv_holds(finished_run):
    metrics = [row for row in rows(finished_run / "metrics.csv") if row["seed"] == "5"]
    assert list(metrics[0])[:4] == ["seed", "step", "seconds", "steps_per_second"]
    events = scalars(finished_run, 5)
    for name in ("entropy", "policy_loss", "explained_variance", "kl", "clip_fraction"):
        assert events[name] == [(int(r["step"]), pytest.approx(float(r[name]))) for r in metrics]


def test_intervals_change_neither_weights_nor_episodes(finished_run, tmp_path):
    config = small_config(log_every=1, checkpoint_every=900, eval_every=0)
    jaxrl.run(config, seeds=[3, 5], out=tmp_path)
    assert fingerprints(tmp_path) == fingerprints(finished_run)
    assert rows(tmp_path / "episodes.csv") == rows(finished_run / "episodes.csv")


def test_the_best_checkpoint_is_kept_beside_the_newest(tmp_path):
    def fading(settings):
        """Pays less at every step, so the first checkpoint is the best."""
        env = probes.late_reward(settings)

        def reset(key):
            state, timestep = env.reset(key)
            return (state, 1.0), timestep

        def step(state, action):
            inner, timestep = env.step(state[0], action)
            return (inner, 0.99 * state[1]), timestep._replace(reward=timestep.reward * state[1])

        return env._replace(reset=reset, step=step)

    jaxrl.run(
        small_config(checkpoint_seconds=1e-9, log_every=128, total_steps=640, keep_checkpoints=2),
        out=tmp_path,
        env=fading,
    )
    assert Checkpoints(tmp_path / "checkpoints").steps() == [640, 512, 128]
    assert jaxrl.load_policy(tmp_path, checkpoint="best", env=fading).step == 128
    assert steps_in(tmp_path / "fingerprints.csv", 0) == [128, 256, 384, 512, 640]


def test_a_run_stops_once_twenty_episodes_average_the_target(tmp_path):
    # Two environments end 16 episodes in an update, and each scores exactly 1. A chunk has five.
    config = small_config(target_return=1, env__num_envs=2, agent__rollout_length=24)
    result = jaxrl.run(config, out=tmp_path / "met", env=probes.late_reward)
    assert (result["status"], result["steps"]) == ("finished", 5 * 48)
    config = small_config(target_return=1.01, total_steps=256)
    assert jaxrl.run(config, out=tmp_path / "unmet", env=probes.late_reward)["steps"] == 256


def test_evaluation_can_confirm_the_target_and_picks_the_best_checkpoint(tmp_path):
    def agent(config, env):
        """In training it is always right. In evaluation it is right only after its third update."""

        def act(updates, memory, timestep, key, step, explore):
            return (timestep.obs[:, -1] > 0) ^ ((explore != 2) & (updates != 3)) * 1, memory, ()

        return jaxrl.Agent(
            lambda key: 0.0, lambda x: x, lambda n: (), act, lambda x, *_: (x + 1, {})
        )

    def run(name, **settings):
        config = small_config(total_steps=640, **settings)
        return jaxrl.run(config, out=tmp_path / name, agent=agent, env=probes.match_the_cue)

    unconfirmed = run("training", target_return=1, eval_every=256)
    assert (unconfirmed["steps"], unconfirmed["seeds"]["0"]["evaluation_return"]) == (512, 0)
    confirmed = run("evaluation", target_return=1, eval_every=128, target_by="evaluation")
    assert (confirmed["steps"], confirmed["seeds"]["0"]["evaluation_return"]) == (384, 1)
    assert steps_in(tmp_path / "evaluation" / "metrics.csv", 0)[-1] == 384
    assert run("whole", eval_every=128, keep_checkpoints=1)["seeds"]["0"]["evaluation_return"] == 0
    assert Checkpoints(tmp_path / "whole" / "checkpoints").steps() == [640, 384]
