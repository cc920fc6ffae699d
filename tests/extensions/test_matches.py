import json

import imageio.v2 as imageio
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import cli, fingerprints, signal_in_update, small_config

import jaxrl
from jaxrl.extensions.selfplay import standings
from jaxrl.extensions.selfplay.matches import Match, Result, built_in_player, trained_player
from jaxrl.training import evaluation

KEY = jax.random.key(0)


def match(*words):
    result = cli("match", *words, "--json")
    assert result.status == 0, result.err
    return json.loads(result.out)


@pytest.mark.slow
def test_the_scripted_player_is_level_with_itself(monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_ENVS", 100)
    scripted = built_in_player("scripted")
    wins, losses, _ = Match(scripted, scripted, 800).play(KEY)[0]
    assert wins + losses > 300
    assert abs(wins - losses) < 3 * np.sqrt(wins + losses)


def test_the_scripted_player_beats_the_random_one_and_a_rally_is_recorded(tmp_path):
    result = match("scripted", "random", "--episodes", 201, "--video", tmp_path / "rally.gif")
    assert result["wins"] + result["losses"] + result["draws"] == 201
    assert 0.9 < result["interval"][0] < result["win_rate"] == result["wins"] / 201
    frames = imageio.mimread(tmp_path / "rally.gif")
    assert len(frames) > 10
    assert frames[0].shape[:2] == (200, 200)


def test_a_policy_plays_as_well_on_the_right_as_on_the_left():
    def follow(params, memory, timestep, *_):
        own, _, x, y, previous_x, _ = timestep.obs.T
        # It needs both its own paddle and the ball's way to be right.
        return jnp.where(x > previous_x, 0, jnp.where(y < own, 1, 2)), memory, ()

    agent = jaxrl.Agent(None, None, lambda n: (), follow, None)
    follower = trained_player(jaxrl.load_config("ppo/duel"), agent, ((), 0))
    left, right = Match(follower, built_in_player("random"), 200).play(KEY)
    assert min(left.wins, right.wins) > 85


@pytest.mark.slow
def test_runs_with_other_views_resume_and_meet_in_a_round_robin(tmp_path):
    config = small_config(env__id="DuelPong", total_steps=512, network__memory="lstm")
    numbers, broken, pixels = (tmp_path / name for name in ("numbers", "broken", "pixels"))
    jaxrl.run(config, out=numbers)
    with signal_in_update(2):
        assert cli("train", numbers / "config.toml", "--out", broken).status == 143
    assert cli("resume", broken).status == 0
    assert fingerprints(broken) == fingerprints(numbers)

    view = ["env.id=DuelPong", "env.observation=pixels", "env.frame_size=10"]
    short = ["total_steps=256", "agent.learning_starts=128", "agent.buffer_size=512"]
    assert cli("train", "dqn/cartpole", *view, *short, "--out", pixels).status == 0
    result = match(numbers, "scripted", pixels, "--episodes", 8)
    assert [x["wins"] + x["losses"] + x["draws"] for x in result["matches"]] == [8, 8, 8]
    assert result["players"][np.argmax(result["elo"])] == "scripted"


def test_players_that_cannot_play_are_refused_with_the_cause(finished_run, tmp_path):
    for words, cause in [
        (["scripted"], "at least two players"),
        (["scripted", tmp_path / "gone"], "gone is not a run's folder"),
        ([finished_run, "random"], "was trained on CartPole-v1"),
        ([f"{tmp_path}@best", "random"], "@best is not a run's folder"),
        (["random"] * 3 + ["--video", tmp_path / "a.mp4"], "records one match"),
    ]:
        result = cli("match", *words)
        assert result.status == 2
        assert cause in result.err


def test_ratings_are_400_apart_for_odds_of_ten_to_one():
    # With the added draw, these are odds of 10, 100 and 10.
    results = {(0, 1): Result(9, 0, 1), (0, 2): Result(99, 0, 1), (1, 2): Result(99, 9, 1)}
    np.testing.assert_allclose(standings.ratings(3, results), [1900, 1500, 1100], atol=0.1)
    lines = standings.as_text(["c", "b", "a"], {p: r.reversed() for p, r in results.items()})
    assert [line.split() for line in lines.splitlines()[1:4]] == [
        ["1", "a", "1900", "99-9-1", "99-0-1"],
        ["2", "b", "1500", "9-99-1", "9-0-1"],
        ["3", "c", "1100", "0-99-1", "0-9-1"],
    ]


def test_the_interval_is_wilsons_and_a_draw_is_no_win():
    assert standings.win_rate(Result(8, 1, 1))["interval"] == pytest.approx([0.4902, 0.9433], 1e-3)
    assert standings.as_text(["a", "b"], {(0, 1): Result(8, 1, 1)}).splitlines() == [
        "a against b: 8 won, 1 lost, 1 drawn",
        "win rate 80.0% (95% interval 49.0% to 94.3%)",
    ]
