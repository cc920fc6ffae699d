import json
import shutil
import subprocess

import imageio.v3 as imageio
import numpy as np
import pytest
import scipy.stats
from helpers import cli, contents

import jaxrl
from benchmarks.common import rows, summary
from jaxrl.config.files import to_toml
from jaxrl.reports import figures, statistics
from jaxrl.reports.analysis import Analysis
from jaxrl.reports.curves import aggregate_curve, mean_curve
from jaxrl.reports.latex_text import literal
from jaxrl.reports.references import ATARI_5, BASELINES
from jaxrl.reports.results import read_groups
from jaxrl.reports.statistics import estimate
from jaxrl.runs.storage.checkpoints import FORMAT

RNG = np.random.default_rng


def write_run(
    folder, returns, status="finished", steps=1000, evaluations=(), record=(), **settings
):
    """A run's folder with these returns for each seed, an episode every 100 steps."""
    settings = {key.replace("__", "."): value for key, value in settings.items()}
    config = jaxrl.load_config("ppo/atari", {"seeds": [*returns], "total_steps": 1000} | settings)
    folder.mkdir(parents=True)
    (folder / "config.toml").write_text(to_toml(config))
    starts = [{"step": 0, "total_steps": config.total_steps}]
    record = dict(record, format=FORMAT, starts=starts)
    if "env.mode" in settings:
        record["game"] = [config.env.id, str(config.env.rules)]
    (folder / "run.json").write_text(json.dumps(record))
    (folder / "summary.json").write_text(json.dumps({"status": status, "steps": steps}))
    training = [(s, 100 * i, x) for s in returns for i, x in enumerate(returns[s], start=1)]
    for name, episodes in {"episodes.csv": training, "evaluations.csv": evaluations}.items():
        lines = "".join(f"{seed},{step},{x},9\n" for seed, step, x in episodes)
        (folder / name).write_text("seed,step,episode_return,episode_length\n" + lines)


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


def test_there_is_no_interval_where_any_game_has_one_seed():
    one, two = np.ones(1), np.array([0.0, 4.0])
    np.testing.assert_equal(estimate(statistics.mean, {"a": one}), (1, np.nan, np.nan))
    np.testing.assert_equal(estimate(statistics.mean, {"a": one, "b": two}), (1.5, np.nan, np.nan))
    assert np.isnan(estimate(statistics.improvement, {"a": two}, {"a": one}).low)


def test_atari_5_follows_its_formula():
    scores = {game: np.array([0.99]) for game in ATARI_5} | {"DoubleDunk-v5": np.array([-3.0])}
    assert statistics.atari_5(scores) == pytest.approx((100**0.8974 - 1) / 100)


@pytest.mark.slow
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
    assert values["p", "mean"] == pytest.approx(0.25)
    assert values["p", "optimality gap"] == pytest.approx(0.75)
    assert values["g", "optimality gap"] == pytest.approx(0)
    assert "*CleanRL" not in (out / "report.md").read_text()
    assert r"{good \$\_\textbar{}} & 6 & 1.500" in (out / "aggregates.tex").read_text()
    assert "{Pong} & $-$20.7 & 14.6 & 32.2 & $-$11.9" in (out / "scores.tex").read_text()
    assert (out / "aggregate-curves.pdf").read_bytes().startswith(b"%PDF")
    assert all(
        imageio.imread(out / f"{x}.png").std() > 5 for x in ("curves", "aggregates", "profiles")
    )


def test_a_curve_averages_seeds_and_leaves_out_what_a_kill_left_behind(tmp_path):
    write_run(tmp_path / "run", {0: [0, 2, 1000], 1: [4, 10]}, "stopped", steps=250)
    with (tmp_path / "run" / "episodes.csv").open("a") as file:
        file.write("1,30")
    steps, curve = mean_curve(read_groups([tmp_path], 100, None)["ppo/atari"]["Pong-v5"])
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
        ({1: [1]}, {"env__mode": 1}, "classic mode=1"),
        ({1: [1]}, {"agent__gamma": 0.5}, "agent.gamma (0.99 and 0.5)"),
        ({1: [1]}, {"init_from": "other"}, "init_from (none and other)"),
        ({1: [1]}, {"agent__max_grad_norm": None}, "agent.max_grad_norm"),
        ({1: [1]}, {"env__id": "Qbert", "env__frame_size": 42}, "env.frame_size"),
        ({1: [1]}, {"record": {"factories": {"optimizer": "mine"}}}, "optimizer="),
        ({1: [1]}, {"record": {"code": {"the source of mine": "new"}}}, "the source of mine"),
        ({1: [1], 2: []}, {}, "seed 2 of"),
    ],
)
def test_what_cannot_be_pooled_is_refused(returns, other, cause, tmp_path):
    write_run(tmp_path / "a", {0: [1]}, record={"code": {"the source of mine": "old"}})
    write_run(tmp_path / "b", returns, **other)
    status, _, err = cli("report", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "out")
    assert status == 2
    assert cause in err
    assert not (tmp_path / "out").exists()


def test_labels_on_other_terms_are_marked_and_not_compared(tmp_path, undrawn):
    write_run(tmp_path / "a", {0: [1]}, label="a")
    write_run(tmp_path / "b", {0: [1]}, label="b", env__protocol="sticky")
    write_run(tmp_path / "c", {0: [1]}, label="c", env__observation="ram")
    _, page, _ = reported(tmp_path)
    aggregates = rows(tmp_path / "out" / "aggregates.csv")
    notes = {row["label"]: row["note"] for row in aggregates}
    assert notes == {"a": "", "b": "under sticky", "c": "from RAM"}
    assert "| 1.00 | from RAM |" in page
    assert "{c}$^{2}$" in (tmp_path / "out" / "scores.tex").read_text()
    assert not rows(tmp_path / "out" / "improvement.csv")


def test_the_default_score_is_of_the_last_tenth_and_labels_sort_by_number(tmp_path, undrawn):
    for label in ("n=10", "n=2", "n=3e-05"):
        write_run(tmp_path / label, {0: [*range(30)]}, steps=3000, total_steps=3000, label=label)
    (tmp_path / "n=2").rename(linked := tmp_path.with_name(f"{tmp_path.name}-linked"))
    (tmp_path / "link").symlink_to(linked)
    scores = [(row["label"], row["score"]) for row in reported(tmp_path)[0]]
    assert scores == [("n=3e-05", "28.0"), ("n=2", "28.0"), ("n=10", "28.0")]


def test_any_label_is_ascii_that_pdflatex_takes(tmp_path, undrawn):
    assert literal("λ=0.9 Δé") == r"{$\lambda$=0.9 $\Delta$\'{e}}"
    letters = [*range(0x20, 0x7F), *range(0xA1, 0x180), *range(0x391, 0x3CA), 0x2264, 0x4E2D]
    write_run(tmp_path / "a", {0: [1]}, label="".join(map(chr, letters)), env__observation="ram")
    reported(tmp_path)
    assert (tmp_path / "out" / "scores.tex").read_bytes().isascii()
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    paper += r"\input{scores}\input{aggregates}\end{document}"
    compiled = subprocess.run(["pdflatex", "-halt-on-error", paper], cwd=tmp_path / "out")
    assert compiled.returncode == 0


def test_a_report_of_a_real_run_replaces_only_its_own_files(finished_run, tmp_path):
    report = ["report", finished_run, "--last", 20, "--out"]
    assert cli(*report, tmp_path / "a").status == cli(*report, tmp_path / "a").status == 0
    scores = {row["seed"]: float(row["score"]) for row in rows(tmp_path / "a" / "scores.csv")}
    expected = {seed: x["recent_return"] for seed, x in summary(finished_run)["seeds"].items()}
    assert scores == pytest.approx(expected)

    older = shutil.copytree(tmp_path / "a", tmp_path / "older")
    mark, _, rest = (older / "report.md").read_text().split("\n", 2)
    (older / "report.md").write_text(f"{mark}\n{rest}")
    assert "curves.pdf is not from jaxrl report" in cli(*report, older).err

    theirs = shutil.copytree(tmp_path / "a", tmp_path / "b")
    (theirs / "report.md").write_text("My own notes")
    before = contents(theirs)
    assert cli(*report, theirs).status == 2
    assert contents(theirs) == before
    assert "no run of an agent" in cli("report", theirs, "--out", tmp_path / "c").err


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(figures, "files", lambda analysis: {})


def reported(folder, *words):
    status, _, err = cli("report", folder, "--out", folder / "out", *words)
    assert status == 0, err
    return rows(folder / "out" / "scores.csv"), (folder / "out" / "report.md").read_text(), err


def write_100k(folder, game, score):
    settings = {"env__id": game, "env__protocol": "atari100k", "eval_every": 50_000}
    evaluations = [(0, 50_000, -99), (0, 100_000, score - 1), (0, 100_000, score + 1)]
    write_run(
        folder, {0: [0.00123]}, "finished", 100_000, evaluations, total_steps=100_000, **settings
    )


def test_atari_100k_is_scored_by_its_last_evaluation_beside_those_of_its_budget(tmp_path, undrawn):
    write_100k(tmp_path / "a", "Pong", 7)
    [row], page, _ = reported(tmp_path)
    assert (row["score"], row["scored_by"]) == ("7.0", "evaluation")
    assert "| *SPR* | atari100k | 100,000 |  | evaluation | -5.40 |" in page
    assert "*Dopamine" not in page
    [row], page, _ = reported(tmp_path, "--score", "training")
    assert row["scored_by"] == "training"
    assert "| training | 0.00123 | a training score beside evaluations |" in page


def test_a_users_baselines_join_the_aggregates_only_with_every_game(tmp_path, undrawn):
    for game in ("Pong", "Boxing"):
        write_100k(tmp_path / game, game, 1)
    header = "\ufeffagent, env, steps, protocol, scored_by, score\r\n"
    lines = [("Whole", "pong", 14.6), ("Whole", "Boxing-v5", 12.1), ("Part", "Pong-v5", 3)]
    file = tmp_path / "mine.csv"
    file.write_text(
        header + "".join(f"{a},{g},100k,Atari 100K,Training,{x}\r\n" for a, g, x in lines)
    )
    _, page, _ = reported(tmp_path, "--baselines", file)
    assert "| *Part* | atari100k | 100,000 |  | training | 3.00 |" in page
    means = {
        x["label"]: x["value"]
        for x in rows(tmp_path / "out" / "published-aggregates.csv")
        if x["statistic"] == "mean"
    }
    assert float(means["Whole"]) == pytest.approx(1)
    assert "Part" not in means

    file.write_text(header + "Mine,Pong,1M,sticky,training,3")
    page = reported(tmp_path, "--baselines", file)[1]
    assert "| *Mine* | Pong-v5 | sticky | 1,000,000 | training | 3.00 |" in page
    for slip, cause in [("Pnog,1M,sticky", "'Pnog'"), ("Pong,1M,stick", "did you mean 'sticky'")]:
        file.write_text(header + f"Mine,{slip},training,3")
        assert cause in cli("report", tmp_path, "--out", tmp_path, "--baselines", file).err
    file.write_text(header + "Mine,Pong,1M,sticky,training,3,5")
    assert (
        "row 1 has more cells"
        in cli("report", tmp_path, "--out", tmp_path, "--baselines", file).err
    )


def test_the_curve_by_seconds_follows_each_runs_clock(tmp_path):
    write_run(tmp_path / "a", {0: [14.6] * 10})
    (tmp_path / "a" / "metrics.csv").write_text("seed,step,seconds\n0,50,20\n0,1000,39\n")
    games = read_groups([tmp_path], 100, None)["ppo/atari"]
    seconds, curve = aggregate_curve(games, "seconds")
    np.testing.assert_allclose(curve.value, seconds >= 21)


def test_an_interval_is_drawn_at_its_own_width(tmp_path):
    write_run(tmp_path / "a", {0: [-20.7], 1: [14.6]})
    figure = figures.aggregates(Analysis(read_groups([tmp_path], 100, None), {}, 100))
    [bar] = figure.axes[0].patches
    assert (bar.get_x(), bar.get_width(), bar.get_edgecolor()[3]) == pytest.approx((0, 1, 0))


def test_a_score_without_an_interval_is_a_dot_in_its_colour(tmp_path):
    write_run(tmp_path / "a", {0: [14.6]})
    figure = figures.aggregates(Analysis(read_groups([tmp_path], 100, None), {}, 100))
    [dot] = figure.axes[0].lines
    assert (*dot.get_xdata(), dot.get_color()) == (pytest.approx(1), "C0")


@pytest.mark.slow
def test_a_wrapped_game_keeps_its_normalised_score(tmp_path, undrawn):
    def wrapped(settings):
        return jaxrl.make_env("Pong", settings.num_envs, observation="ram", max_episode_steps=9)

    config = jaxrl.load_config("a2c/cartpole", {"total_steps": 400})
    jaxrl.run(config, env=wrapped, out=tmp_path / "run")
    [row], _, _ = reported(tmp_path)
    assert (row["game"], row["protocol"]) == ("Pong-v5", "classic max_episode_steps=9")
    assert float(row["human_normalized"]) == pytest.approx(20.7 / 35.3)
