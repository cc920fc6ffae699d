"""The host's side of an environment: numbered slots, each played on an envpool emulator.

envpool cannot save an emulator, but replaying its actions from its seed rebuilds it exactly.
To keep that replay short, time is cut into generations, and a slot whose game ends in a new
generation moves to a fresh emulator, seeded by its key, its index and that generation.
"""

import warnings
import zlib
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.core.types import Progress, Tree

# Part of what a seed means: changing it changes every long run.
GENERATION_STEPS = 10_000

Fields = dict[str, Any]  # Arrays: "obs", "reward", "discount", "first", "last" and any info.


class InexactReplay(UserWarning):
    """Whoever resumes a run makes this an error, unless the user has accepted it."""


class Simulator(NamedTuple):
    """How to build a pool from a seed for each emulator, read its results and word its actions."""

    build: Callable[[list[int]], Any]
    decode: Callable[..., Fields]  # All but "first", which follows from "last".
    encode: Callable[[np.ndarray], np.ndarray] = np.asarray


def emulator_seed(key: np.ndarray, index: int, generation: int) -> int:
    mixed = np.random.SeedSequence([*key.tolist(), index, generation]).generate_state(1)
    return int(mixed[0]) >> 1


class Emulators:
    """`num_envs` slots for each of the keys, in one flat batch. The first step resets them."""

    def __init__(self, simulator: Simulator, keys: np.ndarray, num_envs: int) -> None:
        self.simulator, self.keys, self.num_envs = simulator, keys, num_envs
        self.size = len(keys) * num_envs
        self.steps = 0
        self.pools: dict[int, Any] = {}
        self.joined = np.zeros(self.size, np.int64)  # The step at which a slot got its emulator.
        self.log: deque[np.ndarray] = deque()  # Every action since the earliest of `joined`.
        self.retired = np.zeros(self.size, bool)  # These only repeat their last results.
        self.latest: Fields = {"last": np.ones(self.size, bool)}

    def send(self, actions: np.ndarray) -> None:
        """Begins a step, which goes on in envpool's threads until `receive`."""
        outdated = self.joined // GENERATION_STEPS < self.steps // GENERATION_STEPS
        over = self.latest["game_over" if "game_over" in self.latest else "last"]
        self.joined[outdated & over] = self.steps
        self._begin(actions)

    def receive(self) -> Fields:
        first = self.latest["last"]
        self._end()
        while len(self.log) > self.steps - self.joined.min():
            self.log.popleft()
        return self.latest | {"first": first, "reward": np.where(first, 0, self.latest["reward"])}

    def _begin(self, actions: np.ndarray) -> None:
        """Steps the slots that have joined. An emulator's own first step is its reset."""
        self._busy = groups = self._groups()
        self.pools = {g: self.pools[g] if g in self.pools else self._build(g) for g in groups}
        for generation, slots in groups.items():
            self.pools[generation].send(self.simulator.encode(actions[slots]), slots)
        self.log.append(actions)

    def _end(self) -> None:
        parts = [self.simulator.decode(*self.pools[generation].recv()) for generation in self._busy]
        groups = self._busy
        if self.retired.any():
            groups = groups | {-1: np.flatnonzero(self.retired)}
            parts.append(jax.tree.map(lambda x: x[self.retired], self.latest))
        self.latest = in_slot_order(parts, groups)
        self.steps += 1

    def _groups(self) -> dict[int, np.ndarray]:
        """The slots of each generation in use."""
        playing = (self.joined <= self.steps) & ~self.retired
        generations = np.where(playing, self.joined // GENERATION_STEPS, -1)
        return {g: np.flatnonzero(generations == g) for g in set(generations.tolist()) - {-1}}

    def _build(self, generation: int) -> Any:
        slots = ((key, index) for key in self.keys for index in range(self.num_envs))
        return self.simulator.build([emulator_seed(key, i, generation) for key, i in slots])

    def render(self) -> np.ndarray:
        groups = self._groups()
        return in_slot_order([self.pools[g].render(slots) for g, slots in groups.items()], groups)

    def snapshot(self) -> Fields:
        """All that `replay` needs, with a row for each key."""
        per_key = (len(self.keys), self.num_envs)
        actions = np.stack(self.log, axis=1)
        return {
            "keys": self.keys,
            "steps": np.full(len(self.keys), self.steps),
            "joined": self.joined.reshape(per_key).copy(),
            "actions": actions.reshape(*per_key, *actions.shape[1:]),
            "checksums": self._checksums().reshape(per_key),
        }

    def _checksums(self) -> np.ndarray:
        slots = zip(*jax.tree.leaves(self.latest["obs"]), strict=True)
        return np.array(
            [zlib.crc32(b"".join(x.tobytes() for x in obs)) for obs in slots], np.uint32
        )

    @classmethod
    def replay(cls, simulator: Simulator, snapshot: Fields, progress: Progress) -> "Emulators":
        emulators = cls(simulator, snapshot["keys"], snapshot["joined"].shape[1])
        emulators.joined = snapshot["joined"].flatten()
        emulators.steps = int(emulators.joined.min())
        count = int(snapshot["steps"][0]) - emulators.steps
        log = snapshot["actions"].reshape(emulators.size, *snapshot["actions"].shape[2:])
        for done, actions in enumerate(log.swapaxes(0, 1)[-count:], start=1):
            emulators._begin(actions)
            emulators._end()
            progress(done, count)
        if not np.array_equal(emulators._checksums(), snapshot["checksums"].ravel()):
            warnings.warn(
                "the environments did not replay exactly, so going on differs from an unbroken "
                "run: their seed and actions do not fix them, or their version is new",
                InexactReplay,
                stacklevel=2,
            )
        return emulators


def in_slot_order(parts: list[Tree], groups: dict[int, np.ndarray]) -> Tree:
    if len(parts) == 1:
        return parts[0]
    order = np.argsort(np.concatenate(list(groups.values())))
    return jax.tree.map(lambda *x: np.concatenate(x)[order], *parts)
