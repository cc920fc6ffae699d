"""All of a run's seeds, at every point of a sweep, as replicas of one vmap on each device."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.config.changes import Point, tracing
from jaxrl.core.settings import Config
from jaxrl.core.types import TrainState, Tree
from jaxrl.envs.host.callback import original_errors
from jaxrl.runs.devices import programs
from jaxrl.runs.devices.memory import check_compiled, check_fits, check_largest_array
from jaxrl.runs.devices.placement import Placement
from jaxrl.runs.devices.slow_operations import warn_of_slow_operations
from jaxrl.runs.loading import open_loop
from jaxrl.runs.storage.arrays import Arrays, Items, fingerprint, replica, to_arrays
from jaxrl.runs.storage.checkpoints import Checkpoint
from jaxrl.runs.storage.slices import Slices, cut, without_rows
from jaxrl.runs.storage.states import BY_SHARD, pack, unpack
from jaxrl.training.episodes import Episodes
from jaxrl.training.loop import Loop, merge_shards


class Report(NamedTuple):
    """What one update tells the host, with a row for each replica."""

    metrics: dict[str, Any]
    episodes: Episodes
    finite: dict[str, np.ndarray]


class Replicas:
    """Building this traces the whole update, and so finds most errors before a file is written.

    Every leaf of its states leads with the replica, and their `step` is None: the host counts.

    JAX never caches a program with a callback, and spends time on each array that it is given.
    So whatever touches the environments is a program of its own, and sees only the policy.
    """

    def __init__(
        self, config: Config, sweep: list[Point], devices: int = 1, resumed: Path | None = None
    ) -> None:
        self.config, self.loop = config, open_loop(config, resumed)
        points = sweep or [{}]
        seeds = np.array(config.seeds * len(points), np.uint32)
        self.placement = placement = Placement(devices, len(seeds), config.shards)
        check_fits(self.loop, len(seeds) // placement.rows)
        self._keys = np.asarray(jax.vmap(lambda x: jax.random.key_data(jax.random.key(x)))(seeds))
        values = {key: np.repeat([p[key] for p in points], len(config.seeds)) for key in points[0]}
        self._values = placement.spread(jax.tree.map(lambda x: x.astype(np.float32), values))
        self._helper = ThreadPoolExecutor(2)

        replicas, shards = placement.by_replica, placement.by_shard
        self._start = self._jit(programs.start, [replicas], shards)
        self._init_agents = self._jit(programs.init_agent, [replicas], replicas)
        self._copy_policy = self._jit(programs.policy, [replicas], replicas)
        collect = self._jit(
            programs.collect, [shards, replicas, replicas], shards, donate_argnums=2
        )
        learn = self._jit(programs.learn, [replicas, shards, replicas], replicas, donate_argnums=2)
        with tracing(values):
            state = jax.eval_shape(self._init, self._values, *self._clock())
            self._one_replica = jax.eval_shape(partial(replica, index=0), state)
            # With a lag, learning overwrites the weights while they still act.
            self._shares_policy = not config.lag and _is_part(self.loop, self._one_replica.agent)
            policy, given = jax.eval_shape(self._policy, state), (self._values, state.updates)
            collect = collect.trace(*given, state.position, policy, state.key)
            learn = learn.trace(*given, state.agent, collect.out_info[1], state.key)
        check_largest_array(learn.jaxpr.jaxpr, config)
        warn_of_slow_operations(learn.jaxpr.jaxpr, config)
        self.traced = collect, learn
        self.metric_names = sorted(learn.out_info[2] | collect.out_info[2].figures)

    def _jit(self, step: Callable[..., Tree], takes: list[Any], gives: Any, **options: Any) -> Any:
        specs = (self.placement.by_replica, self.placement.by_replica, *takes)
        return self.placement.jit(programs.over_replicas(step, self.loop), specs, gives, **options)

    def _clock(self) -> tuple[jax.Array, jax.Array]:
        return self.placement.spread((np.zeros(len(self._keys), np.int32), self._keys))

    def _init(self, values: Tree, updates: jax.Array, keys: jax.Array) -> TrainState:
        agents = self._init_agents(values, updates, keys)
        position, waiting = self._start(values, updates, keys)
        return TrainState(agents, *position, keys, updates, None, waiting)  # type: ignore[call-arg]

    def _policy(self, state: TrainState) -> Tree:
        if self._shares_policy:
            return self.loop.agent.policy(state.agent)
        return self._copy_policy(self._values, state.updates, state.agent)

    def compile(self, meanwhile: Callable[[], Tree] = lambda: None) -> Tree:
        """Gives the result of `meanwhile`, which can run because XLA lets go of Python's lock."""
        jobs = [self._helper.submit(traced.lower().compile) for traced in self.traced]
        result = meanwhile()
        self._collect, self._learn = (job.result() for job in jobs)
        check_compiled([self._collect, self._learn], self.config)
        return result

    def init(self) -> TrainState:
        with original_errors():
            return jax.block_until_ready(self._init(self._values, *self._clock()))

    def advance(self, state: TrainState) -> tuple[TrainState, Report]:
        given = self._values, state.updates
        learn = partial(self._learn, *given, state.agent)
        with original_errors():
            policy = self._policy(state)
            learning = state.waiting and self._helper.submit(learn, state.waiting, state.key)
            position, rollout, episodes = self._collect(*given, state.position, policy, state.key)
            learned = learning.result() if learning else learn(rollout, state.key)
            agent, updates, metrics, finite = learned
            report = self.placement.gather(Report(metrics, episodes, finite))
            report = jax.tree.map(np.asarray, report)
        if self.config.shards > 1:
            merged = jax.tree.map(partial(merge_shards, first=1), report.episodes)
            report = report._replace(episodes=merged)
        changes = {"agent": agent, "updates": updates, "waiting": state.waiting and rollout}
        return state._replace(**position._asdict(), **changes), report

    def close(self, state: TrainState) -> None:
        for part in self.placement.parts(state.env):
            self.loop.env.close(part)

    def whole(self, state: TrainState) -> TrainState:
        """Every replica of the state, on one device, without its environments and replay."""
        return self.placement.gather(without_rows(state)._replace(env=None))

    def of_point(self, tree: Tree, point: int) -> Tree:
        """The replicas of one point of the sweep: a replica for each seed."""
        count = len(self.config.seeds)
        return jax.tree.map(lambda x: x[point * count : (point + 1) * count], tree)

    def fingerprints(self, state: TrainState, point: int) -> list[str]:
        params = self.of_point(self.whole(state).params, point)
        return [fingerprint(replica(params, i)) for i in range(len(self.config.seeds))]

    def pack(self, state: TrainState) -> Items:
        parts = [to_arrays(self.loop.env.snapshot(x)) for x in self.placement.parts(state.env)]
        return pack(self.loop, self.whole(state), self.placement.merge(parts))

    def replay(self, state: TrainState, point: int) -> Slices:
        def select(parts: Tree) -> Arrays:
            return self.of_point(to_arrays(self.placement.gather(parts)), point)

        return cut(state.agent, 1, select)

    def unpack(self, by_point: list[Checkpoint], check_stop: Callable[[], None]) -> TrainState:
        items = _side_by_side(*(checkpoint.items for checkpoint in by_point))
        replay = [
            lambda reads=reads: _side_by_side(*(read() for read in reads))
            for reads in zip(*(checkpoint.replay for checkpoint in by_point), strict=True)
        ]
        parts = [
            unpack(self.loop, self._one_replica, items, replay, check_stop, block)._replace(
                step=None  # type: ignore[arg-type]
            )
            for block in self.placement.blocks.values()
        ]
        specs = dict.fromkeys(TrainState._fields, self.placement.by_replica)
        specs |= dict.fromkeys(BY_SHARD, self.placement.by_shard)
        return TrainState(*map(self.placement.assemble, zip(*parts, strict=True), specs.values()))


def _side_by_side(*points: Tree) -> Tree:
    return jax.tree.map(lambda *x: np.concatenate(x), *points) if len(points) > 1 else points[0]


def _is_part(loop: Loop, agent_state: Tree) -> bool:
    """Whether the policy is just a part of the agent's state, and so need not be copied."""
    program = jax.make_jaxpr(loop.agent.policy)(agent_state).jaxpr
    return all(any(out is x for x in program.invars) for out in program.outvars)
