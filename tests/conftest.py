import gc
import os
import shutil
import subprocess
import sys
from unittest import mock

import filelock
import jax
import pytest
from helpers import reusing_replicas, small_config
from hypothesis import settings

import jaxrl
from jaxrl.config.determinism import request_determinism
from jaxrl.envs.host import emulators
from jaxrl.runs import launch
from jaxrl.runs.logs import agent_logger
from jaxrl.runs.logs.curve import draw_curve

# For a GPU: the tests' processes share it, and some start JAX before they load a config.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
request_determinism()

# On shared cores XLA's threads mostly wait for each other, so each worker has its own.
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    cores, count = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) :: count] or cores)

gc.set_threshold(100_000)  # Tracing makes very many objects, and few of them are garbage.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


# Nearly all of a test's time is XLA's, on tiny programs. These make it about three times as quick.
QUICK_COMPILER = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1 "
    "--xla_llvm_enable_alias_scope_metadata=false --xla_llvm_enable_noalias_metadata=false"
)
OLD_EMITTERS = "--xla_cpu_use_fusion_emitters=false"  # JAX 0.12 no longer has them.


def pytest_addoption(parser):
    parser.addoption("--optimized", action="store_true", help="Compile as a user's run does.")


def pytest_configure(config):
    """The workers inherit the flags. XLA ends a process over one that it no longer knows."""
    if worker or config.getoption("--optimized"):
        return
    trial = [sys.executable, "-c", "import jax; jax.devices('cpu')"]
    for added in (f"{QUICK_COMPILER} {OLD_EMITTERS}", QUICK_COMPILER):
        flags = {"XLA_FLAGS": f"{os.environ['XLA_FLAGS']} {added}"}
        if subprocess.run(trial, env=os.environ | flags, capture_output=True).returncode == 0:
            os.environ.update(flags)
            break


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """The same for all the workers."""
    return tmp_path_factory.getbasetemp().parent if worker else tmp_path_factory.getbasetemp()


@pytest.fixture(scope="session", autouse=True)
def shared_programs(shared_folder):
    """Many tests compile the same programs, here and in the processes that they start."""
    os.environ["XDG_CACHE_HOME"] = str(shared_folder / "cache")
    for name, value in {
        "jax_compilation_cache_dir": str(shared_folder / "programs"),
        "jax_persistent_cache_min_compile_time_secs": 0.1,
        "jax_traceback_in_locations_limit": 0,
    }.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture(scope="module", autouse=True)
def reused_programs(request):
    with pytest.MonkeyPatch.context() as patch:
        if not request.config.getoption("--optimized"):
            patch.setattr(launch, "Replicas", reusing_replicas())
        patch.setattr(agent_logger, "draw_curve", lambda *_: None)  # `finished_run` has one.
        yield


@pytest.fixture
def short_generations(monkeypatch):
    monkeypatch.setattr(emulators, "GENERATION_STEPS", 40)


@pytest.fixture(scope="session")
def finished_run(shared_folder, tmp_path_factory, shared_programs):
    """Two seeds of CartPole, with four checkpoints. Tests that change it must copy it."""
    drawing = mock.patch.object(agent_logger, "draw_curve", draw_curve)
    with filelock.FileLock(shared_folder / "finished.lock"), drawing:
        config = small_config(eval_every=1000, eval_episodes=3)
        jaxrl.run(config, seeds=[3, 5], out=shared_folder / "finished")
    return shutil.copytree(shared_folder / "finished", tmp_path_factory.mktemp("finished") / "run")
