"""Where a run may be: odd names, odd file systems, and disks that are full."""

import errno
import fcntl
import os

import numpy as np
import orbax.checkpoint as ocp
import pytest
from helpers import (
    SMALL,
    cli,
    contents,
    files_of_at_most,
    fingerprints,
    signal_in_update,
    small_config,
)

import jaxrl
from benchmarks.common import words
from jaxrl.runs.storage import locks, orbax

TRAIN = ["train", "ppo/cartpole", *words(SMALL), "seeds=3,5", "--out"]


@pytest.mark.parametrize("name", ["[2026] proj/run[1]", "a*b?/100%20 #1|x:y", "\udcff"])
def test_any_path_saves_and_resumes(name, finished_run, tmp_path):
    with signal_in_update(14):
        assert cli(*TRAIN, tmp_path / name).status == 143
    assert cli("resume", tmp_path / name).status == 0
    assert fingerprints(tmp_path / name) == fingerprints(finished_run)


def test_what_orbax_left_unmerged_at_a_path_like_a_pattern_opens(tmp_path):
    ocp.PyTreeCheckpointer().save(tmp_path / "[1]" / "item", {"weights": np.arange(5.0)})
    (tmp_path / "[1]" / "item" / "manifest.ocdbt").unlink(missing_ok=True)
    assert orbax.load_arrays(tmp_path / "[1]" / "item")["weights"].tolist() == [0, 1, 2, 3, 4]


def test_a_save_that_cannot_be_read_back_does_not_count(tmp_path, monkeypatch):
    monkeypatch.setattr(orbax, "load_arrays", lambda path: {})
    status, _, err = cli(*TRAIN, tmp_path)
    assert (status, "cannot be read back" in err) == (1, True)
    assert not [*(tmp_path / "checkpoints").iterdir()]


def test_a_url_or_too_long_a_path_is_refused(finished_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for out, cause in [("gs://bucket/run", "gs:// is a URL"), ("x" * 300, "too long")]:
        for command in [
            TRAIN,
            ["report", finished_run, "--out"],
            ["collect", "random", "env.id=CartPole-v1", "--steps", 8, "--out"],
            ["eval", finished_run, "--video"],
        ]:
            status, _, err = cli(*command, f"{out}.gif")
            assert (status, cause in err) == (2, True), err
    trainer = jaxrl.make_trainer(small_config())
    with pytest.raises(ValueError, match="s3:// is a URL"):
        trainer.restore("s3://bucket/run")
    assert not [*tmp_path.iterdir()]


def test_a_folder_that_cannot_be_written_is_refused():
    status, _, err = cli(*TRAIN, "/proc/run" if os.path.isdir("/proc") else "/System/run")  # noqa: PTH112
    assert (status, "cannot write to" in err) == (2, True)


@pytest.mark.parametrize("name", ["play.mp4", "play.gif"])
def test_a_video_that_does_not_fit_is_an_error_and_no_file(name, finished_run, tmp_path):
    evaluate = ["eval", finished_run, "--episodes", 1, "--seeds", 3]
    assert cli(*evaluate).status == 0  # The limit would also cut the cache's files short.
    with files_of_at_most(1000):
        status, _, err = cli(*evaluate, "--video", tmp_path / name)
    assert (status, f"cannot write {tmp_path / name}" in err) == (2, True)
    assert not [*tmp_path.iterdir()]


def test_a_report_that_does_not_fit_leaves_the_old_one_whole(finished_run, tmp_path):
    assert cli("report", finished_run, "--out", tmp_path).status == 0
    before = contents(tmp_path)
    with files_of_at_most(5000):
        status, _, err = cli("report", finished_run, "--last", 2, "--out", tmp_path)
    assert (status, "File too large" in err) == (2, True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_a_live_writer_blocks_and_a_dead_one_does_not(number, tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(locks, "SECONDS_BETWEEN_BEATS", 0.02)
    with locks.locked(tmp_path):
        with pytest.raises(ValueError, match="in use"), locks.locked(tmp_path):
            pass
        left_by_a_kill = (tmp_path / locks.LOCK).read_bytes()
    assert left_by_a_kill
    assert not (tmp_path / locks.LOCK).read_bytes()
    (tmp_path / locks.LOCK).write_bytes(left_by_a_kill)
    monkeypatch.setattr(locks, "SECONDS_TO_BE_DEAD", 0.1)
    with locks.locked(tmp_path):
        assert (tmp_path / locks.LOCK).read_bytes() != left_by_a_kill
