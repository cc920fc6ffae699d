"""Three gradient steps of five agents, beside Stable-Baselines3's from the same weights.

python -m benchmarks.parity.sb3 [AGENT...]       # needs the bench extra

Each side runs its own loss, clipping, optimiser and target networks. Only the batch, the normal
draws and a ReLU with a rounded corner are planted. The exit status is 1 if a loss, gradient or
weight differs by over 1e-4.
"""

import sys
from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
import torch
from flax.traverse_util import flatten_dict
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples, RolloutBufferSamples

import jaxrl
from benchmarks.parity.planting import (
    BATCH,
    REPLAY,
    SHARPNESS,
    STEPS,
    Arrays,
    print_table,
    random_batch,
    relative,
    rounded_relu,
)
from benchmarks.peers import make_model
from jaxrl.agents.common.optimizers import Optimizer
from jaxrl.envs import build_env
from jaxrl.runs.loading import open_loop

ON_POLICY = {"env.num_envs": 2, "agent.rollout_length": BATCH // 2}
ONE_STEP = {"agent.epochs": 1, "agent.num_minibatches": 1, "agent.clip_value": False}
ONE_RATE = {"agent.critic_learning_rate": None, "agent.temperature_learning_rate": None}
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "ppo": ("ppo/atari", ON_POLICY | ONE_STEP),
    "a2c": ("a2c/atari", ON_POLICY),
    "dqn": ("dqn/atari", REPLAY | {"agent.target_period": 2}),
    "sac": ("sac/mujoco", REPLAY | ONE_RATE | {"agent.squash_log_std": False}),
    "td3": ("td3/mujoco", REPLAY),
}


class Step(NamedTuple):
    loss: float
    grads: Arrays


class Outcome(NamedTuple):
    """By the part's name."""

    steps: dict[str, list[Step]]
    weights: dict[str, Arrays]


def as_in_torch(part: Any, agent: str) -> Arrays:
    """In the order and layout of the module's `parameters()`."""
    if not isinstance(part, dict):
        return [np.array(part).reshape(1)]
    flat = flatten_dict(jax.device_get(part["params"]))

    def order(layer: tuple[str, ...]) -> Any:
        return layer[0].endswith("_1"), "torso" not in layer[0], layer

    arrays: Arrays = []
    for layer in sorted({path[:-1] for path in flat}, key=order):
        kernel, bias = flat[*layer, "kernel"], flat[*layer, "bias"]
        if len(kernel) == 7 * 7 * 64:
            kernel = kernel.reshape(7, 7, 64, -1).transpose(2, 0, 1, 3).reshape(kernel.shape)
        kernel = kernel.transpose(3, 2, 0, 1) if kernel.ndim == 4 else kernel.T
        pieces = 2 if (agent, layer) == ("sac", ("policy",)) else 1  # The mean and log deviation.
        for pair in zip(np.split(kernel, pieces), np.split(bias, pieces), strict=True):
            arrays += map(np.array, pair)
    return arrays


def train_ours(config: Any, batch: dict[str, np.ndarray]) -> tuple[dict[str, Arrays], Outcome]:
    """The first weights, and what becomes of them."""
    name, steps = config.agent.name, defaultdict(list)
    step, normal = Optimizer.step, jax.random.normal
    twice = 2 if name == "td3" else 1  # It sums the critics' losses, where jaxrl takes their mean.

    def plant(drawn: Any, key: Any) -> Any:
        if name in ("ppo", "a2c"):
            fields = ("obs", "action", "log_prob", "advantage", "target")
            valid = np.ones((1, BATCH), bool)
            return drawn._replace(valid=valid, **{k: batch[k][None] for k in fields})
        discount = config.agent.gamma * (1 - batch["ended"])
        same = ("obs", "action", "reward", "next_obs")
        return drawn._replace(discount=discount, **{k: batch[k] for k in same})

    def record(loss: Any, grads: Any) -> None:
        is_critic = isinstance(grads, dict) and "value_0" in grads["params"]
        part = "critics" if is_critic else "actor" if isinstance(grads, dict) else "log_temperature"
        scale = twice if is_critic else 1
        steps[part].append(Step(scale * float(loss), [scale * x for x in as_in_torch(grads, name)]))

    def recorded_step(self: Any, params: Any, state: Any, grads: Any, at: Any, loss: Any) -> Any:
        jax.debug.callback(record, loss, grads)
        return step(self, params, state, grads, at, loss)

    def planted_normal(key: Any, shape: Any) -> Any:
        return batch["noise"] if shape == batch["action"].shape else normal(key, shape)

    def weights(state: Any) -> dict[str, Arrays]:
        params = state.agent.params
        parts = params if "actor" in params else {"actor": params}
        return {part: as_in_torch(x, name) for part, x in parts.items()}

    loop = open_loop(config.with_factories(agent=partial(jaxrl.make_agent, transform=plant)))
    state, update = jax.jit(loop.init)(jax.random.key(0)), jax.jit(loop.update)
    first = weights(state)
    with (
        mock.patch.object(Optimizer, "step", recorded_step),
        mock.patch.object(jax.random, "normal", planted_normal),
    ):
        for _ in range(STEPS):
            state = jax.block_until_ready(update(state))[0]
    jax.effects_barrier()
    return first, Outcome(steps, weights(state))


def their_optimizers(model: Any) -> dict[str, Any]:
    if not hasattr(model, "critic"):
        return {"actor": model.policy.optimizer}
    optimizers = {"actor": model.actor.optimizer, "critics": model.critic.optimizer}
    temperature = getattr(model, "ent_coef_optimizer", None)
    return optimizers | ({"log_temperature": temperature} if temperature else {})


def copy_targets(model: Any) -> None:
    for name in ("q_net", "actor", "critic"):
        if target := getattr(model, f"{name}_target", None):
            target.load_state_dict(getattr(model, name).state_dict())


def plant_in(model: Any, batch: dict[str, np.ndarray]) -> None:
    x = {k: torch.tensor(np.moveaxis(v, -1, 1) if v.ndim == 4 else v) for k, v in batch.items()}
    if hasattr(model, "rollout_buffer"):
        fields = ("obs", "action", "target", "log_prob", "advantage", "target")
        samples = RolloutBufferSamples(*(x[name] for name in fields))
        model.rollout_buffer.get = lambda *_, **__: [samples]
        model.normalize_advantage = False
        return
    columns = x["action"].reshape(BATCH, -1), x["next_obs"], x["ended"][:, None]
    drawn = ReplayBufferSamples(x["obs"], *columns, x["reward"][:, None])
    model.replay_buffer.sample = lambda *_, **__: drawn


def train_theirs(config: Any, batch: dict[str, np.ndarray], first: dict[str, Arrays]) -> Outcome:
    name, model = config.agent.name, make_model("stable_baselines3", config)
    model.set_logger(Logger(None, []))
    plant_in(model, batch)
    optimizers = their_optimizers(model)
    params = {part: x.param_groups[0]["params"] for part, x in optimizers.items()}
    for part, tensors in params.items():
        for tensor, array in zip(tensors, first[part], strict=True):
            tensor.data = torch.tensor(array).reshape(tensor.shape)
    copy_targets(model)
    model._n_updates = 1  # TD3 then moves its actor at the first step, as jaxrl does.
    if name == "td3":  # Its gradients are twice jaxrl's, which Adam ignores but for its epsilon.
        optimizers["critics"].param_groups[0]["eps"] *= 2
    if name == "sac":
        model.actor.action_dist.epsilon = 0.0

    steps, backward, latest = defaultdict(list), torch.Tensor.backward, {}

    def recorded_backward(loss: torch.Tensor) -> None:
        backward(loss)
        for part, tensors in params.items():  # Before any clipping.
            latest[part] = Step(
                loss.item(), [x.grad.numpy().copy() for x in tensors if x.grad is not None]
            )

    for part, optimizer in optimizers.items():
        optimizer.register_step_pre_hook(lambda *_, part=part: steps[part].append(latest[part]))
    noise = torch.tensor(batch.get("noise", 0))
    with (
        mock.patch.object(torch.Tensor, "backward", recorded_backward),
        mock.patch.object(torch.Tensor, "normal_", lambda _, mean=0, std=1: mean + std * noise),
    ):
        for index in range(STEPS):
            model.train(*(() if name in ("ppo", "a2c") else (1, BATCH)))
            if name == "dqn" and index % config.agent.target_period == 0:
                copy_targets(model)
    return Outcome(steps, {k: [x.detach().numpy() for x in v] for k, v in params.items()})


def differences(name: str) -> list[float]:
    """The largest over parts and steps, for losses, gradients, weights and the weights' change."""
    preset, changes = CASES[name]
    config = jaxrl.load_config(preset, changes | {"agent.anneal_learning_rate": False})
    batch = random_batch(build_env(config))
    first, ours = train_ours(config, batch)
    theirs = train_theirs(config, batch, first)
    pairs = [x for part in first for x in zip(ours.steps[part], theirs.steps[part], strict=True)]

    def moved(outcome: Outcome, part: str) -> Arrays:
        return [new - old for new, old in zip(outcome.weights[part], first[part], strict=True)]

    return [
        max(relative([np.array(a.loss)], [np.array(b.loss)]) for a, b in pairs),
        max(relative(a.grads, b.grads) for a, b in pairs),
        max(relative(ours.weights[part], theirs.weights[part]) for part in first),
        max(relative(moved(ours, part), moved(theirs, part)) for part in first),
    ]


@mock.patch("flax.linen.relu", rounded_relu)
@mock.patch("torch.nn.functional.relu", lambda x, **_: torch.nn.functional.softplus(x, SHARPNESS))
def main() -> int:
    jax.config.update("jax_default_matmul_precision", "highest")
    return int(not print_table({x: partial(differences, x) for x in sys.argv[1:] or CASES}))


if __name__ == "__main__":
    sys.exit(main())
