"""How often a saved policy follows its instructions, and how often it succeeds with another's."""

import argparse
from typing import Any

import jax
import jax.numpy as jnp

import jaxrl


def misinformed(env: jaxrl.Env) -> jaxrl.Env:
    """Each episode is shown the words that its neighbour had when it began."""

    def show(state: Any, timestep: jaxrl.TimeStep, words: jax.Array) -> Any:
        words = jnp.where(timestep.first[:, None], jnp.roll(timestep.obs["words"], 1, 0), words)
        return (state, words), timestep._replace(obs=timestep.obs | {"words": words})

    return env._replace(
        reset=lambda key: show(*env.reset(key), jnp.int32(0)),
        step=lambda state, action: show(*env.step(state[0], action), state[1]),
        close=lambda state: env.close(state[0]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a folder from jaxrl train ppo/instructions")
    run = parser.parse_args().run
    policies = {
        "its own instructions": jaxrl.load_policy(run),
        "shuffled instructions": jaxrl.load_policy(
            run, env=lambda settings: misinformed(jaxrl.make_env(**dict(settings)))
        ),
    }
    for name, policy in policies.items():
        returns = jaxrl.evaluate(policy, 1000, jax.random.key(1))
        print(f"{name}: {(returns > 0).mean():.1%} succeed, mean return {returns.mean():.3f}")


if __name__ == "__main__":
    main()
