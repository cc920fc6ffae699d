"""The two contracts, Env and Agent, and the data that passes between them."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import DTypeLike

Tree = Any  # A pytree of arrays.
Key = jax.Array
Scalar = float | jax.Array
Metrics = dict[str, jax.Array]
Progress = Callable[[int, int], None]  # Hears how much is done, and out of how much.


@dataclass(frozen=True)
class ArraySpec:
    """One environment's observation, or one leaf of it.

    If `stacked`, the last axis is frames, oldest first, and replay stores each once. Every step
    must then either add one frame and drop the oldest or, as `reset` does, fill it with copies.
    """

    shape: tuple[int, ...]
    dtype: DTypeLike = np.float32
    stacked: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class DiscreteSpec:
    """Actions 0 to n - 1."""

    n: int


@dataclass(frozen=True)
class BoxSpec:
    """A vector of real actions, each within its own bounds."""

    low: tuple[float, ...]
    high: tuple[float, ...]


ActionSpec = DiscreteSpec | BoxSpec


def one_action(spec: ActionSpec) -> ArraySpec:
    return (
        ArraySpec((), np.int32) if isinstance(spec, DiscreteSpec) else ArraySpec((len(spec.low),))
    )


class TimeStep(NamedTuple):
    """What a batch of environments shows after a reset or a step.

    `discount` is 0 only on a true termination, so a time limit is a `last` with discount 1.
    Scores are summed from `info["raw_reward"]` until `info["game_over"]`, where those exist.
    """

    obs: Tree
    reward: jax.Array
    discount: jax.Array
    first: jax.Array
    last: jax.Array
    info: dict[str, jax.Array]


class Rollout(NamedTuple):
    """T steps of B environments: T + 1 timesteps, T actions and extras, and the first memory."""

    timesteps: TimeStep
    actions: jax.Array
    extras: Tree
    memory: Tree

    @property
    def valid(self) -> jax.Array:
        """Which of the T rows are transitions: the step after a `last` only resets."""
        return ~self.timesteps.last[:-1]


def _unchanged(state: Tree, progress: Progress | None = None) -> Tree:
    return state


def _unmoved(state: Tree, policy: Tree) -> Tree:
    return state


class GameIdentity(NamedTuple):
    """What scores are scores of."""

    id: str
    rules: str = ""


class Env(NamedTuple):
    """A batch of environments.

    The step after a `last` ignores its action and returns a `first`. The defaults suit a game
    whose whole state is arrays. Any other gives `snapshot`, which returns a flat dict of arrays
    with the state's leading (vmapped) axes, and `restore(snapshot, progress=None)`.

    A game of several `players` takes that many rows in a run, and they end together.
    """

    num_envs: int
    observation_spec: Tree
    action_spec: ActionSpec
    reset: Callable[[Key], tuple[Tree, TimeStep]]
    step: Callable[[Tree, jax.Array], tuple[Tree, TimeStep]]
    render: Callable[[Tree], Any] | None = None  # Gives uint8 [num_envs, height, width, 3].
    close: Callable[[Tree], Tree] = _unchanged
    snapshot: Callable[[Tree], Tree] = _unchanged
    restore: Callable[..., Tree] = _unchanged
    shortest_episode: int = 1
    steps_per_second: float = 30  # Of the game's own clock, for video.
    players: int = 1
    # (state, the learner's policy) -> state. Training calls it before each rollout.
    sync: Callable[[Tree, Tree], Tree] = _unmoved
    opponents: tuple[str, ...] = ()  # The names that `info["opponent"]` is an index into.
    action_names: tuple[str, ...] = ()  # A name for each action, where the game has them.
    game: GameIdentity | None = None  # A wrapper that keeps it is reported as that game.

    def __hash__(self) -> int:
        """So that it can be a static argument of `jit`, even with a dictionary for a spec."""
        return hash((self.reset, self.step))


class Explore(enum.IntEnum):
    """How freely an agent acts. Only GREEDY is false."""

    GREEDY = 0
    EVALUATION = 1
    TRAINING = 2


class Agent(NamedTuple):
    """A learning algorithm as pure functions of a state, whose `params` field is its weights.

    `explore` is 2 in training, 1 in evaluation and 0 for greedy play. An evaluation gives no
    score if `act`'s extras hold a NaN, or where they have no floats, if `predict`'s outputs do.
    """

    init: Callable[[Key], Tree]
    # (state) -> all that acting needs
    policy: Callable[[Tree], Tree]
    # (number of environments) -> memory
    init_memory: Callable[[int], Tree]
    # (policy, memory, timestep, key, step, explore) -> (action, memory, extras)
    act: Callable[[Tree, Tree, TimeStep, Key, jax.Array, Explore], tuple[jax.Array, Tree, Tree]]
    # (state, rollout, key, step) -> (state, metrics)
    update: Callable[[Tree, Rollout, Key, jax.Array], tuple[Tree, Metrics]]
    evaluation: str = "sampled"  # The kind of actions that evaluation takes, in a word.
    # (policy, memory, timestep) -> the networks' outputs by name, for `Policy.predict`
    predict: Callable[[Tree, Tree, TimeStep], dict[str, jax.Array]] | None = None
    warm_up: int = 0  # An update learns only if it is given this `step`, or a later one.


def weights(agent_state: Tree) -> Tree:
    """An agent's `params`; a state without that field counts as weights throughout."""
    return getattr(agent_state, "params", agent_state)


class Tally(NamedTuple):
    """The score and length, so far, of each environment's game."""

    score: jax.Array
    length: jax.Array


class Position(NamedTuple):
    """Where the environments, and the agent's play in them, have got to."""

    env: Tree
    timestep: TimeStep
    memory: Tree
    tally: Tally


class TrainState(NamedTuple):
    """Everything that one seed's run carries from an update to the next.

    With several `shards`, the fields of its position and `waiting` lead with the shard.
    """

    agent: Tree
    env: Tree
    timestep: TimeStep
    memory: Tree
    tally: Tally
    key: jax.Array  # The seed's key data. It never advances: each update folds in its index.
    updates: jax.Array
    step: jax.Array
    waiting: Rollout | None = None  # With a `lag`, the rollout that the next update learns from.

    @property
    def params(self) -> Tree:
        """The agent's weights."""
        return weights(self.agent)

    @property
    def position(self) -> Position:
        return Position(self.env, self.timestep, self.memory, self.tally)
