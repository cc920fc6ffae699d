import json
import shutil

import pytest
from helpers import cli, contents, small_config

import jaxrl


@pytest.fixture
def record(finished_run, tmp_path):
    """The run without its checkpoints."""
    return shutil.copytree(finished_run, tmp_path / "run", ignore=lambda *_: ["checkpoints"])


def test_a_read_only_folder_without_checkpoints_verifies(record):
    before = contents(record)
    record.chmod(0o555)
    status, out, _ = cli("verify", record)
    record.chmod(0o755)
    assert status == 0
    assert "4 checkpoints" in out
    assert contents(record) == before


def test_a_mismatch_says_where_the_runs_part_and_what_differs(record):
    lines = (record / "fingerprints.csv").read_text().splitlines()
    forged = [f"5,1536,{'0' * 64}" if line.startswith("5,1536,") else line for line in lines]
    (record / "fingerprints.csv").write_text("\n".join(forged) + "\n")
    content = json.loads((record / "run.json").read_text())
    content["starts"][0]["versions"]["jax"] = "0.0.1"
    (record / "run.json").write_text(json.dumps(content))

    status, _, err = cli("verify", record)
    assert status == 1
    assert "after step 1024: at step 1536 the weights differ for seed 5." in err
    assert "versions.jax was 0.0.1" in err
    assert cli("verify", record, "--steps", "1k").status == 0


def test_an_edited_setting_does_not_verify(record):
    path = record / "config.toml"
    path.write_text(path.read_text().replace("gamma = 0.98", "gamma = 0.97"))
    status, _, err = cli("verify", record)
    assert (status, "agent.gamma was 0.98 and is 0.97" in err) == (1, True)


def test_nothing_to_compare_is_no_success(record):
    assert cli("verify", record, "--steps", 100).status == 2
    (record / "fingerprints.csv").unlink()
    assert cli("verify", record).status == 2


def test_a_source_that_has_changed_is_named(finished_run, tmp_path):
    source = shutil.copytree(finished_run, tmp_path / "source")
    jaxrl.run(small_config(init_from=str(source), total_steps=128), out=tmp_path / "run")
    shutil.rmtree(source / "checkpoints" / "2048")
    status, _, err = cli("verify", tmp_path / "run")
    assert (status, f"init_from = {source} has changed" in err) == (2, True)
