"""Trains the cooperative presets, and prints each seed's score beside random play's."""

import argparse
import json
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp

import jaxrl
from benchmarks.common import command, describe_machine, timed
from jaxrl.core.types import Key, Tree
from jaxrl.networks.distributions import to_action, uniform_sample

PRESETS = ("a2c/spread", "ddpg/spread", "a2c/explore")
GAMES = 1000


def random_score(preset: str) -> float:
    settings = dict(jaxrl.load_config(preset).env)
    env = jaxrl.make_env(**settings | {"num_envs": GAMES * settings["players"]})

    def step(state: Tree, key: Key) -> tuple[Tree, jax.Array]:
        sample = uniform_sample(key, env.num_envs, env.action_spec)
        state, timestep = env.step(state, to_action(sample, env.action_spec))
        return state, timestep.reward.mean()

    keys = jax.random.split(jax.random.key(0), 1 + env.shortest_episode)
    return float(jnp.sum(jax.lax.scan(step, env.reset(keys[0])[0], keys[1:])[1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0,1,2")
    seeds = parser.parse_args().seeds
    print(describe_machine())
    print(f"| preset | seconds for all seeds | random | seeds {seeds} |")
    for preset in PRESETS:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "run")
            seconds, _ = timed(command("train", preset, "--seeds", seeds, "--out", folder))
            _, output = timed(command("eval", folder, "--episodes", GAMES, "--json"))
        scores = [seed["mean_return"] for seed in json.loads(output)["seeds"].values()]
        cells = " | ".join(f"{score:.3g}" for score in (random_score(preset), *scores))
        print(f"| {preset} | {seconds:.0f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
