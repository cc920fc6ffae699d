"""A training state as the items of a checkpoint, and back."""

from collections.abc import Callable

import jax

from jaxrl.core.types import Position, TrainState, Tree
from jaxrl.runs.devices.placement import Block
from jaxrl.runs.process.display import progress_bar
from jaxrl.runs.storage import slices
from jaxrl.runs.storage.arrays import Arrays, Items, from_arrays, named_leaves, to_arrays
from jaxrl.training.loop import Loop

BY_SHARD = (*Position._fields, "waiting")  # The fields of a state that each shard has its own of.
EVERYTHING = Block()


def _learner(state: TrainState) -> Tree:
    # `step` follows from `updates`, and an environment's state may be no more than a handle.
    parts = {name: x for name, x in state._asdict().items() if name not in ("env", "step")}
    return slices.without_rows(parts)


def pack(loop: Loop, state: TrainState, snapshot: Arrays) -> Items:
    """All of a state but its replay's rows, with whatever vmapped axes it has."""
    policy = loop.agent.policy
    for _ in state.updates.shape:
        policy = jax.vmap(policy) if jax.tree.leaves(state.agent) else policy
    return {
        "policy": to_arrays(policy(state.agent)),
        "learner": to_arrays(_learner(state)),
        "environments": snapshot,
    }


def unpack(
    loop: Loop,
    like: TrainState,
    items: Items,
    replay: slices.Slices,
    check_stop: Callable[[], None] = lambda: None,
    block: Block = EVERYTHING,
) -> TrainState:
    """The state, or one device's block of it."""
    axes = items["learner"]["updates"].shape
    saved = from_arrays(items["learner"], _learner(like), axes)
    saved["env"] = as_snapshot(items["environments"], like.env, axes)
    own = {
        name: _take(tree, block.by_shard if name in BY_SHARD else block.by_replica)
        for name, tree in saved.items()
    }

    def progress(done: int, total: int) -> None:
        check_stop()
        bar.show(done, total)

    if replay:
        reads = [lambda read=read: _take(read(), block.by_replica) for read in replay]
        with (
            progress_bar("reading the replay buffer", "slices") as bar,
            jax.default_device(block.device),
        ):
            axes = own["updates"].shape
            own["agent"] = slices.join(own["agent"], like.agent, axes, reads, progress)
    with progress_bar("replaying emulators") as bar:
        own["env"] = loop.env.restore(own["env"], progress)
    return TrainState(**own, step=loop.steps_after(own["updates"]))


def as_snapshot(arrays: Arrays, like: Tree, axes: tuple[int, ...] = ()) -> Tree:
    """What `restore` takes: the environments' state itself, if that is what was saved."""
    return from_arrays(arrays, like, axes) if arrays.keys() == named_leaves(like).keys() else arrays


def _take(tree: Tree, index: tuple[slice, ...]) -> Tree:
    return jax.tree.map(lambda x: x[index], tree) if index else tree
