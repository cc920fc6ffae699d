"""A learner for each of a game's players, under vmap (Tan 1993)."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Explore, Key, Metrics, Rollout, TimeStep, Tree


def one_for_each_player(build: Callable[[Config, Env], Agent], config: Config, env: Env) -> Agent:
    """Its state leads with the player. Each learner sees its own rows, and counts its own steps."""
    players = env.players
    if players == 1:
        raise InputError(f"agent.independent needs several players, and {config.env.id} has one")
    games = env.num_envs // players
    own_share = {"env.num_envs": games, "total_steps": -(-config.total_steps // players)}
    agent = build(config.replace(own_share), env._replace(num_envs=games, players=1))

    def by_player(tree: Tree, axis: int = 0) -> Tree:
        def split(x: jax.Array) -> jax.Array:
            x = x.reshape(*x.shape[:axis], -1, players, *x.shape[axis + 1 :])
            return jnp.moveaxis(x, axis + 1, 0)

        return jax.tree.map(split, tree)

    def by_row(tree: Tree) -> Tree:
        return jax.tree.map(lambda x: jax.lax.collapse(x.swapaxes(0, 1), 0, 2), tree)

    def init(key: Key) -> Tree:
        return jax.vmap(agent.init)(jax.random.split(key, players))

    def act(
        policy: Tree, memory: Tree, timestep: TimeStep, key: Key, step: jax.Array, explore: Explore
    ) -> tuple[jax.Array, Tree, Tree]:
        each = jax.vmap(lambda *own: agent.act(*own, step // players, explore))  # type: ignore[call-arg]
        acted = each(policy, *by_player((memory, timestep)), jax.random.split(key, players))
        return by_row(acted)

    def predict(policy: Tree, *seen: Tree) -> dict[str, jax.Array]:
        return by_row(jax.vmap(agent.predict)(policy, *by_player(seen))) if agent.predict else {}

    def update(state: Tree, rollout: Rollout, key: Key, step: jax.Array) -> tuple[Tree, Metrics]:
        own = by_player(rollout._replace(memory=None), 1)._replace(memory=by_player(rollout.memory))
        each = jax.vmap(agent.update, (0, 0, 0, None))
        state, metrics = each(state, own, jax.random.split(key, players), step // players)
        return state, jax.tree.map(partial(jnp.mean, axis=0), metrics)

    return agent._replace(
        init=init, policy=jax.vmap(agent.policy), act=act, update=update, predict=predict, warm_up=0
    )
