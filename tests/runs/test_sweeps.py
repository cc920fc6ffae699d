import shutil

import pytest
from helpers import SMALL, cli, fingerprints, outcome, signal_in_update

import jaxrl
from benchmarks.common import rows, summary, words

RATES = (0.0001, 0.003)
TRAIN = ["train", "ppo/cartpole", *words(SMALL), "--seeds", "0,1"]
SWEEP = [*TRAIN, "--sweep", "agent.learning_rate=1e-4,3e-3", "--out"]


def members(folder):
    return [folder / f"agent.learning_rate={rate}" for rate in RATES]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    assert cli(*SWEEP, folder).status == 0
    return folder


def test_each_value_gets_an_ordinary_folder(sweep):
    for rate, folder in zip(RATES, members(sweep), strict=True):
        assert jaxrl.load_config(folder / "config.toml").agent.learning_rate == rate
        assert 0.9 * rate < float(rows(folder / "metrics.csv")[0]["learning_rate"]) < rate
    assert len({value for each in members(sweep) for value in fingerprints(each).values()}) == 4
    assert cli("eval", folder).status == 0
    assert cli("verify", folder).status == 0


def test_a_sweep_resumes_whole_or_a_folder_at_a_time(sweep, tmp_path):
    with signal_in_update(5):
        assert cli(*SWEEP, tmp_path).status == 143
    with signal_in_update(2):
        assert cli("resume", tmp_path).status == 143
    with signal_in_update(6):  # It no longer has a checkpoint in common with the other.
        assert cli("resume", members(tmp_path)[1], "keep_checkpoints=1").status == 143
    assert cli(*SWEEP, tmp_path).status == 0
    assert list(map(outcome, members(tmp_path))) == list(map(outcome, members(sweep)))


def test_a_sweeps_folder_is_not_taken_for_another_run(sweep):
    assert cli(*TRAIN, "--out", sweep).status == 2
    status, _, err = cli(*TRAIN, "--sweep", "agent.learning_rate=1e-4,5e-3", "--out", sweep)
    assert status == 2
    assert "the sweep is" in err


def test_a_member_that_was_extended_alone_goes_on_learning_at_its_own_rate(sweep, tmp_path):
    folders = [shutil.copytree(sweep, tmp_path / name) for name in ("whole", "broken")]
    assert cli("resume", members(folders[0])[1], "total_steps=3072").status == 0
    with signal_in_update(3):
        assert cli("resume", members(folders[1])[1], "total_steps=3072").status == 143
    assert cli("resume", folders[1]).status == 0
    assert list(map(outcome, members(folders[1]))) == list(map(outcome, members(folders[0])))
    assert [summary(member)["steps"] for member in members(folders[1])] == [2048, 3072]
    assert fingerprints(members(folders[1])[1]) != fingerprints(members(sweep)[1])
