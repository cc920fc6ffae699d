"""Teachers, and runs that start from another's weights."""

import shutil

import jax
import numpy as np
import pytest
from helpers import cli, identical, small_config
from learners import collected

import jaxrl
from jaxrl.core.errors import InputError
from jaxrl.extensions.selfplay.duel import views
from jaxrl.runs.loading import open_loop

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def player(tmp_path_factory):
    """A student of the scripted player, who sees the six numbers."""
    folder = tmp_path_factory.mktemp("player") / "run"
    config = small_config(
        env__id="DuelPong",
        env__num_envs=32,
        total_steps=60_000,
        checkpoint_every=30_000,
        agent__teacher="scripted",
        agent__learning_rate=0.02,
        agent__normalize_rewards=True,
        network__normalize_observations=True,
    )
    jaxrl.run(config, out=folder)
    return folder


def borrower(player, **changes):
    return small_config(
        env__id="DuelPong",
        total_steps=256,
        init_from=str(player),
        network__normalize_observations=True,
        **changes,
    )


@pytest.mark.slow
def test_a_student_learns_its_teachers_play(player):
    policy = jaxrl.load_policy(player)
    _, timestep = jaxrl.make_env("DuelPong", 2).reset(KEY)
    ball_above_and_below = np.array([[0, 0, 0, y, 0.04, y] for y in (-0.4, 0.4)], np.float32)
    action, _ = policy.act({}, timestep._replace(obs=ball_above_and_below), KEY, greedy=True)
    assert action.tolist() == [1, 2]


@pytest.mark.parametrize("pool", [None, "random,self"])
@pytest.mark.slow
def test_a_pixel_student_is_advised_from_the_numbers_of_its_own_games(player, pool):
    settings = {"agent.teacher": str(player), "env.num_envs": 8, "env.pool": pool}
    loop = open_loop(jaxrl.load_config("ppo/duel-pixels", settings | {"env.frame_size": 16}))
    state, rollout = collected(loop, jax.jit(loop.init)(KEY))
    rallies = (state.env.game.courts if pool else state.env.game).position
    numbers = jax.vmap(views.numbers)(rallies)
    seen = state.timestep._replace(obs=numbers)
    expected, _ = jaxrl.load_policy(player).act({}, seen, KEY, greedy=True)
    advice = rollout.timesteps.info["advice"]
    assert np.array_equal(advice[-1], expected)
    assert rollout.timesteps.obs.shape == (65, 8, 16, 16, 4)
    assert (advice[:-1] != rollout.actions).mean() > 0.5


@pytest.mark.slow
def test_a_run_starts_from_anothers_weights_and_resumes_without_it(player, tmp_path):
    theirs = jaxrl.load_policy(player).params["inner"]
    assert identical(jaxrl.make_trainer(borrower(player)).init(KEY).params, theirs)

    source = shutil.copytree(player, tmp_path / "source")
    jaxrl.run(borrower(source, network__freeze_torso=True), out=tmp_path / "run")
    shutil.rmtree(source)
    assert cli("resume", tmp_path / "run", "total_steps=512").status == 0
    ours = jaxrl.load_policy(tmp_path / "run").params
    assert identical(ours["seen"], theirs["seen"])
    assert identical(ours["params"]["actor_torso"], theirs["params"]["actor_torso"])
    assert not identical(ours["params"]["policy"], theirs["params"]["policy"])


def test_a_torso_passes_to_another_kind_of_agent_and_its_target(player):
    network = dict(borrower(player).network)
    overrides = {"env.id": "DuelPong", "init_from": f"{player}@best", "network": network}
    learner = (
        jaxrl.make_trainer(jaxrl.load_config("dqn/cartpole", overrides)).init(KEY).agent.learner
    )
    theirs = jaxrl.load_policy(player, checkpoint="best").params["inner"]["params"]["actor_torso"]
    assert identical(learner.params["params"]["torso"], theirs)
    assert identical(learner.target["params"]["torso"], theirs)


def test_what_does_not_fit_is_refused_with_the_cause(player, finished_run, tmp_path):
    with pytest.raises(InputError, match=r"network\.activation is tanh in .* and relu here"):
        jaxrl.make_train(borrower(player, network__activation="relu"))
    for words, cause in [
        (["ppo/duel", f"init_from={tmp_path}/gone"], "gone is not a run's folder"),
        (["ppo/duel", "network.freeze_torso=true"], "does nothing with init_from"),
        (["ppo/duel", f"agent.teacher={finished_run}"], "was trained on CartPole-v1"),
        (["ppo/duel", "agent.teacher=scripted", "env.can_stay=false"], "needs env.can_stay"),
        (["ppo/cartpole", "agent.teacher=scripted"], "needs the built-in DuelPong"),
        (
            [finished_run / "config.toml", "env.id=Acrobot-v1", f"init_from={finished_run}"],
            "torso has other shapes",
        ),
    ]:
        result = cli("train", *words, "--out", tmp_path / "run")
        assert result.status == 2
        assert cause in result.err
        assert not (tmp_path / "run").exists()
