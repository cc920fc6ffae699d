"""No setting goes unread: each one changes the traced training, or has a test of its own."""

import re
import typing

import jax
import pytest
from learners import PRESETS

import jaxrl
from jaxrl.config.changes import FREE_KEYS
from jaxrl.errors import InputError

pytestmark = pytest.mark.usefixtures("quick_compiling")
# The host reads these, and the tests of run folders, configs and Atari show each at work.
ON_THE_HOST = FREE_KEYS | {"seeds", "target_return", "deterministic", "env.protocol", "env.actions"}
OTHERS = {"env.id": "Acrobot-v1", "agent.name": "a2c", "network.torso": "impala"}
CASES = [(preset, "agent.") for preset in PRESETS.values()] + [
    ("rainbow/cartpole", "agent."),
    ("dqn/cartpole", "network."),
    ("pqn/cartpole", "network."),
    ("sac/pendulum", "network."),
    ("ppo/pong", "network.layer_norm"),
    ("ppo/cartpole", "network."),
    ("ppo/pong", "network.activation"),
    ("ppo/pong", "network.center_frames"),
    ("ppo/pong", "env."),
    ("ppo/pong", "total_steps"),
    ("ppo/pong", "network.dtype"),
    ("a2c/cartpole", ("shards", "half_batches", "lag")),
    ("ppo/duel", ("env.snapshot", "env.prioritized", "env.can_stay")),
    ("a2c/spread", ("env.players", "env.continuous", "agent.independent")),
    ("ppo/doom-manager", ("agent.decide_every", "agent.train_skills")),
]


def program(preset, overrides):
    trainer = jaxrl.make_trainer(jaxrl.load_config(preset, overrides))
    traced = jax.jit(lambda key: trainer.update(trainer.init(key))).trace(jax.random.key(0))
    return re.sub(r"0x\w+", "", str(traced.jaxpr))


def another(config, key):
    value = config.flat()[key]
    if key in OTHERS:
        return "ppo" if value == OTHERS[key] else OTHERS[key]
    if value is None:
        return 0.5
    if key == "lag":
        return 1
    if isinstance(value, str):
        section, name = key.split(".")
        choices = typing.get_args(type(getattr(config, section)).model_fields[name].annotation)
        return next(choice for choice in choices if choice != value)
    return (
        not value
        if isinstance(value, bool)
        else value / 2 or 0.5
        if isinstance(value, float)
        else 2 * value
    )


@pytest.mark.parametrize(("preset", "prefix"), CASES)
def test_every_key_changes_the_program_or_is_refused(preset, prefix):
    config, usual = jaxrl.load_config(preset), program(preset, {})
    assert program(preset, {}) == usual
    unread = []
    for key in (key for key in config.flat().keys() - ON_THE_HOST if key.startswith(prefix)):
        try:
            if program(preset, {key: another(config, key)}) == usual:
                unread.append(key)
        except InputError:
            continue
    assert not unread
