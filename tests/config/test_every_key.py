"""No setting goes unread: each one changes the traced training, or has a test of its own."""

import typing

import jax
import numpy as np
import pytest
from jax.extend.core import Literal, subjaxprs
from learners import KEY, PRESETS

import jaxrl
from jaxrl.core.errors import InputError
from jaxrl.envs.atari_rules import Rules
from jaxrl.runs.loading import open_loop

# The host reads these, and the tests of run folders, configs and Atari show each at work.
ON_THE_HOST = jaxrl.Config.free_keys | {
    "seeds",
    "target_return",
    "target_by",
    "deterministic",
    "env.protocol",
    "env.actions",
    "env.cropped",
    "env.envpool_lives",
    *(f"env.{rule}" for rule in Rules._fields),
}
OTHERS = {
    "env.id": "Acrobot-v1",
    "agent.code_size": 2,
    "agent.rule": "random",
    "agent.warmup_steps": 1000,
    "agent.manager_starts": 1000,
    "agent.weight_decay": 0.1,
    "network.torso": "impala",
    "lag": 1,
    "agent.average_decay": 0.5,
    "agent.epsilon_delay": 1000,
    "agent.epsilon_until": 1000,
    "agent.resets": 2000,
    "agent.augment_shift": 2,
}
# These need another run, game or key to go with them. Their extensions' tests show them at work.
NEED_MORE = {"agent.skills", "agent.imitate", "agent.teacher", "agent.independent", "env.model"}
NEED_MORE |= {"network.observes"}
# One acts only in evaluation, and the other only picks which arrays act. Both have their own tests.
SAME_OUTLINE = {"agent.noisy_evaluation", "agent.act_by_target"}
NO_IMAGES = {"agent.augment_shift": None}
CASES = [(x, "agent.", NO_IMAGES) for x in dict.fromkeys(PRESETS.values())] + [
    ("rainbow/cartpole", "agent.", NO_IMAGES),
    ("spr/atari100k", ("agent.augment", "agent.jumps", "agent.hidden", "agent.prediction"), {}),
    ("der/atari100k", "network.padded", {}),
    ("btr/atari", ("agent.munchausen_", "network.width", "network.spectral", "network.pooled"), {}),
    ("dqn/cartpole", "network.", {"network.torso": None}),
    ("pqn/cartpole", "network.", {"network.torso": None}),
    ("sac/pendulum", "network.", {"network.torso": None}),
    ("ppo/cartpole", "network.", {"network.torso": None}),
    ("ppo/pong", ("network.torso", "network.layer_norm", "network.activation"), {}),
    ("ppo/pong", ("network.center_frames", "network.dtype", "total_steps"), {}),
    ("ppo/pong", "env.", {"env.id": "Breakout-v5", "env.observation": None}),
    ("ppo/pong-frames", "env.observation", {"env.observation": "difference"}),
    ("a2c/cartpole", ("shards", "half_batches", "lag"), {}),
    ("ppo/duel", ("env.snapshot", "env.prioritized", "env.can_stay"), {}),
    ("a2c/spread", ("env.players", "env.continuous"), {}),
    ("ppo/doom-manager", ("agent.decide_every", "agent.train_skills"), {}),
]


def outline(jaxpr):
    """Its operations, shapes and constants. Printing a program takes longer than tracing it."""
    for equation in jaxpr.eqns:
        constants = [np.asarray(x.val).tobytes() for x in equation.invars if isinstance(x, Literal)]
        options = [x for x in equation.params.values() if isinstance(x, int | float | np.dtype)]
        yield equation.primitive.name, [x.aval for x in equation.outvars], constants, options
    for inner in subjaxprs(jaxpr):
        yield from outline(inner)


def program(preset, overrides):
    loop = open_loop(jaxrl.load_config(preset, overrides))
    return list(outline(jax.make_jaxpr(lambda key: loop.update(loop.init(key)))(KEY).jaxpr))


def another(config, key):
    value = config.flat()[key]
    if key == "agent.name":
        return {"a2c": "ppo", "ddpg": "dqn", "td3": "sac", "sac": "td3"}.get(value, "a2c")
    if key in OTHERS or value is None:
        return OTHERS.get(key, 0.5)
    if isinstance(value, str):
        section, name = key.split(".")
        choices = typing.get_args(type(getattr(config, section)).model_fields[name].annotation)
        return next(choice for choice in choices if choice != value)
    if isinstance(value, bool):
        return not value
    return value / 2 or 0.5 if isinstance(value, float) else 2 * value


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "prefix", "chosen"), CASES)
def test_every_key_changes_the_program_or_is_refused_as_unused(preset, prefix, chosen):
    """A key whose `chosen` value is None has no other that suits the preset."""
    config, usual = jaxrl.load_config(preset), program(preset, {})
    keys = [key for key in config.flat().keys() - ON_THE_HOST - NEED_MORE if key.startswith(prefix)]
    assert keys
    assert program(preset, {}) == usual
    for key in keys:
        value = chosen.get(key, another(config, key))
        if key in config.unused_keys():
            with pytest.raises(InputError, match=f"{key} does nothing with"):
                jaxrl.load_config(preset, {key: value})
        elif value is not None and key not in SAME_OUTLINE:
            changed = program(preset, {key: value}) != usual
            assert changed, key
