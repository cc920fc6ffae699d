"""What import-linter cannot see."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxrl
from jaxrl.core import extension, registry
from jaxrl.core.settings import Config, RunSettings, Settings

PACKAGE = Path(jaxrl.__file__).parent
SIDE = [path for path in PACKAGE.rglob("*.py") if "extensions" in path.parts]
CORE = [path for path in PACKAGE.rglob("*.py") if "extensions" not in path.parts]


def descendants(cls):
    return [x for child in cls.__subclasses__() for x in (child, *descendants(child))]


def declared_keys(side):
    classes = [x for x in descendants(Settings) if x.__module__.startswith("jaxrl.")]
    chosen = [x for x in classes if x.__module__.startswith("jaxrl.extensions") == side]
    return {key for cls in chosen for key in vars(cls).get("__annotations__", {})}


def classes_in(paths):
    nodes = (node for path in paths for node in ast.walk(ast.parse(path.read_text())))
    return {node.name for node in nodes if isinstance(node, ast.ClassDef)}


def test_the_core_names_no_key_or_class_of_an_extension():
    keys = declared_keys(side=True) - declared_keys(side=False)
    assert {"skills", "teacher", "pool", "model", "init_from", "balance_coef"} <= keys
    # Env.players is a field of the contract, which has the name of a key.
    key = "|".join(keys - {"players"})
    classes = "|".join(classes_in(SIDE) - classes_in(CORE))
    pattern = re.compile(
        rf"\b(agent|env|network|config|settings)\.({key})\b|(?<![.\w])({classes})[(.]"
    )
    assert not [(path.name, x[0]) for path in CORE for x in pattern.finditer(path.read_text())]


def test_a_config_holds_nothing_that_was_loaded():
    assert extension.extended(Config).__private_attributes__.keys() == {"_factories", "_origin"}


def test_every_key_has_a_description_that_help_prints():
    built_in = (x for kind in registry.components.values() for x in kind.values() if not x.plugin)
    classes = {extension.extended(x.settings) for x in built_in} | {*descendants(RunSettings)}
    tables = registry.SELECTORS.keys()
    assert not [
        (x, key) for x in classes for key in x.model_fields.keys() - tables if not x.describe(key)
    ]
    assert "clip = 0.2\n    How far from 1" in jaxrl.PPOSettings.__doc__
    assert "skills" not in type(jaxrl.load_config("ppo/pong").agent).__doc__


@pytest.mark.slow
def test_loading_starts_no_backend_and_only_training_retunes_malloc():
    script = """
from unittest import mock
import jaxrl
with mock.patch("jaxrl.runs.process.allocator.ctypes") as seen:
    config = jaxrl.load_config("a2c/cartpole", {"total_steps": 1, "env.backend": "jax"})
    assert not jaxrl.config.determinism.jax_has_started()
    assert not seen.CDLL.called
    jaxrl.make_trainer(config)
    assert seen.CDLL().mallopt.called
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
