"""R2D2 (Kapturowski et al. 2019): DQN with a memory, which learns from sequences in replay.

jaxrl train dqn/pong agent.name=r2d2 network.memory=lstm --plugin examples/r2d2.py

Each sequence starts from the memory that the agent had there. Its first steps only bring that
memory up to date. Unlike the paper's, the memory is not fed the last action and reward, and a
sequence may begin at any step.
"""

from typing import Any

import jax
import jax.numpy as jnp
from pydantic import Field, NonNegativeInt, PositiveInt

import jaxrl
from jaxrl import losses

SLOPE = 1e-3  # Keeps the inverse of `squash` from growing too fast.


class Settings(jaxrl.DQNSettings):
    burn_in: NonNegativeInt = 8
    """Steps that only bring the stored memory up to date."""
    trace: PositiveInt = 40
    """Steps after those that are learned from."""
    largest_share: float = Field(0.9, ge=0, le=1)
    """The weight in a sequence's priority of its largest error, beside its mean one."""

    def unused_keys(self) -> dict[str, str]:
        unused = super().unused_keys() | dict.fromkeys(
            ["agent.atoms", "agent.advantage_learning"], "agent.name"
        )
        del unused["network.memory"]
        return unused


def squash(x: jax.Array) -> jax.Array:
    """The network learns squashed values, so that rewards need no clipping (Pohlen et al. 2018)."""
    return jnp.sign(x) * (jnp.sqrt(jnp.abs(x) + 1) - 1) + SLOPE * x


def unsquash(x: jax.Array) -> jax.Array:
    shifted = jnp.abs(x) + 1 + SLOPE
    root = 2 * shifted / (jnp.sqrt(1 + 4 * SLOPE * shifted) + 1)  # A form that float32 can bear.
    return jnp.sign(x) * (root**2 - 1)


def n_step_targets(steps: jaxrl.TimeStep, values: jax.Array, gamma: float, n: int) -> jax.Array:
    """T targets from T + 1 timesteps. Each stops at the end of its episode, or of the sequence."""
    later = values[1:]
    for _ in range(n):
        targets = losses.td_target(steps.reward[1:], gamma * steps.discount[1:], later)
        later = jnp.where(steps.last[1:], values[1:], jnp.concatenate([targets[1:], values[-1:]]))
    return targets


@jaxrl.register("agent", "r2d2", Settings)
def make(config: jaxrl.Config[Settings], env: jaxrl.Env) -> jaxrl.Agent:
    settings, burn_in = config.agent, config.agent.burn_in

    def loss(learner: jaxrl.Learner, batch: jaxrl.Transitions) -> dict[str, jax.Array]:
        sequence = batch.sequence
        early = jax.tree.map(lambda x: x[:burn_in], sequence.timesteps)
        steps = jax.tree.map(lambda x: x[burn_in:], sequence.timesteps)

        def unroll(network: Any, warming: Any) -> jax.Array:
            memory = sequence.memory
            if burn_in:
                _, memory = warming(early.obs, first=early.first, memory=memory)
            return network(steps.obs, first=steps.first, memory=memory)[0]

        q, q_target = (
            unroll(learner.online, learner.detached),
            unroll(learner.target, learner.target),
        )
        values = unsquash(losses.double_q_value(q_target, q if settings.double else q_target))
        targets = squash(n_step_targets(steps, values, settings.gamma, settings.n_step))
        taken = losses.of_action(q[:-1], sequence.actions[burn_in:])
        valid = sequence.valid[burn_in:]
        error, count = jnp.where(valid, targets - taken, 0), jnp.maximum(valid.sum(0), 1)
        largest, mean = jnp.abs(error).max(0), jnp.abs(error).sum(0) / count
        return {
            "loss": (error**2).sum(0) / 2,
            "error": settings.largest_share * largest + (1 - settings.largest_share) * mean,
            "q": jnp.where(valid, unsquash(taken), 0).sum(0) / count,
        }

    length = burn_in + settings.trace
    return jaxrl.make_agent(config, env, loss=loss, sequence_length=length, q_values=unsquash)
