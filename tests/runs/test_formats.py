"""Stored runs stay readable. Never make a fixture again: add one for each new format."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import cli, fingerprints, slow

import jaxrl
from benchmarks.common import command, rows, summary
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.storage.arrays import fingerprint
from jaxrl.runs.storage.checkpoints import FORMAT

FIXTURES = Path(__file__).parents[1] / "stored_runs"


# Each has two seeds and is stopped half-way. With it is where its policy keeps the weights.
RUNS = {
    "format-1": "inner",  # PPO with an LSTM on Breakout's RAM.
    "format-1-replay": "online",  # Rainbow on Breakout, with a ring that has gone round.
    "format-1-quick": "average",  # The quick agent on Breakout, with a lag and an evaluation.
    "format-1-unclipped": None,  # PPO on Centipede, whose agent.max_grad_norm is unset.
    "format-2": None,  # The same.
}


@pytest.fixture(params=[x if x == "format-1" else slow(x) for x in RUNS])
def stored(request, tmp_path):
    return shutil.copytree(FIXTURES / request.param, tmp_path / request.param)


def test_every_format_has_a_stored_run():
    assert {f"format-{number}" for number in range(1, FORMAT + 1)} <= RUNS.keys()


def test_a_stored_run_evaluates(stored):
    for seed, expected in fingerprints(stored).items():
        params, part = jaxrl.load_policy(stored, int(seed)).params, RUNS[stored.name]
        # The quick agent's policy is an average of the weights that the fingerprint is of.
        assert (fingerprint(params[part] if part else params) == expected) == (part != "average")
    status, out, _ = cli("eval", stored, "--episodes", 1, "--json")
    assert status == 0
    assert json.loads(out)["seeds"].keys() == {"0", "1"}


def test_a_stored_run_resumes(stored):
    before, episodes = summary(stored), rows(stored / "episodes.csv")
    status, _, err = cli("resume", stored)
    assert status == 0
    assert "warning" not in err
    assert f"resuming from step {before['steps']:,}" in err
    assert (summary(stored)["status"], summary(stored)["steps"]) == (
        "finished",
        2 * before["steps"],
    )
    assert rows(stored / "episodes.csv")[: len(episodes)] == episodes


@pytest.mark.slow
def test_a_stored_run_keeps_the_behaviour_that_it_had(tmp_path):
    run = shutil.copytree(FIXTURES / "format-1-unclipped", tmp_path / "run")
    for format in (1, FORMAT):
        config = RunFolder(run).config()
        assert RunFolder(run).record().format == format
        assert (config.agent.max_grad_norm, config.eval_max_steps) == (None, None)
        assert config.env.envpool_lives
        jaxrl.resume(run, callback=lambda metrics: True)
    assert not RunFolder(FIXTURES / "format-2").config().env.envpool_lives


@pytest.mark.parametrize("pattern", ["run.json", "checkpoints/*/checkpoint.json"])
def test_a_newer_format_is_refused_by_name(pattern, tmp_path):
    stored = shutil.copytree(FIXTURES / "format-2", tmp_path / "run")
    for path in stored.glob(pattern):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": FORMAT + 1}))
    for verb in ("eval", "resume"):
        status, _, err = cli(verb, stored)
        assert status == 2
        assert f"format {FORMAT + 1}" in err


@pytest.mark.slow
def test_a_run_goes_on_with_another_number_of_devices(tmp_path):
    stored = shutil.copytree(FIXTURES / "format-1-replay", tmp_path / "run")
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    assert subprocess.run(command("resume", stored), env=environment).returncode == 0
    assert jaxrl.load_policy(stored).step == summary(stored)["steps"]


@pytest.mark.parametrize("model", ["fit", "frames", "gan"])
@pytest.mark.slow
def test_a_stored_fit_opens_and_goes_on_with_its_stored_dataset(model, tmp_path):
    fit = shutil.copytree(FIXTURES / f"format-1-{model}", tmp_path / "fit")
    assert {"0": fingerprint(jaxrl.load_model(fit).params)} == fingerprints(fit)
    status, _, err = cli("resume", fit, "total_steps=200", f"data={FIXTURES / 'dataset-1'}")
    assert status == 0
    assert "resuming from step 100" in err


@pytest.mark.parametrize("kind", ["league", "manager", "imitation"])
@pytest.mark.slow
def test_a_stored_run_of_several_parts_goes_on_without_what_it_began_from(kind, tmp_path):
    run = shutil.copytree(FIXTURES / f"format-1-{kind}", tmp_path / "run")
    assert jaxrl.load_policy(run).step == 256
    status, _, err = cli("resume", run, "total_steps=512")
    assert status == 0
    assert "warning" not in err
    assert "resuming from step 256" in err
