"""Signals, and output that fails."""

import os
import pty
import signal
import subprocess
import time

import pytest
from helpers import SMALL, cli, signal_in_update

import jaxrl
from benchmarks.common import command, summary, words

TRAIN = ["train", "ppo/cartpole", *words(SMALL), "seeds=3,5"]
HANGING = """
import pathlib, time, gymnasium

class Hanging(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        pathlib.Path("hanging").touch()
        time.sleep(600)

Hanging.metadata = {}
gymnasium.register("Hanging-v0", lambda: Hanging())
"""


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGUSR1])
def test_a_hang_up_or_a_warning_saves_and_stops_unless_it_was_ignored(number, tmp_path):
    usual = signal.signal(number, signal.SIG_DFL)
    try:
        with signal_in_update(3, number):
            assert cli(*TRAIN, "--out", tmp_path).status == 128 + number
        assert jaxrl.load_policy(tmp_path).step == 384
        signal.signal(number, signal.SIG_IGN)
        with signal_in_update(3, number):
            assert cli("resume", tmp_path).status == 0
    finally:
        signal.signal(number, usual)


@pytest.mark.slow
@pytest.mark.parametrize("make_output", [pty.openpty, os.pipe])
def test_a_run_finishes_after_its_terminal_or_its_pipe_has_closed(make_output, tmp_path):
    ours, theirs = make_output()
    environment = os.environ | {"TERM": "xterm"}
    run = subprocess.Popen(
        command(*TRAIN, "--out", tmp_path), stdout=theirs, stderr=theirs, env=environment
    )
    os.close(theirs)
    while b"starting" not in os.read(ours, 4096):
        assert run.poll() is None
    os.close(ours)
    assert run.wait() == 0
    assert summary(tmp_path)["status"] == "finished"
    assert jaxrl.load_policy(tmp_path).step == 2048


@pytest.mark.slow
def test_a_second_interrupt_ends_a_run_whose_environment_hangs(tmp_path):
    (tmp_path / "plugin.py").write_text(HANGING)
    train = command("train", "ppo/cartpole", "env.id=gymnasium:Hanging-v0", "--plugin", "plugin.py")
    with subprocess.Popen(train, cwd=tmp_path) as run:
        try:
            while not (tmp_path / "hanging").exists():
                assert run.poll() is None
                time.sleep(0.1)
            run.send_signal(signal.SIGINT)
            with pytest.raises(subprocess.TimeoutExpired):
                run.wait(2)
            run.send_signal(signal.SIGINT)
            assert run.wait(60) == 130
        finally:
            run.kill()
