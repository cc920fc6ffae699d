"""Emulators on the host as an Env."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.types import ActionSpec, ArraySpec, Env, Key, Progress, TimeStep, Tree, one_action
from jaxrl.envs.actions import checked_actions, within_bounds
from jaxrl.envs.host import handles, stacks
from jaxrl.envs.host.callback import host_function
from jaxrl.envs.host.emulators import Emulators, Fields, Simulator
from jaxrl.envs.split import SplitStep

Results = tuple[np.ndarray, Fields]  # The next handle, and what crosses to the device.


class BridgeState(NamedTuple):
    handle: jax.Array
    frames: jax.Array | None  # The observation, if it is a stack.
    retired: jax.Array  # The rows that only repeat their last results.


def has_emulators(state: Tree) -> bool:
    """Also beneath wrappers."""
    parts = jax.tree.leaves(state, lambda part: isinstance(part, BridgeState))
    return any(isinstance(part, BridgeState) for part in parts)


def retire(state: Tree, rows: jax.Array) -> Tree:
    """Stops emulating rows that no one will look at again. Any other kind of state plays on."""
    # A wrapper may have several emulators for a row.
    bare = isinstance(state, BridgeState) and state.retired.shape == rows.shape
    return state._replace(retired=rows) if bare else state


def _unflatten(fields: Fields, axes: tuple[int, ...]) -> Fields:
    return jax.tree.map(lambda x: x.reshape((*axes, *x.shape[1:])), fields)


def _arrive(state: BridgeState, results: Tree) -> tuple[BridgeState, TimeStep]:
    (handle, info), frames = results, state.frames
    if frames is not None:
        frames = stacks.push(frames, info["obs"], info.pop("refilled"))
        info["obs"] = jnp.copy(frames)  # So that a caller may donate both.
    timestep = TimeStep(*[info.pop(name) for name in TimeStep._fields[:-1]], info=info)  # type: ignore[misc]
    return BridgeState(handle, frames, state.retired), timestep


def bridge(
    simulator: Simulator,
    num_envs: int,
    observation_spec: Tree,
    action_spec: ActionSpec,
    info_specs: dict[str, ArraySpec],
) -> Env:
    action, stacked = one_action(action_spec), getattr(observation_spec, "stacked", False)
    real, flag = ArraySpec((), np.float32), ArraySpec((), np.bool_)
    specs = {"obs": observation_spec, "reward": real, "discount": real, "first": flag, "last": flag}
    specs |= info_specs | (stacks.newest_specs(observation_spec) if stacked else {})
    results = (
        handles.HANDLE,
        jax.tree.map(lambda spec: ArraySpec((num_envs, *spec.shape), spec.dtype), specs),
    )

    def host_send(handle: np.ndarray, actions: np.ndarray, retired: np.ndarray) -> np.ndarray:
        emulators = handles.look_up(handle)
        emulators.retired |= retired.ravel()
        actions = within_bounds(actions.reshape(-1, *action.shape), action_spec)
        emulators.send(actions.astype(action.dtype))
        return handle

    def host_receive(handle: np.ndarray, *after: np.ndarray) -> Results:
        fields = handles.look_up(handle).receive()
        if stacked:
            fields |= stacks.newest(fields["obs"], fields["first"])
        return handles.after_step(handle), _unflatten(fields, (*handle.shape[:-1], num_envs))

    def host_reset(keys: np.ndarray) -> Results:
        emulators = Emulators(simulator, keys.reshape(-1, keys.shape[-1]).copy(), num_envs)
        emulators.send(np.zeros((emulators.size, *action.shape), action.dtype))
        return host_receive(handles.adopt(emulators, keys.shape[:-1]))

    def host_swap(busy: np.ndarray, *given: np.ndarray) -> tuple[np.ndarray, Results]:
        return host_send(*given), host_receive(busy)

    stepping = partial(host_function, effect=False)  # Each takes the handle that the last gave.
    call_swap = stepping(host_swap, (handles.HANDLE, results))
    call_send = stepping(host_send, handles.HANDLE)
    call_receive = stepping(host_receive, results)
    call_step = stepping(lambda *given: host_receive(host_send(*given)), results)
    call_reset = host_function(host_reset, results)
    call_close = host_function(handles.close, handles.HANDLE)

    def orders(state: BridgeState, actions: jax.Array) -> tuple[jax.Array, ...]:
        axes = (*state.handle.shape[:-1], num_envs)
        return state.handle, checked_actions(actions, axes, action_spec), state.retired

    def reset(key: Key) -> tuple[BridgeState, TimeStep]:
        key_data = jax.random.key_data(key)
        axes, spec = (*key_data.shape[:-1], num_envs), observation_spec
        blank = jnp.zeros((*axes, *spec.shape), spec.dtype) if stacked else None
        return _arrive(BridgeState(key_data, blank, jnp.zeros(axes, bool)), call_reset(key_data))

    def step(state: BridgeState, actions: jax.Array) -> tuple[BridgeState, TimeStep]:
        return _arrive(state, call_step(*orders(state, actions)))

    def send(state: BridgeState, actions: jax.Array) -> BridgeState:
        return state._replace(handle=call_send(*orders(state, actions)))

    def receive(state: BridgeState, after: jax.Array) -> tuple[BridgeState, TimeStep]:
        return _arrive(state, call_receive(state.handle, after))

    def swap(state: BridgeState, actions: jax.Array, busy: BridgeState) -> Tree:
        handle, arrived = call_swap(busy.handle, *orders(state, actions))
        return state._replace(handle=handle), _arrive(busy, arrived)

    def render(state: BridgeState) -> np.ndarray:
        screens = handles.look_up(np.asarray(state.handle)).render()
        return screens.reshape(*state.handle.shape[:-1], num_envs, *screens.shape[1:])

    def close(state: BridgeState) -> BridgeState:
        return state._replace(handle=call_close(state.handle))

    def snapshot(state: BridgeState) -> Fields:
        emulators = handles.look_up(np.asarray(state.handle))
        return _unflatten(emulators.snapshot(), state.handle.shape[:-1])

    def restore(saved: Fields, progress: Progress = lambda done, total: None) -> BridgeState:
        axes = saved["steps"].shape
        rows = {name: x.reshape(-1, *x.shape[len(axes) :]) for name, x in saved.items()}
        emulators = Emulators.replay(simulator, rows, progress)
        obs = _unflatten(emulators.latest, (*axes, num_envs))["obs"]
        handle, retired = handles.adopt(emulators, axes), jnp.zeros((*axes, num_envs), bool)
        return BridgeState(jnp.asarray(handle), jnp.array(obs) if stacked else None, retired)

    split = SplitStep(step, send, lambda sent: handles.is_closed(sent.handle), receive, swap)
    return Env(
        num_envs, observation_spec, action_spec, reset, split, render, close, snapshot, restore
    )
