import json
import shutil
import subprocess
import sys

import imageio.v3 as imageio
import jax
import numpy as np
import pytest
from helpers import SMALL, cli, contents

import jaxrl
from benchmarks.common import summary, words


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("ppo/pnog", "did you mean 'ppo/pong'"),
        ("missing.toml", "no config file"),
        ("ppo/pong agent.learning_rat=1", "did you mean 'agent.learning_rate'"),
        ("ppo/pong gamma=0.9", "did you mean 'agent.gamma'"),
        ("ppo/pong env.id=Brekout", "did you mean 'Breakout-v5'"),
        ("ppo/pong agent.name=ppo2", "did you mean 'ppo'"),
        ("ppo/pong env.protocol=stick", "'classic', 'sticky' or 'atari100k'"),
        ("ppo/pong agent.gamma=1.5", "less than or equal to 1"),
        ("ppo/pong agent.gamma", "expected key=value"),
        ("ppo/pong total_steps=0", "total_steps"),
        ("ppo/pong --seeds 0-3,2", "2 is repeated"),
        ("ppo/pong env.actions=0,6", "only the actions 0 to 5"),
        ("ppo/pong agent.num_minibatches=7", "should divide"),
        ("ppo/cartpole network.torso=nature", "needs one image"),
        ("ppo/cartpole env.protocol=sticky", "does not apply to CartPole-v1"),
        ("ppo/cartpole env.backend=jax env.threads=2", "does nothing with env.backend"),
        ("ppo/pong env.backend=jax", "does not apply to Pong-v5"),
        ("ppo/pendulum agent.balance_coef=1", "needs discrete actions"),
        ("a2c/cartpole agent.epochs=3", "does not apply to a2c"),
        ("reinforce/cartpole agent.rollout_length=4", "too short"),
        ("dqn/cartpole env.id=Pendulum", "needs discrete actions"),
        ("pqn/cartpole env.id=Pendulum", "needs discrete actions"),
        ("sac/pendulum env.id=CartPole", "needs a box"),
        ("td3/pendulum env.id=CartPole", "needs a box"),
        ("dqn/cartpole network.memory=lstm", "does nothing with agent.name = dqn"),
        ("dqn/cartpole agent.max_value=5", "does nothing with agent.atoms = 1"),
        ("dqn/cartpole --sweep agent.beta_start=0,1", "does nothing with agent.prioritized"),
        ("rainbow/cartpole agent.min_value=200", "less than agent.max_value"),
        ("dqn/cartpole agent.buffer_size=10", "at least one rollout"),
        ("dqn/atari agent.buffer_size=1000M", "agent.buffer_size = 1000000000"),
        ("ppo/atari env.num_envs=1M", "TB of memory"),
        ("ppo/atari agent.rollout_length=1M", "agent.rollout_length = 1000000"),
        ("ppo/cartpole network.hidden_sizes=1M,1M", "network.hidden_sizes"),
        ("ppo/cartpole --sweep agent.epochs=1,2", "cannot be swept"),
        ("ppo/cartpole --sweep agent.gamma=0.9,2", "less than or equal to 1"),
        ("ppo/cartpole --sweep agent.gamma=0.9,0.90", "repeats a value"),
        ("dqn/cartpole agent.batch_size=1e9", "agent.batch_size = 1000000000"),
        ("ppo/cartpole agent.epochs=1e9", "agent.epochs = 1000000000"),
        ("dqn/cartpole agent.n_step=1e5", "less than or equal to 1000"),
        ("ppo/cartpole --seeds 0-9999", "10,000 seeds are more than the 4,096"),
        (
            "ppo/cartpole "
            + " ".join(
                f"--sweep agent.{key}={'0.5,' * 99}1" for key in ("gamma", "clip", "gae_lambda")
            ),
            "at most 1,024 points, and this has 1,000,000",
        ),
        ("ppo/cartpole --plugin absent", "cannot import --plugin absent"),
    ],
)
def test_wrong_input_gets_its_cause_and_writes_nothing(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, err = cli("train", *arguments.split())
    assert (status, out) == (2, "")
    assert cause in err
    assert not any(tmp_path.iterdir())


def test_the_same_command_finds_its_run_and_leaves_it_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train = ["train", "ppo/cartpole", *words(SMALL), "--seeds", "0-1"]
    status, out, err = cli(*train)
    assert (status, out) == (0, "")
    assert "steps/s" in err
    [folder] = (tmp_path / "runs").iterdir()
    assert list(summary(folder)["seeds"]) == ["0", "1"]

    before = contents(tmp_path)
    for again in (train, ["resume", folder], ["train", folder / "config.toml", "--out", folder]):
        status, _, err = cli(*again)
        assert status == 0
        assert "already finished" in err
    assert contents(tmp_path) == before


def evaluated(*arguments):
    status, out, _ = cli("eval", *arguments, "--json")
    assert status == 0
    return json.loads(out)


def test_eval_repeats_and_agrees_with_python(finished_run):
    result = evaluated(finished_run, "--episodes", 4)
    assert (result["step"], result["actions"]) == (2048, "sampled")
    assert list(result["seeds"]) == ["3", "5"]
    returns = jaxrl.evaluate(jaxrl.load_policy(finished_run, seed=5), 4, jax.random.key(0))
    assert result["seeds"]["5"] == {"returns": returns.tolist(), "mean_return": returns.mean()}


@pytest.mark.parametrize("option", ["--eval-seed 1", "--greedy", "--checkpoint 512"])
def test_each_option_of_eval_changes_the_play(option, finished_run):
    usual = evaluated(finished_run, "--seeds", 5, "--episodes", 60)["seeds"]
    other = evaluated(finished_run, "--seeds", 5, "--episodes", 60, *option.split())["seeds"]
    assert list(other) == ["5"]
    assert other != usual


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--seeds 4", "has no seed 4"),
        ("--checkpoint 7", "2048"),
        ("--checkpoint newest", "latest"),
        ("--video play.avi", ".mp4 or .gif"),
        ("--episodes 0", "--episodes"),
    ],
)
def test_eval_refuses_with_the_cause(arguments, cause, finished_run):
    status, out, err = cli("eval", finished_run, *arguments.split())
    assert (status, out) == (2, "")
    assert cause in err


@pytest.mark.parametrize("command", ["eval", "resume", "verify", "watch"])
def test_a_folder_without_a_run_is_refused(command, tmp_path):
    status, _, err = cli(command, tmp_path)
    assert status == 2
    assert ("no run of an agent" if command == "eval" else "not a run's folder") in err


@pytest.mark.slow
def test_a_video_shows_the_colour_screen_and_overwrites_nothing(tmp_path):
    settings = {"env.id": "Breakout", "env.num_envs": 1, "agent.rollout_length": 4}
    jaxrl.run(jaxrl.load_config("ppo/pong", settings | {"total_steps": 4}), out=tmp_path / "run")
    for video in (tmp_path / "play.gif", tmp_path / "play.mp4"):
        assert cli("eval", tmp_path / "run", "--episodes", 1, "--video", video).status == 0
        frames = imageio.imread(video, index=None).astype(int)
        assert frames.shape[1:] == (210, 160, 3)
        assert np.abs(frames[0, ..., 0] - frames[0, ..., 2]).max() > 100
        assert np.abs(frames[20] - frames[0]).max() > 100
    recorded = video.read_bytes()
    assert cli("eval", tmp_path / "run", "--video", video).status == 2
    assert video.read_bytes() == recorded


def test_watch_without_a_screen_points_to_video(finished_run, monkeypatch):
    monkeypatch.setitem(sys.modules, "tkinter", None)
    status, _, err = cli("watch", finished_run)
    assert status == 2
    assert "--video" in err


@pytest.fixture
def display(monkeypatch):
    """A virtual screen."""
    if not shutil.which("Xvfb"):
        pytest.skip("needs Xvfb")
    with subprocess.Popen(
        ["Xvfb", "-displayfd", "1", "-nolisten", "tcp"], stdout=subprocess.PIPE
    ) as server:
        monkeypatch.setenv("DISPLAY", f":{int(server.stdout.readline())}")
        yield
        server.terminate()


WATCHER = """
import sys, tkinter
from PIL import ImageGrab
from jaxrl.cli import main

shown, update = [], tkinter.Tk.update

def look_and_close(window):
    update(window)
    shown.append(ImageGrab.grab((0, 0, window.winfo_width(), window.winfo_height())).tobytes())
    if len(shown) == 60:
        print(window.title(), window.winfo_height(), len(set(shown)), sep=",")
        window.destroy()

tkinter.Tk.update = look_and_close
main()
"""


@pytest.mark.slow
def test_watch_plays_in_a_real_window_until_it_is_closed(finished_run, display):
    """In a process of its own, because Tk ends a process whose screen goes away."""
    pytest.importorskip("tkinter")
    watch = [sys.executable, "-c", WATCHER, "watch", finished_run, "--fps", "10000"]
    result = subprocess.run(watch, capture_output=True, text=True)
    assert (result.returncode, "episode 1:" in result.stderr) == (0, True), result.stderr
    title, height, pictures = result.stdout.split(",")
    assert title == "ppo/cartpole on CartPole-v1"
    assert int(height) >= 400
    assert int(pictures) > 20


def test_show_gives_each_key_that_applies_with_its_value_and_meaning(finished_run):
    shown = cli("show", "dqn/pong", "agent.gamma=0.5").out
    assert "\nagent.gamma = 0.5\n    The discount.\n" in shown
    assert "\nagent.dueling = true\n" in shown
    for other in ("agent.clip", "agent.skills", "agent.min_value", "network.memory"):
        assert other not in shown
    assert "agent.decide_every = 4" in cli("show", "ppo/doom-manager").out
    assert "\nseeds = 3,5\n" in cli("show", finished_run).out
    assert "model.blocks = 3" in cli("show", "ram/best").out


def test_help_cuts_no_summary_short():
    listed = cli("--help").out.partition("Commands:")[2]
    assert "collect" in listed
    assert "..." not in listed
