"""The one training loop, as pure functions: no files, clocks or printing."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.agents import build_agent
from jaxrl.core import collectives
from jaxrl.core.extension import Hooks
from jaxrl.core.fusion import anywhere, compiled_alone, on_cpu, unfused
from jaxrl.core.keys import usual_key
from jaxrl.core.settings import Config
from jaxrl.core.steps import at_least
from jaxrl.core.types import Explore, Key, Metrics, Position, Rollout, TrainState, Tree, weights
from jaxrl.envs import build_env, halves
from jaxrl.envs.split import split
from jaxrl.training import rollouts
from jaxrl.training.episodes import Episodes, episode_metrics, new_tally, score_rollout

Count = int | jax.Array
# (the state after an update, the agent's metrics, the episodes) -> what is kept of that update
Summary = Callable[[TrainState, Metrics, Episodes], Tree]

# Each use of randomness has a stream of its own, so none can use up another's numbers.
AGENT, ENV, ACTING, LEARNING, EVALUATION = range(5)


def stream(key_data: jax.Array, purpose: int, index: jax.Array | int = 0) -> Key:
    key = jax.random.wrap_key_data(key_data)
    return jax.random.fold_in(jax.random.fold_in(key, purpose), index)


class Loop:
    """A config's environment and agent, and the steps that train one seed of it.

    `env` is one shard of the environments. Every way to train is a call of `repeat`.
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
        self._step = split(part.step)
        self.env = halves.pair(part) if config.half_batches else part

    def with_values(self, values: dict[str, Any]) -> "Loop":
        """With other values of some settings, which may be traced."""
        return Loop(self.config.replace(values), self.hooks) if values else self

    def steps_after(self, updates: jax.Array) -> jax.Array:
        """Exact as long as it fits in 32 bits, and a float for a run that goes further."""
        fits = self.config.num_updates * self.config.steps_per_update < 2**31
        return updates.astype(jnp.int32 if fits else jnp.float32) * self.config.steps_per_update

    @property
    def early_updates(self) -> int:
        """Those before the first that learns."""
        return max(-(-self.agent.warm_up // self.config.steps_per_update), 0) + self.config.lag

    def init(self, key: Key) -> TrainState:
        key = usual_key(key)
        return self.first_state(self.init_agent(key), self.start(key), jax.random.key_data(key))

    def init_agent(self, key: Key) -> Tree:
        return _from_key(lambda key_data: self.agent.init(stream(key_data, AGENT)), key)

    def start(self, key: Key) -> Position:
        def reset(key_data: jax.Array, shard: Count) -> Position:
            env, timestep = self.env.reset(stream(key_data, ENV, shard))
            count = self.env.num_envs
            return Position(env, timestep, self.agent.init_memory(count), new_tally(count))

        return _from_key(lambda key_data: self._each_shard(partial(reset, key_data)), key)

    def first_state(self, agent: Tree, position: Position, key_data: jax.Array) -> TrainState:
        """With a lag, it has room for the rollout that waits."""
        updates = jnp.zeros((), jnp.int32)
        state = TrainState(agent, *position, key_data, updates, self.steps_after(updates))
        waiting = jax.eval_shape(self.collect, state)[1] if self.config.lag else None
        return state._replace(waiting=jax.tree.map(jnp.zeros_like, waiting))

    def _each_shard(self, function: Callable[..., Tree], *arguments: Tree) -> Tree:
        """Maps `function(shard, *arguments)` over the shards on this device."""
        if self.config.shards == 1:
            return function(0, *arguments)
        return jax.vmap(function)(collectives.own_part(jnp.arange(self.config.shards)), *arguments)

    def _play(self, play: Callable[..., Tree], state: TrainState) -> Tree:
        """Calls a function of `rollouts` for each shard."""
        config, policy = self.config, self.agent.policy(state.agent)

        def act(memory: Tree, timestep: Tree, key: Key, step: jax.Array) -> Tree:
            return self.agent.act(policy, memory, timestep, key, step, Explore.TRAINING)

        def play_shard(shard: Count, position: Position) -> Tree:
            key = stream(state.key, ACTING, state.updates)
            key = jax.random.fold_in(key, shard) if config.shards > 1 else key
            steps = jnp.arange(config.agent.rollout_length) * config.env.num_envs
            position = position._replace(env=self.env.sync(position.env, policy))
            return play(act, self._step, position, key, self.steps_after(state.updates) + steps)

        # As `compiled_alone`, whose blank results would take as much memory as the rollout.
        played = unfused(partial(self._each_shard, play_shard), state.position)
        return lax.optimization_barrier(played)

    def _begin(self, state: TrainState) -> rollouts.Unfinished:
        halved = self.config.half_batches
        return self._play(rollouts.begin_in_turns if halved else rollouts.begin, state)

    def _finish(self, play: rollouts.Unfinished, after: jax.Array) -> tuple[Position, Rollout]:
        return self._each_shard(lambda _, own: rollouts.finish(self._step, own, after), play)

    def collect(self, state: TrainState) -> tuple[Position, Rollout]:
        """One rollout of each shard."""
        if self.config.half_batches:
            return self._finish(self._begin(state), jnp.float32(0))
        return self._play(rollouts.play, state)

    def learn(
        self, state: TrainState, rollout: Rollout, steady: bool = False
    ) -> tuple[Tree, Metrics]:
        """The agent's next state, from the rollout of `lag` updates ago if there was one.

        `steady` says that the early updates are over, so that nothing need check.
        """
        if self.config.shards > 1:
            shards = collectives.joined(rollout)
            memory = jax.tree.map(partial(merge_shards, axis=0), shards.memory)
            rollout = Rollout(*jax.tree.map(merge_shards, shards[:-1]), memory)  # type: ignore[call-arg]
        index = state.updates - self.config.lag
        wanted = True if steady or not self.config.lag else index >= 0
        key, step = stream(state.key, LEARNING, index), self.steps_after(index)
        with at_least(step, self.agent.warm_up if steady else -math.inf):
            return compiled_alone(
                lambda agent: self.agent.update(agent, rollout, key, step), state.agent, wanted
            )

    def _update(self, state: TrainState, steady: bool) -> tuple[TrainState, Metrics, Episodes]:
        if state.waiting:  # With a lag, it learns while the emulators take the last step.
            play = self._begin(state)
            # Only data can make learning wait for the one call, and the other call for learning.
            begun = self._step.begun(play.sent).sum(dtype=state.key.dtype)
            agent, metrics = self.learn(
                state._replace(key=state.key + begun), state.waiting, steady
            )
            position, rollout = self._finish(play, _touching(weights(agent)))
        else:
            position, rollout = self.collect(state)
            agent, metrics = self.learn(state, rollout, steady)
        tally, episodes = self._each_shard(
            lambda _, tally, own: score_rollout(tally, own, self.env), position.tally, rollout
        )
        if self.config.shards > 1:
            episodes = jax.tree.map(merge_shards, collectives.joined(episodes))
        position, updates = position._replace(tally=tally), state.updates + 1
        clock = state.key, updates, self.steps_after(updates)
        return TrainState(agent, *position, *clock, state.waiting and rollout), metrics, episodes

    def repeat(
        self, state: TrainState, early: Count, count: Count, room: int, summary: Summary
    ) -> tuple[TrainState, Tree]:
        """Takes `count` updates, and gives their summaries as the first of `room` rows.

        The first `early` of them check whether learning has begun. On a GPU each such check waits
        for the host, so the others have a loop of their own. No bit depends on `count` or `room`.
        """

        def summarized(steady: bool, state: TrainState) -> tuple[TrainState, Tree]:
            state, metrics, episodes = self._update(state, steady)
            return state, summary(state, metrics, episodes)

        def add_row(update: Any, index: jax.Array, carry: Tree) -> tuple[TrainState, Tree]:
            state, row = update(carry[0])
            write = partial(lax.dynamic_update_index_in_dim, index=index, axis=0)
            return state, jax.tree.map(write, carry[1], row)

        early, rows = count if on_cpu() else early, None
        for steady, start, end in ((False, 0, early), (True, early, count)):
            if start is not end:
                update = jax.jit(partial(summarized, steady), inline=True)
                row = update.eval_shape(state)[1]
                rows = rows or jax.tree.map(lambda x: jnp.zeros((room, *x.shape), x.dtype), row)
                state, rows = lax.fori_loop(start, end, partial(add_row, update), (state, rows))
        return state, rows

    def update(self, state: TrainState) -> tuple[TrainState, Metrics]:
        early = (
            anywhere(state.updates < self.early_updates).astype(int) if self.early_updates else 0
        )
        state, rows = self.repeat(state, early, 1, 1, all_metrics)
        return state, jax.tree.map(lambda x: x[0], rows)

    def train(
        self, key: Key, callback: Callable[[Metrics], Any] | None = None
    ) -> tuple[TrainState, Metrics]:
        def summary(*update: Any) -> Metrics:
            metrics = all_metrics(*update)
            if callback:
                jax.debug.callback(callback, metrics, ordered=True)
            return metrics

        count = self.config.num_updates
        early = min(count, self.early_updates)
        state, metrics = self.repeat(self.init(key), early, count, count, summary)
        return state._replace(env=self.env.close(state.env)), metrics


def all_metrics(state: TrainState, metrics: Metrics, episodes: Episodes) -> Metrics:
    return metrics | {"step": state.step} | episode_metrics(episodes)


def _touching(tree: Tree) -> jax.Array:
    """A number that is not known before every array is."""
    firsts = [
        jnp.ravel(x)[:1] for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.number)
    ]
    return sum((x.sum(dtype=jnp.float32) for x in firsts), jnp.float32(0))


def merge_shards(x: Tree, axis: int = 1) -> Tree:
    """Joins the shards, which are the first axis, along a shard's own axis of environments."""
    x = x.swapaxes(0, axis)
    return x.reshape(*x.shape[:axis], -1, *x.shape[axis + 2 :])


def spread_key(key: Key, values: Tree) -> Key:
    """The same key, but mapped wherever a value is, so that each gets its own emulators."""
    key_data = jax.random.key_data(usual_key(key))
    for value in jax.tree.leaves(values):
        key_data = lax.select(jnp.ravel(value)[:1].astype(bool).any(), key_data, key_data)
    return jax.random.wrap_key_data(key_data)


def _from_key(make: Callable[[jax.Array], Tree], key: Key) -> Tree:
    def body(key_data: jax.Array) -> tuple[jax.Array, Tree]:
        return key_data, jax.tree.map(_strongly_typed, make(key_data))

    return compiled_alone(body, jax.random.key_data(key))[1]


def _strongly_typed(x: Any) -> jax.Array:
    """A weak type would make the second update compile again."""
    x = jnp.asarray(x)
    return x.astype(x.dtype) if jax.typeof(x).weak_type else x
