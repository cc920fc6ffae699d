"""Scoring runs after their training, for reports."""

import json
import shutil

import numpy as np
import pytest
from helpers import cli

import jaxrl
from jaxrl.reports.results import read_groups


@pytest.fixture
def run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "runs" / "a")


def results(folder):
    return read_groups([folder], None, "evaluation")["ppo/cartpole"]["CartPole-v1"]


def test_a_report_takes_the_saved_episodes_until_the_run_trains_on(run):
    own = [x.score for x in results(run)]
    status, out, _ = cli("eval", run.parent, "--save", "--episodes", 7, "--greedy", "--json")
    assert status == 0
    played = [np.mean(x["returns"]) for x in json.loads(out)["runs"][str(run)]["seeds"].values()]
    assert [x.score for x in results(run)] == pytest.approx(played)
    assert played != own
    assert results(run)[0].notes == ("with greedy actions",)

    stale = (run / "evaluation.json").read_bytes()
    assert (json.loads(stale)["step"], json.loads(stale)["checkpoint"]) == (2048, "latest")
    jaxrl.resume(run, {"total_steps": 2176})
    assert not (run / "evaluation.json").exists()
    (run / "evaluation.json").write_bytes(stale)
    assert [(x.steps, x.notes) for x in results(run)] == [(2176, ())] * 2


def test_an_earlier_checkpoint_is_reported_at_its_own_step(run):
    assert cli("eval", run, "--save", "--checkpoint", 1024, "--episodes", 2).status == 0
    assert results(run)[0].terms.steps == 1024


@pytest.mark.parametrize("words", [["RUN", "--seeds", "3"], ["pretrained/pong"]])
def test_only_whole_runs_are_scored(words, run):
    status, _, err = cli("eval", *(run if x == "RUN" else x for x in words), "--save")
    assert status == 2
    assert "every seed of a run" in err
