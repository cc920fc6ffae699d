"""All of a run's seeds, at every point of a sweep, as replicas of one vmap on each device."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.stages import Traced

from jaxrl.config.changes import Point, tracing
from jaxrl.core.fusion import on_cpu
from jaxrl.core.settings import Config
from jaxrl.core.types import TrainState, Tree
from jaxrl.envs.host.callback import original_errors
from jaxrl.runs.devices import programs
from jaxrl.runs.devices.memory import check_compiled, check_fits, check_largest_array
from jaxrl.runs.devices.placement import Placement
from jaxrl.runs.devices.programs import Report
from jaxrl.runs.devices.slow_operations import warn_of_slow_operations
from jaxrl.runs.loading import open_loop
from jaxrl.runs.storage.arrays import Arrays, Items, fingerprint, replica, to_arrays
from jaxrl.runs.storage.checkpoints import Checkpoint
from jaxrl.runs.storage.slices import Slices, cut, without_rows
from jaxrl.runs.storage.states import BY_SHARD, pack, unpack
from jaxrl.training.loop import Loop


class Replicas:
    """Building this traces the whole update, and so finds most errors before a file is written.

    Every leaf of its states leads with the replica, and their `step` is None: the host counts.
    """

    def __init__(
        self, config: Config, sweep: list[Point], devices: int = 1, resumed: Path | None = None
    ) -> None:
        self.config, self.loop = config, open_loop(config, resumed)
        self.chunk = programs.chunk_length(config)
        self._row: Tree  # The shapes of what an update reports, once it is traced.
        points = sweep or [{}]
        seeds = np.array(config.seeds * len(points), np.uint32)
        self.placement = placement = Placement(devices, len(seeds), config.shards)
        check_fits(self.loop, len(seeds) // placement.rows)
        self._keys = np.asarray(jax.vmap(lambda x: jax.random.key_data(jax.random.key(x)))(seeds))
        values = {key: np.repeat([p[key] for p in points], len(config.seeds)) for key in points[0]}
        self._values = placement.spread(jax.tree.map(lambda x: x.astype(np.float32), values))

        replicas, shards = placement.by_replica, placement.by_shard
        self._specs: Tree = TrainState._make(
            shards if name in BY_SHARD else replicas for name in TrainState._fields
        )
        self._start = self._jit(programs.start, [replicas], shards)
        self._init_agents = self._jit(programs.init_agent, [replicas], replicas)
        self._first_state = self._jit(
            programs.first_state, [replicas, shards, replicas], self._specs, donate_argnums=(2, 3)
        )
        with tracing(values):
            state = jax.eval_shape(self._init, self._values, self._clock(), self._keys)
            self._one_replica = jax.eval_shape(partial(replica, index=0), state)
            self.traced = {kind: self._trace(kind, state) for kind in self._kinds()}
        program = self.traced[self._kind(self.loop.early_updates, self.chunk)].jaxpr.jaxpr
        check_largest_array(program, config)
        warn_of_slow_operations(program, config)
        metrics, episodes = self._row
        self.metric_names = sorted(metrics | episodes.figures)

    def _jit(self, step: Callable[..., Tree], takes: list[Any], gives: Any, **options: Any) -> Any:
        specs = (self.placement.by_replica, self.placement.by_replica, *takes)
        return self.placement.jit(programs.over_replicas(step, self.loop), specs, gives, **options)

    def _kind(self, done: int, count: int) -> str:
        """A CPU has one program. A GPU's loop is quicker if it knows its length and its phase."""
        if on_cpu() or done < self.loop.early_updates:
            return "early"
        return "whole" if count == self.chunk else "part"

    def _kinds(self) -> set[str]:
        return {self._kind(x, n) for x in (0, self.loop.early_updates) for n in (1, self.chunk)}

    def _trace(self, kind: str, state: TrainState) -> Traced:
        def chunk(loop: Loop, clock: jax.Array, state: TrainState) -> tuple[TrainState, jax.Array]:
            count = self.chunk if kind == "whole" else clock[1]
            state, report, self._row = programs.chunk(
                loop, clock[0], state, count, self.chunk, kind == "early"
            )
            return state, report

        gives = self._specs, self.placement.by_replica
        program = self._jit(chunk, [self._specs], gives, donate_argnums=2)
        return program.trace(self._values, self._clock(), state)

    def _clock(self, done: int = 0, count: int = 0) -> jax.Array:
        return self.placement.spread(np.full((len(self._keys), 2), [done, count], np.int32))

    def _init(self, values: Tree, clock: jax.Array, keys: jax.Array) -> TrainState:
        # Apart from the environments, the weights' program has no callback, and JAX can cache it.
        parts = self._init_agents(values, clock, keys), self._start(values, clock, keys)
        return self._first_state(values, clock, *parts, keys)

    def compile(self, meanwhile: Callable[[], Tree] = lambda: None) -> Tree:
        """Gives the result of `meanwhile`, which can run because XLA lets go of Python's lock."""
        with ThreadPoolExecutor(len(self.traced)) as threads:
            jobs = {kind: threads.submit(x.lower().compile) for kind, x in self.traced.items()}
            result = meanwhile()
            self.compiled = {kind: job.result() for kind, job in jobs.items()}
        check_compiled(list(self.compiled.values()), self.config)
        return result

    def init(self) -> TrainState:
        with original_errors():
            keys = self.placement.spread(self._keys)
            return jax.block_until_ready(self._init(self._values, self._clock(), keys))

    def room(self, done: int) -> int:
        """The most updates that one call may take, after that many."""
        early, to_boundary = self.loop.early_updates - done, self.chunk - done % self.chunk
        return min(early, to_boundary) if early > 0 else to_boundary

    def advance(self, state: TrainState, done: int, count: int) -> tuple[TrainState, Report]:
        """Takes at most `room(done)` updates. The report's arrays lead with the replica."""
        program = self.compiled[self._kind(done, count)]
        with original_errors():
            state, packed = program(self._values, self._clock(done, count), state)
            data = np.asarray(self.placement.gather(packed))
        return state, programs.read_report(data, self._row, count)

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
        return TrainState(*map(self.placement.assemble, zip(*parts, strict=True), self._specs))


def _side_by_side(*points: Tree) -> Tree:
    return jax.tree.map(lambda *x: np.concatenate(x), *points) if len(points) > 1 else points[0]
