import json
import shutil

import atari as suite
import imageio.v3 as imageio
import numpy as np
import pytest
import scipy.stats
from common import rows, summary
from helpers import cli, contents, signal_in_update

import jaxrl
from jaxrl.config.files import to_toml
from jaxrl.reports import statistics
from jaxrl.reports.figures import mean_curve
from jaxrl.reports.references import ATARI_5, BASELINES
from jaxrl.reports.results import read_groups
from jaxrl.reports.statistics import estimate

RNG = np.random.default_rng


def write_run(folder, returns, status="finished", steps=1000, **settings):
    """A run's folder with these returns for each seed, an episode every 100 steps."""
    settings = {key.replace("__", "."): value for key, value in settings.items()}
    config = jaxrl.load_config("ppo/atari", {"seeds": [*returns], "total_steps": 1000} | settings)
    folder.mkdir(parents=True)
    (folder / "config.toml").write_text(to_toml(config))
    record = {"format": 1, "starts": [{"step": 0, "total_steps": config.total_steps}]}
    (folder / "run.json").write_text(json.dumps(record))
    (folder / "summary.json").write_text(json.dumps({"status": status, "steps": steps}))
    lines = [f"{s},{100 * i},{x},9\n" for s in returns for i, x in enumerate(returns[s], start=1)]
    (folder / "episodes.csv").write_text(
        "seed,step,episode_return,episode_length\n" + "".join(lines)
    )


@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (5, 3), (4, 5)])
def test_aggregates_match_scipy(shape):
    first, second = RNG(0).integers(6, size=(2, *shape)).astype(float)
    ours, theirs = dict(enumerate(first)), dict(enumerate(second))
    assert statistics.median(ours) == np.median(first.mean(1))
    trimmed = scipy.stats.trim_mean(first, 0.25, axis=None)
    assert statistics.interquartile_mean(ours) == pytest.approx(trimmed)
    wins = scipy.stats.mannwhitneyu(first, second, axis=1).statistic
    assert statistics.improvement(ours, theirs) == pytest.approx(wins.mean() / shape[1] ** 2)
    shares = statistics.profile(np.array([-1, 2, 5]), ours)
    np.testing.assert_allclose(shares, [1, (first > 2).mean(), 0])


def test_a_game_with_more_seeds_weighs_no_more():
    scores = {"few": np.zeros(1), "many": np.ones(7)}
    assert statistics.interquartile_mean(scores) == pytest.approx(0.5)
    assert statistics.profile(np.array([0.5]), scores) == 0.5


def test_the_bootstrap_draws_seeds_within_games_and_never_games():
    constant = estimate(statistics.mean, {"a": np.zeros(5), "b": np.full(5, 10.0)})
    assert tuple(constant) == (5, 5, 5)
    seeds = RNG(0).normal(size=(4, 100))
    _, low, high = estimate(statistics.mean, dict(enumerate(seeds)))
    assert high - low == pytest.approx(2 * 1.96 * seeds.std() / 20, rel=0.1)
    assert np.isnan(estimate(statistics.mean, {"a": np.ones(1)}).low)


def test_atari_5_follows_its_formula():
    scores = {game: np.array([0.99]) for game in ATARI_5} | {"DoubleDunk-v5": np.array([-3.0])}
    assert statistics.atari_5(scores) == pytest.approx((100**0.8974 - 1) / 100)


def test_a_report_has_scores_aggregates_and_pictures(tmp_path):
    runs, out = tmp_path / "runs", tmp_path / "out"
    for game in [*ATARI_5, "Pong-v5"]:
        random, human = BASELINES[game]
        for label, shares in {"good $_|": (1, 2), "poor": (0, 0.5)}.items():
            for seed, share in enumerate(shares):
                score = random + share * (human - random)
                returns = {seed: [-1e6, score - 1, score + 1]}
                write_run(runs / game / f"{label[0]}{seed}", returns, label=label, env__id=game)
    assert cli("report", runs, "--out", out, "--last", 2).status == 0

    shares = {round(float(row["human_normalized"]), 6) for row in rows(out / "scores.csv")}
    assert shares == {0, 0.5, 1, 2}
    values = {
        (x["label"][0], x["statistic"]): float(x["value"]) for x in rows(out / "aggregates.csv")
    }
    assert values["g", "median"] == pytest.approx(1.5)
    assert values["p", "interquartile mean"] == pytest.approx(0.25)
    assert values["p", "Atari-5"] == pytest.approx((26**0.9653 - 1) / 100)
    [pair] = rows(out / "improvement.csv")
    assert (pair["other"], pair["games"], pair["probability"]) == ("poor", "6", "1.0")
    assert "| *CleanRL DQN* | classic | 10,000,000 |  | 20.25 |" in (out / "report.md").read_text()
    assert all(
        imageio.imread(out / f"{x}.png").std() > 5 for x in ("curves", "aggregates", "profiles")
    )


def test_a_curve_averages_seeds_and_leaves_out_what_a_kill_left_behind(tmp_path):
    write_run(tmp_path / "run", {0: [0, 2, 1000], 1: [4, 10]}, "stopped", steps=250)
    with (tmp_path / "run" / "episodes.csv").open("a") as file:
        file.write("1,30")
    steps, curve = mean_curve(read_groups([tmp_path])["ppo/atari"]["Pong-v5"])
    assert (steps[0], steps[-1]) == (100, 250)
    assert (curve.value[0], curve.value[-1], curve.low[-1], curve.high[-1]) == (2, 4, 1, 7)


@pytest.mark.parametrize(
    ("returns", "other", "cause"),
    [
        ({1: [1]}, {"env__protocol": "sticky"}, "different protocols"),
        ({0: [1]}, {"env__protocol": "sticky", "env__id": "Qbert"}, "different protocols"),
        ({1: [1]}, {"total_steps": 2000}, "unequal budgets"),
        ({1: [1]}, {"status": "stopped", "steps": 500}, "unequal budgets"),
        ({0: [1]}, {}, "seed 0 twice"),
        ({1: []}, {}, "no episode"),
    ],
)
def test_what_cannot_be_pooled_is_refused(returns, other, cause, tmp_path):
    write_run(tmp_path / "a", {0: [1]})
    write_run(tmp_path / "b", returns, **other)
    status, _, err = cli("report", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "out")
    assert status == 2
    assert cause in err
    assert not (tmp_path / "out").exists()


def test_labels_on_other_terms_are_shown_but_not_compared(tmp_path):
    write_run(tmp_path / "a", {0: [1]})
    write_run(tmp_path / "b", {0: [1]}, label="sticky", env__protocol="sticky")
    write_run(tmp_path / "c", {1: [1]}, agent__gamma=0.5)
    status, _, err = cli("report", tmp_path, "--out", tmp_path / "out")
    assert status == 0
    assert "differ in agent.gamma" in err
    assert len(rows(tmp_path / "out" / "scores.csv")) == 3
    assert not rows(tmp_path / "out" / "improvement.csv")


def test_a_report_of_a_real_run_replaces_only_its_own_files(finished_run, tmp_path):
    report = ["report", finished_run, "--last", 20, "--out"]
    assert cli(*report, tmp_path / "a").status == cli(*report, tmp_path / "a").status == 0
    scores = {row["seed"]: float(row["score"]) for row in rows(tmp_path / "a" / "scores.csv")}
    expected = {seed: x["recent_return"] for seed, x in summary(finished_run)["seeds"].items()}
    assert scores == pytest.approx(expected)

    theirs = shutil.copytree(tmp_path / "a", tmp_path / "b")
    (theirs / "report.md").write_text("My own notes")
    before = contents(theirs)
    assert cli(*report, theirs).status == 2
    assert contents(theirs) == before
    assert "no run of an agent" in cli("report", theirs, "--out", tmp_path / "c").err


def test_the_parts_of_a_suite_cover_it_once(capsys):
    for part in range(4):
        words = f"ppo/pong dqn/atari --games atari57 --out x --list --part {part}/4"
        assert suite.main(words.split()) == 0
    folders = capsys.readouterr().out.split()
    assert len(folders) == len(set(folders)) == 2 * 57 * 3


@pytest.mark.slow
def test_a_stopped_suite_goes_on_and_can_be_reported(tmp_path):
    settings = "total_steps=1024 env.num_envs=2 env.frame_size=16 network.torso=mlp"
    words = [*f"ppo/pong {settings} --games breakout --seeds 0,1 --out".split(), str(tmp_path)]
    with signal_in_update(6), pytest.raises(SystemExit, match="143"):
        suite.main(words)
    first = contents(tmp_path / "ppo-pong/Breakout-v5/seed-0")
    assert suite.main(words) == 0
    assert contents(tmp_path / "ppo-pong/Breakout-v5/seed-0") == first
    assert cli("report", tmp_path, "--out", tmp_path / "report").status == 0
    assert [row["steps"] for row in rows(tmp_path / "report" / "scores.csv")] == ["1024"] * 2
