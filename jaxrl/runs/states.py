"""A training state as the items of a checkpoint, and back."""

from collections.abc import Callable, Sequence

import jax

from jaxrl.runs import slices
from jaxrl.runs.arrays import Items, from_arrays, named_leaves, to_arrays
from jaxrl.runs.display import progress_bar
from jaxrl.training import Loop
from jaxrl.types import TrainState, Tree


def _learner(state: TrainState) -> Tree:
    # `step` follows from `updates`, and an environment's state may be no more than a handle.
    parts = {name: x for name, x in state._asdict().items() if name not in ("env", "step")}
    return slices.without_rows(parts)


def pack(loop: Loop, state: TrainState) -> Items:
    """All of a state but its replay's rows, with whatever vmapped axes it has."""
    policy = loop.agent.policy
    for _ in state.updates.shape:
        policy = jax.vmap(policy) if jax.tree.leaves(state.agent) else policy
    return {
        "policy": to_arrays(policy(state.agent)),
        "learner": to_arrays(_learner(state)),
        "environments": to_arrays(loop.env.snapshot(state.env)),
    }


def unpack(
    loop: Loop,
    like: TrainState,
    items: Items,
    replay: Sequence[slices.Slices],
    check_stop: Callable[[], None] = lambda: None,
) -> TrainState:
    """`replay` has the slices of each point of a sweep, or of the one run."""
    axes = items["learner"]["updates"].shape
    learner = from_arrays(items["learner"], _learner(like), axes)
    snapshot = items["environments"]
    if snapshot.keys() == named_leaves(like.env).keys():
        snapshot = from_arrays(snapshot, like.env, axes)

    def progress(done: int, total: int) -> None:
        check_stop()
        bar.show(done, total)

    if any(replay):
        with progress_bar("reading the replay buffer", "slices") as bar:
            learner["agent"] = slices.join(learner["agent"], like.agent, axes, replay, progress)
    with progress_bar("replaying emulators") as bar:
        env = loop.env.restore(snapshot, progress)
    return TrainState(**learner, env=env, step=loop.steps_after(learner["updates"]))
