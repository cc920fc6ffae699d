"""The one training loop, as pure functions: no files, clocks or printing."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.agents import build_agent
from jaxrl.envs import build_env
from jaxrl.episodes import Episodes, keep_score, new_tally
from jaxrl.settings import Config
from jaxrl.types import Explore, Key, Metrics, Rollout, TrainState, Tree

# Each use of randomness has a stream of its own, so none can use up another's numbers.
AGENT, ENV, ACTING, LEARNING, EVALUATION = range(5)


def stream(key_data: jax.Array, purpose: int, index: jax.Array | int = 0) -> Key:
    key = jax.random.wrap_key_data(key_data)
    return jax.random.fold_in(jax.random.fold_in(key, purpose), index)


class Loop:
    """A config's environment and agent, and the steps that train one seed of it."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.env = build_env(config)
        self.agent = build_agent(config, self.env)

    def steps_after(self, updates: jax.Array) -> jax.Array:
        """Exact as long as it fits in 32 bits, and a float for a run that goes further."""
        fits = self.config.num_updates * self.config.steps_per_update < 2**31
        return updates.astype(jnp.int32 if fits else jnp.float32) * self.config.steps_per_update

    def init(self, key: Key) -> TrainState:
        return self.start(key)._replace(agent=self.init_agent(key))

    def init_agent(self, key: Key) -> Tree:
        return _from_key(lambda key_data: self.agent.init(stream(key_data, AGENT)), key)

    def start(self, key: Key) -> TrainState:
        """`init`, but for the agent."""
        return _from_key(self._start, key)

    def _start(self, key_data: jax.Array) -> TrainState:
        env_state, timestep = self.env.reset(stream(key_data, ENV))
        updates = jnp.zeros((), jnp.int32)
        return TrainState(
            agent=None,
            env=env_state,
            timestep=timestep,
            memory=self.agent.init_memory(self.env.num_envs),
            tally=new_tally(self.env.num_envs),
            key=key_data,
            updates=updates,
            step=self.steps_after(updates),
        )

    def collect(self, state: TrainState) -> tuple[TrainState, Rollout, Episodes]:
        """Plays one rollout. This is the only half that touches the host."""
        played, rollout, episodes = self.play(
            state._replace(agent=None), self.agent.policy(state.agent)
        )
        return played._replace(agent=state.agent), rollout, episodes

    def play(self, state: TrainState, policy: Tree) -> tuple[TrainState, Rollout, Episodes]:
        """`collect`, for a state without its agent."""
        state, (rollout, episodes) = _compiled_alone(partial(self._play, policy), state)
        return state, rollout, episodes

    def _play(self, policy: Tree, state: TrainState) -> tuple[TrainState, tuple[Rollout, Episodes]]:
        length = self.config.agent.rollout_length

        def play(carry: Tree, row: tuple[Key, jax.Array]) -> tuple[Tree, Tree]:
            env_state, timestep, memory, tally = carry
            action, memory, extras = self.agent.act(
                policy, memory, timestep, *row, Explore.TRAINING
            )
            env_state, timestep = self.env.step(env_state, action)
            tally, episodes = keep_score(tally, timestep)
            return (env_state, timestep, memory, tally), (timestep, action, extras, episodes)

        keys = jax.random.split(stream(state.key, ACTING, state.updates), length)
        steps = state.step + jnp.arange(length) * self.env.num_envs
        start = (state.env, state.timestep, state.memory, state.tally)
        end, (timesteps, actions, extras, episodes) = lax.scan(play, start, (keys, steps))
        timesteps = jax.tree.map(
            lambda first, rest: jnp.concatenate([first[None], rest]), state.timestep, timesteps
        )
        rollout = Rollout(timesteps, actions, extras, state.memory)
        state = state._replace(env=end[0], timestep=end[1], memory=end[2], tally=end[3])
        return state, (rollout, episodes)

    def learn(self, state: TrainState, rollout: Rollout) -> tuple[TrainState, Metrics]:
        key = stream(state.key, LEARNING, state.updates)
        agent_state, metrics = _compiled_alone(
            lambda agent_state: self.agent.update(agent_state, rollout, key, state.step),
            state.agent,
        )
        updates = state.updates + 1
        state = state._replace(agent=agent_state, updates=updates, step=self.steps_after(updates))
        return state, metrics

    def update(self, state: TrainState) -> tuple[TrainState, Metrics]:
        state, rollout, episodes = self.collect(state)
        state, metrics = self.learn(state, rollout)
        return state, metrics | {
            "step": state.step,
            "episode_return": episodes.score.mean(where=episodes.finished),
            "episode_length": episodes.length.mean(where=episodes.finished),
        }

    def train(self, key: Key) -> tuple[TrainState, Metrics]:
        state, metrics = lax.scan(
            lambda state, _: self.update(state), self.init(key), length=self.config.num_updates
        )
        return state._replace(env=self.env.close(state.env)), metrics


def spread_key(key: Key, overrides: Mapping[str, Any]) -> Key:
    """The same key, but mapped wherever an override is, so that each gets its own emulators."""
    key_data = jax.random.key_data(key)
    for value in overrides.values():
        key_data = lax.select(jnp.asarray(value) > 0, key_data, key_data)
    return jax.random.wrap_key_data(key_data)


def _compiled_alone(body: Callable[[Tree], tuple[Tree, Tree]], carry: Tree) -> tuple[Tree, Tree]:
    """`body(carry)`, rounded the same way whatever code surrounds it.

    XLA fuses arithmetic with its neighbours, on a CPU even across an optimization_barrier, and
    fusing changes rounding. It does not fuse into a loop whose length it cannot see.
    """
    traced_once = jax.jit(body, inline=True)
    blank = jax.tree.map(jnp.zeros_like, traced_once.eval_shape(carry)[1])
    one = lax.optimization_barrier(jnp.int32(1))
    return lax.fori_loop(0, one, lambda _, pair: traced_once(pair[0]), (carry, blank))


def _from_key(make: Callable[[jax.Array], Tree], key: Key) -> Tree:
    def body(key_data: jax.Array) -> tuple[jax.Array, Tree]:
        return key_data, jax.tree.map(_strongly_typed, make(key_data))

    return _compiled_alone(body, jax.random.key_data(key))[1]


def _strongly_typed(x: Any) -> jax.Array:
    """A weak type would make the second update compile again."""
    x = jnp.asarray(x)
    return x.astype(x.dtype) if jax.typeof(x).weak_type else x
