"""Learns an Atari game from 100,000 real steps, by training inside a model of its RAM.

python benchmarks/model_based.py --seed 0 --out runs/model-based
python benchmarks/model_based.py --game Boxing --seed 0 --out runs/model-based-boxing

Each round plays the real game, fits the model of ram_trees.py to all the play so far, and then
trains PPO on short episodes of the model that begin in real states. Nothing here knows a game's
rules or bytes. The final evaluation teaches nothing, and its steps are not counted.
"""

import argparse
import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import ram_trees
from ram_trees import BYTES, Forest, Trees

import jaxrl
from jaxrl.core.types import Key, Tree
from jaxrl.envs.native.games import Game, batch_of
from jaxrl.runs.process.allocator import keep_freed_memory

EMULATORS = 8
HORIZON = 96  # Steps of an episode in the model.
AGENT = {
    "agent.gamma": 0.98,
    "agent.gae_lambda": 0.9,
    "agent.epochs": 2,
    "agent.learning_rate": 2e-3,
    "network.layer_norm": True,
}


class Budget(NamedTuple):
    real_steps: int = 100_000
    imagined_steps: int = 10_000_000
    rounds: int = 10
    test_games: int = 16


class Dream(NamedTuple):
    """The state of the model's Env. Each round gives it new trees and starts."""

    games: Tree
    trees: Trees
    starts: jax.Array


def dream_env(actions: jaxrl.DiscreteSpec, num_envs: int) -> jaxrl.Env:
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
def play(env: jaxrl.Env, policy: jaxrl.Policy, position: Tree, keys: Key) -> tuple[Tree, Tree]:
    """Gives for each step the RAM, the action, what followed, and whether it was only a reset."""

    def step(position: Tree, key: Key) -> tuple[Tree, Tree]:
        state, before = position
        action, _ = policy.act(policy.init_memory(env.num_envs), before, key)
        state, after = env.step(state, action)
        heads = jnp.stack([after.reward % 256, after.discount == 0], 1).astype(jnp.uint8)
        row = before.obs, action, jnp.concatenate([after.obs, heads], 1), before.last
        return (state, after), row

    return jax.lax.scan(step, position, keys)


def learn(game: str, seed: int, budget: Budget) -> Iterator[dict[str, Any]]:
    """Gives figures after each round, and then the final ones."""
    began, real = time.monotonic(), jaxrl.make_env(game, EMULATORS, observation="ram")
    settings = AGENT | {"env.id": game, "total_steps": budget.imagined_steps}
    config = jaxrl.load_config("ppo/pong-ram", settings)
    trainer = jaxrl.make_trainer(config, env=lambda env: dream_env(real.action_spec, env.num_envs))
    agent_key, env_key, play_key, test_key = jax.random.split(jax.random.key(seed), 4)
    state, position, forest, rounds = trainer.init(agent_key), real.reset(env_key), Forest(seed), []

    def real_policy() -> jaxrl.Policy:
        learned = trainer.policy(state)
        return jaxrl.Policy(config, learned.agent, *learned.weights)

    def figures(**more: Any) -> dict[str, Any]:
        steps = len(rounds) * length * EMULATORS
        return {"real_steps": steps, "seconds": round(time.monotonic() - began)} | more

    length = budget.real_steps // (budget.rounds * EMULATORS)
    for keys in jax.random.split(play_key, (budget.rounds, length)):
        position, (*rows, resets) = jax.device_get(play(real, real_policy(), position, keys))
        rounds.append([x[~resets] for x in rows])
        ram, action, after = map(np.concatenate, zip(*rounds, strict=True))
        # As many starts in every round, so that only a new tree means compiling again.
        starts = jnp.asarray(np.resize(ram[::-1], (budget.real_steps, BYTES)))
        dream = state.env._replace(trees=forest.fit(ram, action, after), starts=starts)
        state, returns, fitted = state._replace(env=dream), [], figures()
        for _ in range(trainer.num_updates // budget.rounds):
            state, metrics = trainer.update(state)
            returns.append(metrics["episode_return"])
        yield figures(
            fitted=fitted["seconds"],
            real_reward=round(rounds[-1][2][:, BYTES].astype(np.int8).mean() * HORIZON, 2),
            imagined_reward=round(float(np.nanmean(returns[len(returns) // 2 :])), 2),
        )
    real.close(position[0])
    yield figures(score=float(jaxrl.evaluate(real_policy(), budget.test_games, test_key).mean()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--game", default="Pong")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for figures.jsonl")
    options = parser.parse_args()
    if (path := options.out / "figures.jsonl").exists():
        parser.error(f"{path} exists; choose a new folder")
    options.out.mkdir(parents=True, exist_ok=True)
    keep_freed_memory()
    for figures in learn(options.game, options.seed, Budget()):
        print(json.dumps(figures), flush=True)
        with path.open("a") as file:
            print(json.dumps(figures), file=file)


if __name__ == "__main__":
    main()
