"""A flax module as pure functions, behind the scaling or normalising of its observations."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import registry
from jaxrl.errors import InputError
from jaxrl.moments import Moments, empty_moments, merge, moments
from jaxrl.networks import inputs, transfer
from jaxrl.networks.records import RECORDS
from jaxrl.settings import Config, NetworkSettings
from jaxrl.types import BoxSpec, DiscreteSpec, Env, Key, Tree

# Puts a module together, given a function that makes a new torso of the configured kind.
Build = Callable[[Callable[[], nn.Module]], nn.Module]


class Model(NamedTuple):
    init: Callable[[Key], Tree]
    # (params, obs, *the module's other inputs) -> its outputs. With `record=True`, it gives them
    # and the layers' records, which params may then hold under RECORDS for the same observations.
    apply: Callable[..., Any]
    # (params, obs [T, B, ...], valid [T, B]) -> params whose statistics include these rows
    observe: Callable[[Tree, Tree, jax.Array], Tree]


def blank_observations(spec: Tree, axes: tuple[int, ...]) -> Tree:
    return jax.tree.map(lambda s: jnp.zeros((*axes, *s.shape), s.dtype), spec)


def make_model(
    config: Config, env: Env, build: Build, axes: tuple[int, ...] = (1,), others: Tree = ()
) -> Model:
    """`axes` lead the module's observations, and `others` are examples of its other inputs."""
    torso, spec = registry.factory(config, "network"), env.observation_spec
    model = model_of(config.network, torso, spec, build, axes, others)
    if config._first_weights is None:
        return model
    return model._replace(init=lambda key: transfer.adopt(model.init(key), config._first_weights))


def model_of(
    settings: NetworkSettings,
    torso: registry.Factory,
    spec: Tree,
    build: Build,
    axes: tuple[int, ...] = (1,),
    others: Tree = (),
) -> Model:
    own = partial(inputs.select, names=settings.observes)

    def module(swept: dict[str, jax.Array]) -> nn.Module:
        return build(lambda: torso(settings.model_copy(update=swept)))

    # Orthogonal weights need a QR, and batched ones can deadlock jaxlib's CPU thread pool.
    @jax.custom_batching.sequential_vmap
    def init_in_turn(key: Key, swept: dict[str, jax.Array]) -> Tree:
        params = {}
        if settings.normalize_observations:
            params["seen"] = jax.tree.map(lambda s: empty_moments(s.shape), own(spec))
        obs = prepare(params, blank_observations(spec, axes))
        return params | dict(module(swept).init(key, obs, *others))

    def init(key: Key) -> Tree:
        return init_in_turn(key, {k: x for k, x in settings if isinstance(x, jax.core.Tracer)})

    def prepare(params: Tree, obs: Tree) -> Tree:
        if settings.normalize_observations:
            return jax.tree.map(inputs.normalize, own(obs), params["seen"])
        return jax.tree.map(inputs.scale, own(obs))

    def apply(params: Tree, obs: Tree, *others: Tree, record: bool = False) -> Any:
        variables = {name: params[name] for name in ("params", RECORDS) if name in params}
        if settings.freeze_torso:
            variables["params"] = transfer.frozen(variables["params"])
        return module({}).apply(
            variables, prepare(params, obs), *others, mutable=record and RECORDS
        )

    def observe(params: Tree, obs: Tree, valid: jax.Array) -> Tree:
        if settings.freeze_torso or not settings.normalize_observations:
            return params
        seen = jax.tree.map(lambda x, old: _include(old, x, valid), own(obs), params["seen"])
        return params | {"seen": seen}

    return Model(init, apply, observe)


def _include(seen: Moments, obs: jax.Array, valid: jax.Array) -> Moments:
    if obs.ndim - valid.ndim < 3:
        return merge(seen, moments(obs, valid))
    obs, valid = jnp.asarray(obs), jnp.asarray(valid)
    # Images go a step at a time, or XLA would make a copy of the whole rollout in floats.
    return jax.lax.fori_loop(0, len(obs), lambda t, x: merge(x, moments(obs[t], valid[t])), seen)


def head(name: str, size: int, gain: float = 1.0) -> nn.Module:
    return nn.Dense(size, kernel_init=nn.initializers.orthogonal(gain), name=name)


def check_actions(config: Config, env: Env, discrete: bool = True, box: bool = True) -> None:
    """Refuses an action space of any but these kinds."""
    spec = env.action_spec
    bounded = isinstance(spec, BoxSpec) and np.isfinite([spec.low, spec.high]).all()
    if not ((box and bounded) or (discrete and isinstance(spec, DiscreteSpec))):
        kinds = ["discrete actions"] * discrete + ["a box with finite bounds"] * box
        raise InputError(
            f"agent {config.agent.name!r} needs {' or '.join(kinds)}, "
            f"and the action space of {config.env.id} is {spec}"
        )
