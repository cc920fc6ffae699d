"""The batch that both sides of a comparison are given, and how their results are compared."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

import jaxrl
from benchmarks.common import print_header, print_row

STEPS, BATCH, TOLERANCE = 3, 32, 1e-4
REPLAY = {"agent.batch_size": BATCH, "agent.learning_starts": 0, "agent.buffer_size": 100}
REPLAY |= {"agent.rollout_length": 1, "agent.gradient_steps": 1, "lag": 0}
SHARPNESS = 1000

Arrays = list[np.ndarray]


def rounded_relu(x: jax.Array) -> jax.Array:
    """Both sides use it, since at a ReLU's corner the last bit of a sum decides a gradient."""
    return jax.nn.softplus(SHARPNESS * x) / SHARPNESS


def random_batch(env: Any) -> dict[str, np.ndarray]:
    rng, spec = np.random.default_rng(0), env.observation_spec
    batch = dict(zip(("reward", "advantage", "target"), rng.normal(size=(3, BATCH)), strict=True))
    batch["ended"] = 1.0 * (rng.random(BATCH) < 0.2)
    if isinstance(env.action_spec, jaxrl.DiscreteSpec):
        obs, next_obs = rng.integers(256, size=(2, BATCH, *spec.shape), dtype=np.uint8)
        batch["action"] = rng.integers(env.action_spec.n, size=BATCH, dtype=np.int32)
        # So that ratios are clipped on both sides.
        batch["log_prob"] = rng.normal(-np.log(env.action_spec.n), 0.15, BATCH)
    else:
        obs, next_obs = rng.normal(size=(2, BATCH, *spec.shape))
        shape = BATCH, len(env.action_spec.low)
        batch |= {"action": rng.uniform(-1, 1, shape), "noise": rng.normal(size=shape)}
    batch |= {"obs": obs, "next_obs": next_obs}
    return {k: x.astype(np.float32) if x.dtype == np.float64 else x for k, x in batch.items()}


def relative(ours: Arrays, theirs: Arrays) -> float:
    ours_flat, theirs_flat = (np.concatenate([np.ravel(x) for x in y]) for y in (ours, theirs))
    return float(np.linalg.norm(ours_flat - theirs_flat) / (np.linalg.norm(theirs_flat) or 1))


def print_table(rows: Mapping[str, Callable[[], list[float]]]) -> bool:
    """Whether every loss, gradient and weight agrees."""
    print_header("Agent", "Losses", "Gradients", "Weights", "Change of the weights")
    agrees = True
    for name, differences in rows.items():
        found = differences()
        print_row([f"`{name}`", *(f"{x:.0e}" for x in found)])
        agrees &= all(x <= TOLERANCE for x in found[:3])
    return agrees
