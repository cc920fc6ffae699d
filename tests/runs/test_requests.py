"""A result belongs to the settings and the code that were asked for."""

import functools
import importlib
import shutil

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import probes
import pytest
from helpers import SMALL, cli, contents, small_config
from learners import KEY

import jaxrl
from benchmarks.common import rows, summary, words
from jaxrl.runs.code import identify
from jaxrl.suite import jobs

RATE = 0.1
PLUGIN = """import jaxrl

@jaxrl.register("agent", "{name}", extends="ppo")
def make(config, env):
    if config.env.id == "Acrobot-v1":
        raise ValueError("a bug that only one game meets")
    return jaxrl.make_agent(config, env)
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def digest(factory):
    return identify(small_config().with_factories(optimizer=factory))["optimizer="]


def closing_over(value):
    return lambda config: optax.sgd(value)


class Scaled:
    def __init__(self, rate):
        self.rate = rate

    def __call__(self, config):
        return optax.sgd(self.rate)


@pytest.mark.parametrize(
    "make",
    [
        closing_over,
        Scaled,
        lambda x: Scaled(x).__call__,
        lambda x: functools.partial(closing_over, value=x),
        lambda x: lambda config, rate=x: optax.sgd(rate),
        lambda x: closing_over(optax.linear_schedule(x, 0, 10)),
        lambda x: closing_over({"rates": [np.array([x])]}),
        lambda x: closing_over(jnp.array(x)),
        lambda x: closing_over(jax.jit(closing_over(x))),
        lambda x: closing_over(nn.Dropout(x)),
        lambda x: eval(f"lambda config: optax.sgd({x})"),
        lambda x: eval("lambda config: helper()", {"helper": eval(f"lambda: {x}")}),
    ],
)
def test_a_factory_is_known_by_all_that_it_reaches(make):
    assert digest(make(0.5)) == digest(make(0.5)) != digest(make(0.25))


def test_a_global_counts_only_if_the_factory_names_it(monkeypatch):
    factories = (lambda config: optax.sgd(RATE), lambda config: optax.sgd(config.RATE))
    before = list(map(digest, factories))
    monkeypatch.setitem(globals(), "RATE", 0.2)
    assert [x == digest(f) for x, f in zip(before, factories, strict=True)] == [False, True]


@pytest.mark.slow
def test_each_trial_has_its_own_result_and_finds_it_again():
    def trial(rate, steps=128, **more):
        config = small_config(total_steps=steps)
        return jaxrl.run(config, optimizer=closing_over(rate), **more)

    first, second, longer = trial(0.1), trial(0.2), trial(0.1, 256)
    assert len({x["seeds"]["0"]["fingerprint"] for x in (first, second, longer)}) == 3
    assert [trial(0.1), trial(0.2), trial(0.1, 256)] == [first, second, longer]
    assert trial(0.1, 256, out="fresh")["seeds"] == longer["seeds"]
    with pytest.raises(ValueError, match="optimizer= has changed"):
        trial(0.2, 256, out="fresh")


def test_only_resume_extends_a_run(finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    train = ["train", run / "config.toml", "total_steps=2176", "--out", run]
    for lengths in ("2048 there", "2048 and then 2176 there"):
        before = contents(run)
        status, _, err = cli(*train)
        assert (status, f"total_steps was {lengths}" in err, contents(run)) == (2, True, before)
        assert jaxrl.resume(run, {"total_steps": 2176})["steps"] == 2176


@pytest.mark.parametrize("word", ["eval_episodes=4", "eval_max_steps=5", "eval_every=0"])
def test_a_finished_run_does_not_pass_its_evaluation_off_as_another(word, finished_run):
    status, _, err = cli("resume", finished_run, word)
    assert (status, word.partition("=")[0] in err) == (2, True)


def plugin_file(folder, name):
    (path := folder / f"{name}.py").write_text(PLUGIN.format(name=name))
    importlib.invalidate_caches()
    return path


@pytest.mark.slow
def test_an_edited_plug_in_goes_on_only_once_the_edit_is_accepted(tmp_path):
    plugin = plugin_file(tmp_path, "edited")
    suite = ["suite", "ppo/cartpole", *words(SMALL | {"total_steps": 128}), "agent.name=edited"]
    suite += ["--plugin", plugin, "--out", "runs", "--seeds"]
    assert cli(*suite, 0).status == 0
    plugin.write_text(plugin.read_text() + "# Another loss.\n")
    run, before = tmp_path / "runs/edited-cartpole/CartPole-v1/seed-0", contents(tmp_path / "runs")
    for command in ([*suite, 1], ["resume", run, "total_steps=256"]):
        status, _, err = cli(*command)
        assert (status, "the source of edited has changed" in err) == (2, True)
    assert contents(tmp_path / "runs") == before
    assert cli(*suite, 1, "--accept-changes").status == 0
    assert cli(*suite, "0,1").status == 0


@pytest.mark.slow
def test_a_suite_trains_what_it_checked_and_outlives_a_runs_error(tmp_path, monkeypatch):
    file, train = tmp_path / "mine.toml", jobs._train
    file.write_text('total_steps = 128\n[agent]\nname = "picky"\nlearning_rate = 0.125\n')

    def edit_and_train(*arguments):
        file.write_text(file.read_text().replace("0.125", "0.5"))
        return train(*arguments)

    monkeypatch.setattr(jobs, "_train", edit_and_train)
    settings = words({"env.backend": "jax", "env.num_envs": 1, "network.hidden_sizes": 2})
    plugin, games = plugin_file(tmp_path, "picky"), ["--games", "Acrobot,CartPole", "--seeds", 0]
    status, out, err = cli("suite", file, *settings, *games, "--plugin", plugin, "--out", "runs")
    assert (status, "1 of 2 runs" in out, "only one game meets" in err) == (1, True, True)
    trained = jaxrl.load_config("runs/mine/CartPole-v1/seed-0/config.toml")
    assert trained.agent.learning_rate == 0.125


def test_a_gymnasium_game_of_the_users_is_part_of_the_runs_code():
    import gridworld  # noqa: F401

    code = identify(small_config(env__id="gymnasium:Gridworld-v0"))
    assert code.keys() == {"the source of gridworld", "the code of gymnasium:Gridworld-v0"}


@pytest.mark.slow
def test_an_unset_limit_stays_unset_on_resuming():
    config = small_config(total_steps=256, agent__max_grad_norm=None)
    jaxrl.run(config, out="run", callback=lambda metrics: True)
    assert jaxrl.resume("run")["seeds"] == jaxrl.run(config, out="whole")["seeds"]


@pytest.mark.parametrize(
    ("preset", "key"),
    [
        ("ppo/cartpole", "learning_rate"),
        ("ppo/cartpole", "weight_decay"),
        ("dqn/cartpole", "adam_epsilon"),
        ("sac/pendulum", "critic_learning_rate"),
    ],
)
def test_a_key_that_the_users_optimiser_ignores_is_refused(preset, key):
    def reading(config):
        return optax.sgd(lambda count: getattr(config.agent, key))

    config = jaxrl.load_config(preset, {f"agent.{key}": 0.5})
    jaxrl.make_train(config, optimizer=reading)
    with pytest.raises(ValueError, match=f"agent.{key} does nothing"):
        jaxrl.make_train(config, optimizer=closing_over(0.1))


def test_a_rate_that_is_read_from_another_config_cannot_be_swept():
    config = small_config()
    train = jaxrl.make_train(config, optimizer=lambda _: optax.sgd(config.agent.learning_rate))
    with pytest.raises(ValueError, match=r"agent\.learning_rate does nothing"):
        train(KEY, {"agent.learning_rate": 0.5})


def test_a_users_loss_sees_its_whole_minibatch_of_images():
    sizes = set()

    def loss(learner, batch):
        sizes.add(batch.valid.size)
        return {"loss": learner.online(batch.obs)["value"]}

    config = small_config(env__num_envs=16, agent__num_minibatches=1)
    agent = functools.partial(jaxrl.make_agent, loss=loss)
    jax.eval_shape(jaxrl.make_train(config, env=probes.match_the_picture, agent=agent), KEY)
    assert sizes == {16 * 32}


@pytest.mark.slow
def test_a_point_of_a_sweep_ends_at_its_target_and_the_other_goes_on(tmp_path):
    settings = SMALL | {"agent.epochs": 4, "total_steps": 4096, "eval_every": 1024}
    settings |= {"target_return": 40, "target_by": "evaluation"}
    sweep = ["--sweep", "agent.learning_rate=0,0.01", "--out", "sweep"]
    assert cli("train", "ppo/cartpole", *words(settings), *sweep).status == 0
    idle, quick = (tmp_path / f"sweep/agent.learning_rate={rate}" for rate in (0.0, 0.01))
    assert (summary(idle)["steps"], summary(idle)["reached_target"]) == (4096, False)
    ended = summary(quick)
    assert (ended["status"], ended["reached_target"]) == ("finished", True)
    assert jaxrl.load_policy(quick).step == ended["steps"] < 4096
    assert int(rows(quick / "evaluations.csv")[-1]["step"]) == ended["steps"]
    assert ended["seeds"]["0"]["evaluation_return"] >= 40


def test_the_best_checkpoint_is_an_evaluated_one_once_there_is_any():
    jaxrl.run(small_config(total_steps=1024), out="run", callback=lambda x: x["step"] == 512)
    with pytest.warns(UserWarning, match="were cut"):
        jaxrl.resume("run", {"eval_every": 1024, "eval_max_steps": 3})
    assert jaxrl.load_policy("run", checkpoint="best").step == 1024


def test_the_default_label_follows_the_agent():
    def label(preset, **changes):
        return jaxrl.load_config(preset, {"agent.name": "pqn"} | changes).label

    assert (label("ppo/pong"), label("pqn/pong")) == ("pqn/pong", "pqn/pong")
    assert (label("rainbow/cartpole"), label("ppo/pong", label="x")) == (
        "pqn/rainbow/cartpole",
        "x",
    )


def test_a_key_of_another_kind_trains_and_evaluates():
    trainer = jaxrl.make_trainer(small_config())
    states = [trainer.init(jax.random.key(seed, impl="rbg")) for seed in (0, 1)]
    assert not np.array_equal(*(state.key for state in states))
    policy = trainer.policy(trainer.update(states[0])[0])
    assert jaxrl.evaluate(policy, 2, jax.random.key(0, impl="rbg")).min() > 1
