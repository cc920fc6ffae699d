import json
import sys

import pytest
from helpers import SMALL, cli, fingerprints, signal_in_update

from benchmarks.common import rows, words

TRAIN = ["train", "ppo/cartpole", *words(SMALL), "seeds=3,5", "wandb_project=tests", "--out"]


@pytest.fixture
def wandb(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    import wandb

    yield wandb
    wandb.teardown()


def history(path):
    """The rows in an offline log that is shorter than one block of its format."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, start = path.read_bytes(), 7
    while start < len(data):
        end = start + 7 + int.from_bytes(data[start + 4 : start + 6], "little")
        items, start = Record.FromString(data[start + 7 : end]).history.item, end
        if items:
            yield {x.key or x.nested_key[0]: json.loads(x.value_json) for x in items}


@pytest.mark.slow
def test_each_seed_of_a_resumed_run_is_one_run_with_every_row(wandb, finished_run, tmp_path):
    folder = tmp_path / "run"
    with signal_in_update(7):
        assert cli(*TRAIN, folder).status == 143
    assert cli("resume", folder).status == 0
    assert fingerprints(folder) == fingerprints(finished_run)

    logs = sorted(folder.glob("wandb/offline-run-*/*.wandb"))
    assert len({log.name for log in logs}) == 2
    for seed in ("3", "5"):
        own = [log for log in logs if log.stem.endswith(f"-{seed}")]
        logged = {row["_step"]: row["loss"] for log in own for row in history(log)}
        metrics = [row for row in rows(folder / "metrics.csv") if row["seed"] == seed]
        assert logged == pytest.approx({int(row["step"]): float(row["loss"]) for row in metrics})


def test_a_service_that_refuses_costs_no_training(wandb, monkeypatch, tmp_path):
    def refuse(**_):
        raise wandb.Error("not logged in")

    monkeypatch.setattr(wandb, "init", refuse)
    status, _, err = cli(*TRAIN, tmp_path / "run")
    assert status == 0
    assert "going on without Weights & Biases: not logged in" in err


def test_without_the_package_nothing_starts(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "wandb", None)
    status, _, err = cli(*TRAIN, tmp_path / "run")
    assert status == 2
    assert "wandb extra" in err
    assert not (tmp_path / "run").exists()
