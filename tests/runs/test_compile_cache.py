import os
import subprocess

import pytest
from helpers import SMALL, fingerprints

from benchmarks.common import command, words


def train(out, cache):
    environment = os.environ | {"XDG_CACHE_HOME": str(cache), "JAX_LOG_COMPILES": "1"}
    del environment["JAX_COMPILATION_CACHE_DIR"]
    arguments = command("train", "ppo/cartpole", *words(SMALL), "seeds=3,5", "--out", out)
    return subprocess.run(arguments, env=environment, capture_output=True, text=True, check=True)


@pytest.mark.slow
def test_a_second_start_reuses_programs_and_gives_the_same_bits(finished_run, tmp_path):
    assert "cache hit" not in train(tmp_path / "first", tmp_path).stderr
    assert "cache hit" in train(tmp_path / "second", tmp_path).stderr
    assert fingerprints(tmp_path / "second") == fingerprints(finished_run)


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_is_done_without(finished_run, tmp_path):
    (tmp_path / "file").touch()
    train(tmp_path / "run", tmp_path / "file")
    assert fingerprints(tmp_path / "run") == fingerprints(finished_run)
