"""The one training loop, as pure functions: no files, clocks or printing."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.agents import build_agent
from jaxrl.core import collectives
from jaxrl.core.extension import Hooks
from jaxrl.core.keys import usual_key
from jaxrl.core.settings import Config
from jaxrl.core.types import Explore, Key, Metrics, Position, Rollout, TrainState, Tree
from jaxrl.envs import build_env, halves
from jaxrl.training import rollouts
from jaxrl.training.episodes import Episodes, by_game, episode_metrics, new_tally, with_figures

# Each use of randomness has a stream of its own, so none can use up another's numbers.
AGENT, ENV, ACTING, LEARNING, EVALUATION = range(5)


def stream(key_data: jax.Array, purpose: int, index: jax.Array | int = 0) -> Key:
    key = jax.random.wrap_key_data(key_data)
    return jax.random.fold_in(jax.random.fold_in(key, purpose), index)


class Loop:
    """A config's environment and agent, and the steps that train one seed of it.

    `env` is one shard of the environments. Only `collect` touches the host; `learn` never does.
    """

    def __init__(self, config: Config, hooks: Sequence[Hooks] = ()) -> None:
        self.config, self.hooks = config, hooks
        unshown = config.replace({"env": config.env.unshown()})
        part = whole = build_env(unshown)
        if config.env_parts > 1:
            count = config.env.num_envs // config.env_parts
            part = build_env(unshown.replace({"env.num_envs": count}))
        self.agent = build_agent(config, whole, hooks)
        for wrap in (x.wrap_env for x in hooks if x.wrap_env):
            part = wrap(part, config, self.agent)
        self._part = part
        self.env = halves.pair(part) if config.half_batches else part

    def with_values(self, values: dict[str, Any]) -> "Loop":
        """With other values of some settings, which may be traced."""
        return Loop(self.config.replace(values), self.hooks) if values else self

    def steps_after(self, updates: jax.Array) -> jax.Array:
        """Exact as long as it fits in 32 bits, and a float for a run that goes further."""
        fits = self.config.num_updates * self.config.steps_per_update < 2**31
        return updates.astype(jnp.int32 if fits else jnp.float32) * self.config.steps_per_update

    def init(self, key: Key) -> TrainState:
        key = usual_key(key)
        agent, (position, waiting) = self.init_agent(key), self.start(key)
        updates = jnp.zeros((), jnp.int32)
        step = self.steps_after(updates)
        return TrainState(agent, *position, jax.random.key_data(key), updates, step, waiting)

    def init_agent(self, key: Key) -> Tree:
        return _from_key(lambda key_data: self.agent.init(stream(key_data, AGENT)), key)

    def start(self, key: Key) -> tuple[Position, Rollout | None]:
        """The first position and, with a lag, room for the rollout that waits."""

        def reset(key_data: jax.Array, shard: jax.Array | int) -> Position:
            env, timestep = self.env.reset(stream(key_data, ENV, shard))
            count = self.env.num_envs
            return Position(env, timestep, self.agent.init_memory(count), new_tally(count))

        def first_rollout() -> Rollout:
            policy = self.agent.policy(self.init_agent(key))
            return self.collect(position, policy, jax.random.key_data(key), jnp.int32(0))[1]

        position = _from_key(lambda key_data: self._each_shard(partial(reset, key_data)), key)
        waiting = jax.eval_shape(first_rollout) if self.config.lag else None
        return position, jax.tree.map(jnp.zeros_like, waiting)

    def _each_shard(self, function: Callable[..., Tree], *arguments: Tree) -> Tree:
        """Maps `function(shard, *arguments)` over the shards on this device."""
        if self.config.shards == 1:
            return function(0, *arguments)
        return jax.vmap(function)(collectives.own_part(jnp.arange(self.config.shards)), *arguments)

    def collect(
        self, position: Position, policy: Tree, key_data: jax.Array, updates: jax.Array
    ) -> tuple[Position, Rollout, Episodes]:
        """One rollout of each shard."""
        config = self.config
        play = rollouts.play_in_turns if config.half_batches else rollouts.play

        def act(memory: Tree, timestep: Tree, key: Key, step: jax.Array) -> Tree:
            return self.agent.act(policy, memory, timestep, key, step, Explore.TRAINING)

        def play_shard(shard: jax.Array | int, position: Position) -> rollouts.Played:
            key = stream(key_data, ACTING, updates)
            key = jax.random.fold_in(key, shard) if config.shards > 1 else key
            steps = jnp.arange(config.agent.rollout_length) * config.env.num_envs
            position = position._replace(env=self.env.sync(position.env, policy))
            position, (rollout, episodes) = play(
                act, self._part.step, position, key, self.steps_after(updates) + steps
            )
            info = jax.tree.map(lambda x: x[1:], rollout.timesteps.info)
            episodes = by_game(with_figures(episodes, info, self.env), self.env.players)
            return position, (rollout, episodes)

        position, played = _compiled_alone(partial(self._each_shard, play_shard), position)
        return position, *played

    def learn(
        self, agent_state: Tree, rollout: Rollout, key_data: jax.Array, updates: jax.Array
    ) -> tuple[Tree, Metrics]:
        """Learns from the rollout of `lag` updates ago, if there was one."""
        if self.config.shards > 1:
            shards = collectives.joined(rollout)
            memory = jax.tree.map(partial(merge_shards, axis=0), shards.memory)
            rollout = Rollout(*jax.tree.map(merge_shards, shards[:-1]), memory)  # type: ignore[call-arg]
        index = updates - self.config.lag
        wanted = index >= 0 if self.config.lag else True
        key, step = stream(key_data, LEARNING, index), self.steps_after(index)
        return _compiled_alone(
            lambda state: self.agent.update(state, rollout, key, step), agent_state, wanted
        )

    def collect_from(self, state: TrainState) -> tuple[TrainState, Rollout, Episodes]:
        policy = self.agent.policy(state.agent)
        position, rollout, episodes = self.collect(state.position, policy, state.key, state.updates)
        return state._replace(**position._asdict()), rollout, episodes

    def learn_from(self, state: TrainState, rollout: Rollout) -> tuple[TrainState, Metrics]:
        if state.waiting:
            rollout, state = state.waiting, state._replace(waiting=rollout)
        agent_state, metrics = self.learn(state.agent, rollout, state.key, state.updates)
        updates = state.updates + 1
        state = state._replace(agent=agent_state, updates=updates, step=self.steps_after(updates))
        return state, metrics

    def update(self, state: TrainState) -> tuple[TrainState, Metrics]:
        state, rollout, episodes = self.collect_from(state)
        state, metrics = self.learn_from(state, rollout)
        return state, metrics | {"step": state.step} | episode_metrics(episodes)

    def train(
        self, key: Key, callback: Callable[[Metrics], Any] | None = None
    ) -> tuple[TrainState, Metrics]:
        def update(state: TrainState, _: None) -> tuple[TrainState, Metrics]:
            state, metrics = self.update(state)
            if callback:
                jax.debug.callback(callback, metrics, ordered=True)
            return state, metrics

        state, metrics = lax.scan(update, self.init(key), length=self.config.num_updates)
        return state._replace(env=self.env.close(state.env)), metrics


def merge_shards(x: Tree, axis: int = 1, first: int = 0) -> Tree:
    """Joins the shards, which are axis `first`, along a shard's own axis of environments."""
    x = x.swapaxes(first, first + axis)
    return x.reshape(*x.shape[: first + axis], -1, *x.shape[first + axis + 2 :])


def spread_key(key: Key, values: Tree) -> Key:
    """The same key, but mapped wherever a value is, so that each gets its own emulators."""
    key_data = jax.random.key_data(usual_key(key))
    for value in jax.tree.leaves(values):
        key_data = lax.select(jnp.ravel(value)[:1].astype(bool).any(), key_data, key_data)
    return jax.random.wrap_key_data(key_data)


def _compiled_alone(
    body: Callable[[Tree], tuple[Tree, Tree]], carry: Tree, wanted: jax.Array | bool = True
) -> tuple[Tree, Tree]:
    """`body(carry)`, rounded the same way whatever code surrounds it; unwanted, it gives zeros.

    XLA fuses arithmetic with its neighbours, on a CPU even across an optimization_barrier, and
    fusing changes rounding. It does not fuse into a loop whose length it cannot see.
    """
    traced_once = jax.jit(body, inline=True)
    blank = jax.tree.map(jnp.zeros_like, traced_once.eval_shape(carry)[1])
    one = lax.optimization_barrier(jnp.int32(wanted))
    return lax.fori_loop(0, one, lambda _, pair: traced_once(pair[0]), (carry, blank))


def _from_key(make: Callable[[jax.Array], Tree], key: Key) -> Tree:
    def body(key_data: jax.Array) -> tuple[jax.Array, Tree]:
        return key_data, jax.tree.map(_strongly_typed, make(key_data))

    return _compiled_alone(body, jax.random.key_data(key))[1]


def _strongly_typed(x: Any) -> jax.Array:
    """A weak type would make the second update compile again."""
    x = jnp.asarray(x)
    return x.astype(x.dtype) if jax.typeof(x).weak_type else x
