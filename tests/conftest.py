import pytest
from helpers import small_config
from hypothesis import settings

import jaxrl
from jaxrl.envs import emulators

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def short_generations(monkeypatch):
    monkeypatch.setattr(emulators, "GENERATION_STEPS", 40)


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    """Two seeds of CartPole, with four checkpoints. Tests that change it must copy it."""
    folder = tmp_path_factory.mktemp("finished") / "run"
    jaxrl.run(small_config(eval_every=1000, eval_episodes=3), seeds=[3, 5], out=folder)
    return folder
