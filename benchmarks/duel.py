"""Steps a second of DuelPong alone: six numbers, random actions, the scripted opponent."""

import argparse
import time
from statistics import median

import jax
from common import describe_machine

import jaxrl
from jaxrl.core.types import Tree

STEPS = 1000
ROUNDS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num-envs", type=int, default=1024)
    env = jaxrl.make_env("DuelPong", parser.parse_args().num_envs)
    state, _ = env.reset(jax.random.key(0))
    actions = jax.random.randint(jax.random.key(1), (STEPS, env.num_envs), 0, 3)

    @jax.jit
    def play(state: Tree, actions: jax.Array) -> Tree:
        return jax.lax.scan(env.step, state, actions)

    rates = []
    for _ in range(1 + ROUNDS):  # The first compiles.
        began = time.perf_counter()
        state, _ = jax.block_until_ready(play(state, actions))
        rates.append(actions.size / (time.perf_counter() - began))
    print(describe_machine())
    print(f"{median(rates[1:]):,.0f} steps/s, the median of {ROUNDS} rounds")


if __name__ == "__main__":
    main()
