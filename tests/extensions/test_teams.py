"""Games of several players, and a learner for each."""

import jax.numpy as jnp
import numpy as np
import probes
import pytest
from helpers import cli, outcome, play, random_actions, signal_in_update
from learners import KEY, config_for, trained

import jaxrl
from benchmarks.common import rows, words
from jaxrl.extensions.teams import explore, spread
from jaxrl.runs.storage import slices


def test_particles_pay_for_uncovered_landmarks_together_and_for_collisions_alone():
    places = jnp.array([[0, 0], [0.2, 0], [1, 1]], float)
    world = spread.World(places, jnp.zeros((3, 2)), jnp.array([[0, 0], [1, 0.5], [1, 1]], float))
    _, reward = spread.move(world, jnp.zeros((3, 2)))
    np.testing.assert_allclose(reward, [-1.5, -1.5, -0.5])
    moved, _ = spread.move(world, spread.PUSHES[[0, 2, 3]])
    np.testing.assert_allclose(moved.places - places, [[0, 0], [0.05, 0], [0, -0.05]], atol=1e-6)
    np.testing.assert_allclose(spread.observe(world)[1, -4:], [0.8, 1, -0.2, 0], atol=1e-6)


def test_explorers_keep_off_the_walls_and_score_the_share_visited():
    env = jaxrl.make_env("Explore", 24)
    state, steps = play(env, env.reset(KEY)[0], random_actions(env, explore.STEPS))
    walls, visited, _ = state.position
    assert steps.last[-1].all()
    assert not (walls & visited).any()
    share = (visited.sum((1, 2)) - 1) / ((~walls).sum((1, 2)) - 1)
    np.testing.assert_allclose(steps.reward.sum(0).reshape(8, 3).mean(1), share, atol=1e-5)
    assert (steps.obs[:, :, 2, 2] >= 1).all()  # Its own cell is open, visited and occupied.


@pytest.mark.parametrize("id", ["Spread", "Explore"])
def test_a_games_players_share_its_screen(id):
    env = jaxrl.make_env(id, 4, players=2)
    screens = env.render(env.reset(KEY)[0])
    assert screens.dtype == np.uint8
    assert [np.array_equal(screens[0], screen) for screen in screens] == [True, True, False, False]


def opposite_tastes(settings):
    """Two players see the same, and are paid for different actions."""
    env = probes.match_the_cue(settings)

    def step(state, actions):
        return env.step(state, actions ^ (jnp.arange(env.num_envs) % 2))

    return env._replace(step=step, players=2)


@pytest.mark.parametrize(
    ("agent", "independent", "score"), [("a2c", True, 1), ("dqn", True, 1), ("a2c", False, 0.5)]
)
@pytest.mark.slow
def test_only_independent_learners_can_differ(agent, independent, score):
    policy, metrics = trained(config_for(agent, agent__independent=independent), opposite_tastes)
    returns = jaxrl.evaluate(policy, 200)
    assert returns.shape == (200,)
    assert returns.mean() == pytest.approx(score, abs=0.08)
    both = (metrics["return/player_0"] + metrics["return/player_1"]) / 2
    np.testing.assert_allclose(both, metrics["episode_return"], atol=1e-5)


@pytest.mark.slow
def test_independent_replay_resumes_and_logs_games_and_players(tmp_path, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_BYTES", 1000)
    short = {"total_steps": 960, "log_every": 480, "env.num_envs": 6, "network.hidden_sizes": 8}
    short |= {"agent.buffer_size": 200, "agent.learning_starts": 50, "agent.batch_size": 8}
    train = ["train", "ddpg/spread", *words(short), "--out"]
    assert cli(*train, tmp_path / "whole").status == 0
    with signal_in_update(20):
        assert cli(*train, tmp_path / "broken").status == 143
    assert cli(*train, tmp_path / "broken").status == 0
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")

    games = [float(row["episode_return"]) for row in rows(tmp_path / "whole/episodes.csv")]
    last = rows(tmp_path / "whole/metrics.csv")[-1]
    assert len(games) == 12
    by_player = [float(last[f"return/player_{index}"]) for index in range(3)]
    assert np.mean(by_player) == pytest.approx(np.mean(games[6:]), rel=1e-5)


def test_rows_that_do_not_make_whole_games_are_refused(tmp_path):
    for given, cause in [
        (["a2c/spread", "env.num_envs=8"], "a multiple of env.players = 3"),
        (["a2c/cartpole", "agent.independent=true"], "CartPole-v1 has one"),
    ]:
        result = cli("train", *given, "--out", tmp_path / "run")
        assert result.status == 2
        assert cause in result.err
