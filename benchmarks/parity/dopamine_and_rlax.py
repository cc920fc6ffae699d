"""Three gradient steps of DER, DrQ(eps) and IQN beside Dopamine's; two formulas beside rlax's.

python -m benchmarks.parity.dopamine_and_rlax

It needs the parity extra, and `pip install --no-deps dopamine-rl`. Dopamine's own networks, losses
and optimiser run. The libraries that it imports for logs and games are left empty. Only the batch,
its importance weights, the noise, the quantiles' fractions and a ReLU with a rounded corner are
planted. The exit status is 1 if a loss, gradient or weight differs by over 1e-4.
"""

import sys
from functools import partial
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import rlax

import jaxrl
from benchmarks.parity.planting import (
    BATCH,
    REPLAY,
    STEPS,
    TOLERANCE,
    print_table,
    random_batch,
    relative,
    rounded_relu,
)
from jaxrl import losses, parts
from jaxrl.agents.common import off_policy
from jaxrl.envs import build_env

UNUSED = [
    "tensorflow",
    "tensorflow_probability.substrates",
    "ale_py",
    "cv2",
    "gym",
    "baselines.common",
]
UNUSED += ["dopamine.jax.continuous_networks", "dopamine.jax.replay_memory"]
PRESETS = {"der": "der/atari100k", "drq": "drq/atari100k", "iqn": "iqn/atari"}
ACTIONS, ATOMS, FEATURES, HIDDEN = 6, 51, 7744, 512
WEIGHTS = np.random.default_rng(1).uniform(0.3, 1, BATCH).astype(np.float32)


def normals(size: int) -> np.ndarray:
    return np.random.default_rng(size).normal(size=size).astype(np.float32)


def fractions(size: int) -> np.ndarray:
    return np.random.default_rng(size).uniform(size=size).astype(np.float32)


def as_in_dopamine(params: Any, name: str) -> Any:
    own, scales = params["params"], params.get("noise_scales")
    layers = {x: own["torso"][x] for x in ("Conv_0", "Conv_1", "Conv_2")}
    if name == "iqn":
        dense = [own["head"][x] for x in ("embedding", "hidden", "q")]
    else:
        dense = [own["torso"]["Mlp_0"]["Dense_0"], own["q"], own["value"]]
    for index, layer in enumerate(dense):
        if scales:
            scale = scales[("torso/Mlp_0/Dense_0", "q", "value")[index]]
            both = {f"{k}_mu": x for k, x in layer.items()}
            layers[f"NoisyNetwork_{index}"] = both | {f"{k}_sigma": x for k, x in scale.items()}
        else:
            layers[f"Dense_{index}"] = layer
    return {"params": layers}


def train_ours(name: str, config: Any, batch: dict[str, np.ndarray], discount: float) -> Any:
    """The first weights; and each step's loss, Adam's mean gradient and the last weights."""
    normal, uniform = jax.random.normal, jax.random.uniform
    sides = [(FEATURES, HIDDEN), (HIDDEN, ACTIONS * ATOMS), (HIDDEN, ATOMS)]
    noise = {(sum(x),): np.concatenate([*map(normals, x)]) for x in sides}
    taus = np.tile(np.concatenate([*map(fractions, (64, 64, 32))]), (BATCH, 1))

    def plant(drawn: Any, key: Any) -> Any:
        same = {k: batch[k] for k in ("obs", "action", "reward", "next_obs")}
        return drawn._replace(discount=discount * (1 - batch["ended"]), **same)

    def loss(learner: Any, drawn: Any) -> Any:
        terms = (parts.iqn_loss if name == "iqn" else parts.dqn_loss)(config.agent, learner, drawn)
        # Dopamine logs the cross-entropy, and jaxrl the KL divergence, which has its gradient.
        return terms | {"unweighted": terms["error" if name == "der" else "loss"]}

    def planted(draw: Any, given: dict[Any, np.ndarray]) -> Any:
        return lambda key, shape=(), *more, **named: (
            given[tuple(shape)] if tuple(shape) in given else draw(key, shape, *more, **named)
        )

    trainer = jaxrl.make_trainer(
        config, agent=partial(jaxrl.make_agent, loss=loss, transform=plant)
    )
    state, logged = trainer.init(jax.random.key(0)), []
    first = as_in_dopamine(state.params, name)
    with (
        mock.patch.object(jax.random, "normal", planted(normal, noise)),
        mock.patch.object(jax.random, "uniform", planted(uniform, {taus.shape: taus})),
        mock.patch.object(off_policy, "importance_weights", lambda *_: WEIGHTS ** (name == "der")),
    ):
        for _ in range(STEPS):
            state, metrics = trainer.update(state)
            logged.append(metrics["unweighted"])
    mean = optax.tree.get(state.agent.learner.optimizer, "mu")
    return first, (logged, as_in_dopamine(mean, name), as_in_dopamine(state.params, name))


def train_theirs(name: str, params: Any, batch: dict[str, np.ndarray], discount: float) -> Any:
    """With the settings of Dopamine's DER.gin, DrQ_eps.gin and implicit_quantile.gin."""
    sys.modules.update(dict.fromkeys(UNUSED, mock.MagicMock()))
    from dopamine.jax import networks
    from dopamine.jax.agents.dqn.dqn_agent import create_optimizer
    from dopamine.jax.agents.full_rainbow import full_rainbow_agent
    from dopamine.jax.agents.implicit_quantile import implicit_quantile_agent

    is_der, key, target, logged = name == "der", jax.random.PRNGKey(0), params, []
    rate, epsilon = (5e-5, 3.125e-4) if name == "iqn" else (1e-4, 1.5e-4)
    adam = create_optimizer("adam", rate, eps=epsilon)
    moments, given = (
        adam.init(params),
        [batch[x] for x in ("obs", "action", "next_obs", "reward", "ended")],
    )
    noise = staticmethod(lambda key, shape: normals(max(shape)).reshape(shape))
    for step in range(STEPS):
        learner = params, target, adam, moments, *given
        if name == "iqn":
            network = networks.ImplicitQuantileNetwork(ACTIONS, 64)
            with mock.patch.object(jax.random, "uniform", _their_fractions(jax.random.uniform)):
                _, moments, params, loss = implicit_quantile_agent.train(
                    network, *learner, 64, 64, 32, discount, False, 1.0, key
                )
        else:
            network = networks.FullRainbowNetwork(
                ACTIONS, ATOMS if is_der else 1, is_der, True, is_der
            )
            support = jnp.linspace(-10, 10, network.num_atoms)
            with mock.patch.object(networks.NoisyNetwork, "sample_noise", noise):
                moments, params, loss, *_ = full_rainbow_agent.train(
                    network, *learner, WEIGHTS**is_der, support, discount, True, is_der, False, key
                )
        logged.append(loss.mean())
        target = params if name == "drq" or step == 0 else target
    return logged, optax.tree.get(moments, "mu"), params


def _their_fractions(uniform: Any) -> Any:
    def planted(key: Any, shape: Any, *more: Any, **named: Any) -> Any:
        is_taus = list(shape) in ([64, 1], [32, 1])
        return fractions(shape[0])[:, None] if is_taus else uniform(key, shape, *more, **named)

    return planted


def agent_differences(name: str) -> list[float]:
    """Of losses, gradients, weights and the weights' change."""
    usual = jaxrl.load_config(PRESETS[name]).agent
    discount = usual.gamma ** dict(usual)["n_step"]
    changes = REPLAY | {"env.id": "Pong-v5", "agent.n_step": 1}
    config = jaxrl.load_config(PRESETS[name], changes)
    batch = random_batch(build_env(config))
    first, ours = train_ours(name, config, batch, discount)
    theirs = train_theirs(name, first, batch, discount)
    pairs = zip(*((*x, optax.tree.sub(x[2], first)) for x in (ours, theirs)), strict=True)
    return [relative(*map(jax.tree.leaves, pair)) for pair in pairs]


def formula_differences() -> dict[str, float]:
    rng = np.random.default_rng(0)
    values, r, ratio = rng.normal(size=21), rng.normal(size=20), rng.lognormal(0, 0.5, 20)
    discount = 0.99 * (rng.random(20) > 0.1)
    ours = losses.vtrace(*map(jnp.asarray, (values, r, discount, ratio)))
    theirs = rlax.vtrace_td_error_and_advantage(
        *map(jnp.asarray, (values[:-1], values[1:], r, discount, ratio))
    )
    expected = [theirs.errors + values[:-1], theirs.pg_advantage]
    z, taus, target = map(jnp.asarray, (rng.normal(size=8), rng.random(8), 2 * rng.normal(size=5)))
    own = jax.value_and_grad(partial(losses.quantile_loss, taus=taus))(z, target)
    other = jax.value_and_grad(rlax.quantile_regression_loss)(z, taus, target, 1.0)
    found = {"V-trace": (ours, expected), "The quantile loss": (own, other)}
    return {name: relative(*map(jax.tree.leaves, pair)) for name, pair in found.items()}


@mock.patch("flax.linen.relu", rounded_relu)
def main() -> int:
    jax.config.update("jax_default_matmul_precision", "highest")
    formulas = formula_differences()
    print(*(f"{name}: {x:.0e}" for name, x in formulas.items()), sep="\n")
    rows = {preset: partial(agent_differences, name) for name, preset in PRESETS.items()}
    return int(not (print_table(rows) and all(x <= TOLERANCE for x in formulas.values())))


if __name__ == "__main__":
    sys.exit(main())
