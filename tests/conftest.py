import os

import jax
import pytest
from helpers import small_config
from hypothesis import settings

import jaxrl
from jaxrl.config.determinism import request_determinism
from jaxrl.envs import emulators

# For a GPU: the tests' processes share it, and some start JAX before they load a config.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
request_determinism()

# On shared cores XLA's threads mostly wait for each other, so each worker has its own.
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    cores, count = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) :: count] or cores)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps the tests' compiled programs out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def short_generations(monkeypatch):
    monkeypatch.setattr(emulators, "GENERATION_STEPS", 40)


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    """Two seeds of CartPole, with four checkpoints. Tests that change it must copy it."""
    folder = tmp_path_factory.mktemp("finished") / "run"
    jaxrl.run(small_config(eval_every=1000, eval_episodes=3), seeds=[3, 5], out=folder)
    return folder


@pytest.fixture(scope="module")
def quick_compiling():
    """For modules that compile many tiny programs. Not for those that compare whole runs."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
    jax.clear_caches()
