"""All of a run's seeds, at every point of a sweep, as lanes of one vmap."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.config.changes import Point, tracing
from jaxrl.envs.callback import original_errors
from jaxrl.episodes import Episodes
from jaxrl.errors import InputError
from jaxrl.runs.allocator import keep_freed_memory
from jaxrl.runs.arrays import Items, fingerprint
from jaxrl.runs.checkpoints import Checkpoint
from jaxrl.runs.memory import check_fits
from jaxrl.runs.slices import Slices, cut
from jaxrl.runs.states import pack, unpack
from jaxrl.settings import Config
from jaxrl.training import Loop
from jaxrl.types import Key, Metrics, Rollout, TrainState, Tree


class Report(NamedTuple):
    """What one update tells the host, with a row for each lane."""

    metrics: dict[str, Any]
    episodes: Episodes
    finite: dict[str, np.ndarray]


def _over_lanes(function: Callable[..., Tree], *arguments: Tree) -> Tree:
    """One lane runs without vmap, so that it gives the bits of `train(key)`."""
    if len(jax.tree.leaves(arguments)[0]) > 1:
        return jax.vmap(function)(*arguments)
    result = function(*jax.tree.map(lambda x: x[0], arguments))
    return jax.tree.map(lambda x: x[None], result)


class Lanes:
    """Building this traces the whole update, and so finds most errors before a file is written.

    Every leaf of its states leads with the lane, and their `step` is None: the host counts.

    JAX never caches a program with a callback, and spends time on each array that it is given.
    So whatever touches the environments is a program of its own, and sees only the policy.
    """

    def __init__(self, config: Config, sweep: list[Point]) -> None:
        self.config, self.loop = config, Loop(config)
        points = sweep or [{}]
        check_fits(self.loop, len(points) * len(config.seeds))
        keep_freed_memory()
        self._seeds = np.array(config.seeds * len(points), np.uint32)
        self._values = {
            key: np.repeat([point[key] for point in points], len(config.seeds)).astype(np.float32)
            for key in points[0]
        }
        with tracing(self._values):
            self._start = jax.jit(partial(self._each_seed, _start))
            self._init_agents = jax.jit(partial(self._each_seed, Loop.init_agent))
            shapes = jax.eval_shape(self._init)
            self._one_lane = jax.eval_shape(partial(lane, index=0), shapes)
            self._policy = self._policy_function()
            policy = jax.eval_shape(self._policy, shapes)
            play = jax.jit(partial(self._each_lane, _play), donate_argnums=0).trace(
                shapes._replace(agent=None), self._values, policy
            )
            learn = jax.jit(partial(self._each_lane, _learn), donate_argnums=0).trace(
                shapes, self._values, play.out_info[1]
            )
        self._traced = play, learn
        self.metric_names = sorted(learn.out_info[1])

    def _loop_at(self, values: dict[str, jax.Array]) -> Loop:
        return Loop(self.config.replace(values)) if values else self.loop

    def _init(self) -> TrainState:
        agents = self._init_agents(self._seeds, self._values)
        return self._start(self._seeds, self._values)._replace(agent=agents)

    def _each_seed(self, function: Callable[..., Tree], seeds: jax.Array, values: Tree) -> Tree:
        def one(seed: jax.Array, values: Tree) -> Tree:
            return function(self._loop_at(values), jax.random.key(seed))

        return _over_lanes(one, seeds, values)

    def _policy_function(self) -> Callable[[TrainState], Tree]:
        """Where a policy is just a part of the agent's state, it is picked out and not copied."""
        program = jax.make_jaxpr(self.loop.agent.policy)(self._one_lane.agent).jaxpr
        if all(any(out is x for x in program.invars) for out in program.outvars):
            return lambda states: self.loop.agent.policy(states.agent)
        return jax.jit(lambda states: self._each_lane(_policy, states, self._values))

    def _each_lane(
        self, function: Callable[..., Tree], states: TrainState, values: Tree, *more: Tree
    ) -> Tree:
        updates = states.updates[0]  # Unbatched, so that it can steer control flow.

        def one(state: TrainState, values: Tree, *more: Tree) -> Tree:
            state = state._replace(updates=updates, step=self.loop.steps_after(updates))
            return function(self._loop_at(values), state, *more)

        return _over_lanes(one, states, values, *more)

    def compile(self) -> None:
        self._play, self._learn = (part.lower().compile() for part in self._traced)

    def init(self) -> TrainState:
        with original_errors():
            return jax.block_until_ready(self._init())

    def advance(self, state: TrainState) -> tuple[TrainState, Report]:
        with original_errors():
            policy = self._policy(state)
            played, rollout, episodes = self._play(state._replace(agent=None), self._values, policy)
            state, metrics, finite = self._learn(
                played._replace(agent=state.agent), self._values, rollout
            )
            return state, jax.tree.map(np.asarray, Report(metrics, episodes, finite))

    def of_point(self, tree: Tree, point: int) -> Tree:
        """The lanes of one point of the sweep: a lane for each seed."""
        count = len(self.config.seeds)
        return jax.tree.map(lambda x: x[point * count : (point + 1) * count], tree)

    def fingerprints(self, state: TrainState, point: int) -> list[str]:
        params = self.of_point(state.params, point)
        return [fingerprint(lane(params, i)) for i in range(len(self.config.seeds))]

    def pack(self, state: TrainState) -> Items:
        return pack(self.loop, state)

    def replay(self, state: TrainState, point: int) -> Slices:
        return cut(state.agent, 1, lambda arrays: self.of_point(arrays, point))

    def unpack(self, by_point: list[Checkpoint], check_stop: Callable[[], None]) -> TrainState:
        items = jax.tree.map(lambda *parts: np.concatenate(parts), *(c.items for c in by_point))
        replay = [checkpoint.replay for checkpoint in by_point]
        return _uncounted(unpack(self.loop, self._one_lane, items, replay, check_stop))


def lane(tree: Tree, index: int) -> Tree:
    return jax.tree.map(lambda x: x[index], tree)


def _uncounted(state: TrainState) -> TrainState:
    return state._replace(step=None)  # type: ignore[arg-type]


def _start(loop: Loop, key: Key) -> TrainState:
    return _uncounted(loop.start(key))


def _policy(loop: Loop, state: TrainState) -> Tree:
    return loop.agent.policy(state.agent)


def _play(loop: Loop, state: TrainState, policy: Tree) -> tuple[TrainState, Rollout, Episodes]:
    state, rollout, episodes = loop.play(state, policy)
    return _uncounted(state), rollout, episodes


def _learn(loop: Loop, state: TrainState, rollout: Rollout) -> tuple[TrainState, Metrics, Tree]:
    state, metrics = loop.learn(state, rollout)
    return _uncounted(state), metrics, _finite(state, metrics)


def _finite(state: TrainState, metrics: Metrics) -> Tree:
    for name, value in metrics.items():
        if jnp.shape(value):
            raise InputError(f"the agent's metric {name!r} should be a scalar")
    losses = [value for name, value in metrics.items() if "loss" in name]
    # Zero times anything but a finite number is NaN, and XLA sums eight times as fast as it ands.
    return {
        name: jnp.isfinite(sum(jnp.sum(0 * x) for x in jax.tree.leaves(tree)))
        for name, tree in {"a loss": losses, "a weight": state.params}.items()
    }
