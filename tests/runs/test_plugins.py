"""The examples, and factories passed from Python."""

import json
import subprocess

import corridor
import jax
import probes
import pytest
import residual_torso
import reward_head
from helpers import SMALL_AGENT, cli, outcome, signal_in_update, small_config

import jaxrl
from benchmarks.common import command, rows, words

PLUGINS = [f"--plugin={module.__file__}" for module in (corridor, residual_torso, reward_head)]
SETTINGS = {key: value for key, value in SMALL_AGENT.items() if key != "network.hidden_sizes"} | {
    "env.id": "Corridor",
    "env.length": 5,
    "agent.name": "ppo-reward",
    "agent.reward_coef": 1.0,
    "agent.epochs": 4,
    "agent.learning_rate": 3e-3,
    "network.torso": "residual",
    "network.blocks": 1,
}
TRAIN = ["train", "ppo/cartpole", *words(SETTINGS), *PLUGINS, "--out"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    assert cli(*TRAIN, folder).status == 0
    return folder


def test_the_examples_learn_together(folder, tmp_path):
    video = tmp_path / "walk.gif"
    result = cli("eval", folder, *PLUGINS, "--greedy", "--json", "--video", video)
    assert json.loads(result.out)["seeds"]["0"]["mean_return"] == -4
    assert video.exists()
    losses = [float(row["extra_loss"]) for row in rows(folder / "metrics.csv")]
    assert losses[-1] < losses[0] / 10


def test_a_run_with_plugins_resumes(folder, tmp_path):
    with signal_in_update(5):
        assert cli(*TRAIN, tmp_path).status == 143
    assert cli("resume", tmp_path, *PLUGINS).status == 0
    assert outcome(tmp_path) == outcome(folder)


@pytest.mark.slow
def test_a_run_without_its_plugins_names_them(folder):
    result = subprocess.run(command("eval", folder), capture_output=True, text=True)
    assert result.returncode == 2
    assert "--plugin corridor --plugin residual_torso --plugin reward_head" in result.stderr
    assert "Traceback" not in result.stderr


def test_factories_from_python_must_be_passed_again(tmp_path):
    factories = {"env": probes.late_reward, "network": lambda _: residual_torso.Residual(4, 1)}
    jaxrl.run(small_config(total_steps=128), out=tmp_path, **factories)
    with pytest.raises(ValueError, match="was trained with env="):
        jaxrl.load_policy(tmp_path)
    policy = jaxrl.load_policy(tmp_path, **factories)
    assert jaxrl.evaluate(policy, 3, jax.random.key(0)).tolist() == [1, 1, 1]


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(ValueError, match="is taken"):
        jaxrl.register("agent", "ppo")(reward_head.make)
