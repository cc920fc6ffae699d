"""Learns an Atari game from 100,000 real steps, by training inside a model of its RAM.

python -m benchmarks.learning.model_based --seed 0 --out runs/model-based
python -m benchmarks.learning.model_based --game Boxing --seed 0 --out runs/model-based-boxing

Each round plays the real game, fits the model of ram_trees.py to all the play so far, and then
trains PPO on short episodes of the model that begin in real states. Nothing here knows a game's
rules or bytes. The final evaluation is greedy. It teaches nothing, and its steps are not counted.
"""

import argparse
import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxrl
from benchmarks.learning import ram_trees
from benchmarks.learning.ram_trees import BYTES, Forest, Trees
from jaxrl.core.types import ActionSpec, Key, Tree
from jaxrl.envs.native.games import Game, batch_of
from jaxrl.networks.distributions import uniform_sample
from jaxrl.parts import Mlp

EMULATORS = 8
STARTS = 40_000  # Episodes in the model begin in the newest so many real states.
HORIZON = 64  # Steps of an episode in the model.
AGENT = {
    "agent.gamma": 0.98,
    "agent.gae_lambda": 0.9,
    "agent.epochs": 2,
    "agent.entropy_coef": 0.007,
    "agent.num_minibatches": 4,
    "network.normalize_observations": False,
}
PERIODS = np.array([512, 128, 64, 32], np.float32)


class Budget(NamedTuple):
    real_steps: int = 100_000
    imagined_steps: int = 12_000_000
    rounds: int = 10
    test_games: int = 16


class Waves(nn.Module):
    """A torso that sees some bytes as sines and cosines, which tell near values apart."""

    seen: tuple[int, ...]

    @nn.compact
    def __call__(self, scaled_ram: jax.Array) -> jax.Array:
        angles = 2 * np.pi * 255 * scaled_ram[:, np.array(self.seen), None] / PERIODS
        layers = Mlp((256, 128), lambda x: nn.relu(nn.LayerNorm()(x)))
        return layers([jnp.sin(angles), jnp.cos(angles)])


def waves_of(ram: np.ndarray) -> Waves:
    """It sees the bytes that vary in this play."""
    return Waves(tuple(np.flatnonzero(np.ptp(ram, 0)).tolist()))


class Dream(NamedTuple):
    """The state of the model's Env. Each round gives it new trees and starts."""

    games: Tree
    trees: Trees
    starts: jax.Array


def dream_env(actions: ActionSpec, num_envs: int) -> jaxrl.Env:
    def games(dream: Dream) -> jaxrl.Env:
        start = partial(jax.random.choice, a=dream.starts)
        move = partial(ram_trees.step, dream.trees)
        return batch_of(Game(actions, start, move, jnp.copy, HORIZON), num_envs)

    def reset(key: Key) -> tuple[Dream, jaxrl.TimeStep]:
        """Every game is over at first, so that its first step draws a real state."""
        state, timestep = games(blank).reset(key)
        over = jnp.ones_like(state.last)
        return blank._replace(games=state._replace(last=over)), timestep._replace(last=over)

    def step(dream: Dream, action: jax.Array) -> tuple[Dream, jaxrl.TimeStep]:
        state, timestep = games(dream).step(dream.games, action)
        return dream._replace(games=state), timestep

    nothing = Trees(*(jnp.zeros(shape, jnp.int32) for shape in ((1,), (1, 1, 6), (1, 1, 1))))
    blank = Dream(None, nothing, jnp.zeros((1, BYTES), jnp.uint8))
    return games(blank)._replace(reset=reset, step=step)


@partial(jax.jit, static_argnums=0)
def play(env: jaxrl.Env, policy: jaxrl.Policy | None, position: Tree, keys: Key) -> Tree:
    """Gives for each step the RAM, the action, what followed, and whether it was only a reset."""

    def step(position: Tree, key: Key) -> tuple[Tree, Tree]:
        state, before = position
        if policy:
            action, _ = policy.act(policy.init_memory(env.num_envs), before, key)
        else:
            action = uniform_sample(key, env.num_envs, env.action_spec)
        state, after = env.step(state, action)
        heads = jnp.stack([after.reward % 256, after.discount == 0], 1).astype(jnp.uint8)
        row = before.obs, action, jnp.concatenate([after.obs, heads], 1), before.last
        return (state, after), row

    return jax.lax.scan(step, position, keys)


def muon(config: jaxrl.Config) -> optax.GradientTransformation:
    steps = config.num_updates * AGENT["agent.epochs"] * AGENT["agent.num_minibatches"]
    rate = optax.linear_schedule(1.5e-3, 0, int(steps))
    return optax.contrib.muon(rate, beta=0.9, consistent_rms=0.3, weight_decay=0.02)


class Dreamer:
    """PPO inside the model."""

    def __init__(self, config: jaxrl.Config, real: jaxrl.Env, ram: np.ndarray, key: Key) -> None:
        torso = waves_of(ram)
        self._config = config
        self._trainer = jaxrl.make_trainer(
            config,
            env=lambda env: dream_env(real.action_spec, env.num_envs),
            network=lambda _: torso,
            optimizer=muon,
        )
        self._state = self._trainer.init(key)

    def train(self, trees: Trees, starts: np.ndarray, rounds: int) -> float:
        """One round's share of the updates. Gives the mean return of its later episodes."""
        dream = self._state.env._replace(trees=trees, starts=jnp.asarray(starts))
        self._state, returns = self._state._replace(env=dream), []
        for _ in range(self._trainer.num_updates // rounds):
            self._state, metrics = self._trainer.update(self._state)
            returns.append(metrics["episode_return"])
        return float(np.nanmean(returns[len(returns) // 2 :]))

    def policy(self) -> jaxrl.Policy:
        """For the real game."""
        learned = self._trainer.policy(self._state)
        return jaxrl.Policy(self._config, learned.agent, *learned.weights)


def learn(game: str, seed: int, budget: Budget) -> Iterator[dict[str, Any]]:
    """Gives figures after each round, and then the final ones."""
    began, real = time.monotonic(), jaxrl.make_env(game, EMULATORS, observation="ram")
    settings = AGENT | {"env.id": game, "total_steps": budget.imagined_steps}
    config = jaxrl.load_config("ppo/pong-ram", settings)
    agent_key, env_key, play_key, test_key = jax.random.split(jax.random.key(seed), 4)
    position, forest = real.reset(env_key), Forest(seed)
    dreamer: Dreamer | None = None
    played: list[list[np.ndarray]] = []
    length = budget.real_steps // (budget.rounds * EMULATORS)

    def figures(**more: float) -> dict[str, Any]:
        spent = {
            "real_steps": len(played) * length * EMULATORS,
            "seconds": time.monotonic() - began,
        }
        return {name: round(x, 2) for name, x in (spent | more).items()}

    for keys in jax.random.split(play_key, (budget.rounds, length)):
        policy = dreamer.policy() if dreamer else None
        position, (*rows, resets) = jax.device_get(play(real, policy, position, keys))
        played.append([x[~resets] for x in rows])
        ram, action, after = map(np.concatenate, zip(*played, strict=True))
        dreamer = dreamer or Dreamer(config, real, ram, agent_key)
        starts = np.resize(ram[::-1], (STARTS, BYTES))
        imagined = dreamer.train(forest.fit(ram, action, after), starts, budget.rounds)
        rewards = played[-1][2][:, BYTES].astype(np.int8)
        yield figures(real_return=float(rewards.mean()) * HORIZON, imagined_return=imagined)
    real.close(position[0])
    assert dreamer
    scores = jaxrl.evaluate(dreamer.policy(), budget.test_games, test_key, greedy=True)
    yield figures(score=float(scores.mean()))


def learn_without_model(game: str, seed: int, budget: Budget) -> Iterator[dict[str, Any]]:
    """The same agent in the real game, with the smaller rollouts that so few steps need."""
    began, real = time.monotonic(), jaxrl.make_env(game, EMULATORS, observation="ram")
    env_key, play_key, agent_key, test_key = jax.random.split(jax.random.key(seed), 4)
    first = budget.real_steps // budget.rounds
    keys = jax.random.split(play_key, first // EMULATORS)
    position, (ram, *_) = play(real, None, real.reset(env_key), keys)
    real.close(position[0])
    torso = waves_of(np.reshape(ram, (-1, BYTES)))
    sizes = {"env.num_envs": EMULATORS, "agent.rollout_length": 125}
    settings = AGENT | sizes | {"env.id": game, "total_steps": budget.real_steps - first}
    trainer = jaxrl.make_trainer(
        jaxrl.load_config("ppo/pong-ram", settings), network=lambda _: torso, optimizer=muon
    )
    state = trainer.init(agent_key)
    for _ in range(trainer.num_updates):
        state, _ = trainer.update(state)
    score = jaxrl.evaluate(trainer.policy(state), budget.test_games, test_key, greedy=True).mean()
    steps, seconds = first + int(state.step), round(time.monotonic() - began, 2)
    yield {"real_steps": steps, "seconds": seconds, "score": round(float(score), 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--game", default="Pong")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for figures.jsonl")
    parser.add_argument("--without-model", action="store_true", help="only the real steps teach")
    options = parser.parse_args()
    if (path := options.out / "figures.jsonl").exists():
        parser.error(f"{path} exists; choose a new folder")
    options.out.mkdir(parents=True, exist_ok=True)
    method = learn_without_model if options.without_model else learn
    for figures in method(options.game, options.seed, Budget()):
        print(json.dumps(figures), flush=True)
        with path.open("a") as file:
            print(json.dumps(figures), file=file)


if __name__ == "__main__":
    main()
