"""A flax module as pure functions, behind the scaling or normalising of its observations."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.errors import InvalidRngError, ModifyScopeVariableError

from jaxrl.core import registry
from jaxrl.core.errors import InputError
from jaxrl.core.moments import Moments, empty_moments, merge, moments
from jaxrl.core.settings import Config, Factory, NetworkSettings
from jaxrl.core.types import BoxSpec, DiscreteSpec, Env, Key, Tree
from jaxrl.networks import inputs
from jaxrl.networks.encoding import mode_arguments
from jaxrl.networks.initializers import redrawn
from jaxrl.networks.torsos import LayerSettings

# Puts a module together, given a function that makes a new torso of the configured kind.
Build = Callable[[Callable[[], nn.Module]], nn.Module]

SEEN, BATCH_STATS, LEARNING_KEY = "seen", "batch_stats", "learning_key"
NEEDS_A_MODE = (
    "network.torso: a linen torso with dropout or batch norm must be told when it learns: "
    "write __call__(self, obs, train), and pass `not train` to those layers"
)


class Model(NamedTuple):
    """Its params are flax's collections, and the statistics of its observations."""

    init: Callable[[Key], Tree]
    # (params, obs, *the module's other inputs) -> its outputs. With `collect`, a collection's name,
    # it gives them and what the module wrote there.
    apply: Callable[..., Any]
    # (params, obs [T, B, ...], valid [T, B]) -> params whose statistics include these rows
    observe: Callable[[Tree, Tree, jax.Array], Tree]
    # (params, key) -> params with which `apply` drops out, and normalises by its batch
    learning: Callable[[Tree, Key], Tree]
    # (params, an optimiser's change of them, key, *the batch's inputs) -> the params to go on with
    after_step: Callable[..., Tree]


def blank_observations(spec: Tree, axes: tuple[int, ...]) -> Tree:
    return jax.tree.map(lambda s: jnp.zeros((*axes, *s.shape), s.dtype), spec)


def make_model(
    config: Config, env: Env, build: Build, axes: tuple[int, ...] = (1,), others: Tree = ()
) -> Model:
    """`axes` lead the module's observations, and `others` are examples of its other inputs."""
    torso, spec = registry.factory(config, "network"), env.observation_spec
    model = model_of(config.network, torso, spec, build, axes, others)
    return wrap(model) if (wrap := config.factories.wrap_model) else model


def model_of(
    settings: NetworkSettings,
    torso: Factory,
    spec: Tree,
    build: Build,
    axes: tuple[int, ...] = (1,),
    others: Tree = (),
) -> Model:
    own = partial(inputs.select, names=settings.observes)
    torso, has_modes = _as_linen(torso, settings)

    def module(swept: dict[str, jax.Array]) -> nn.Module:
        return build(lambda: torso(settings.model_copy(update=swept)))

    # Orthogonal weights need a QR, and batched ones can deadlock jaxlib's CPU thread pool.
    @jax.custom_batching.sequential_vmap
    def init_in_turn(key: Key, swept: dict[str, jax.Array]) -> Tree:
        params = {}
        if settings.normalize_observations:
            params[SEEN] = jax.tree.map(lambda s: empty_moments(s.shape), own(spec))
        obs = prepare(params, blank_observations(spec, axes))
        params |= module(swept).init(key, obs, *others)
        if not any("torso" in name for name in params.get("params", ())):
            raise InputError(
                "network.torso: this module has no weights, so nothing in it would learn; "
                "give it a layer, or put it in front of one"
            )
        if isinstance(settings, LayerSettings) and settings.initializer != "orthogonal":
            params["params"] = redrawn(params["params"], settings.initializer, key)
        if BATCH_STATS in params and not has_modes:
            raise InputError(NEEDS_A_MODE)
        return params

    def init(key: Key) -> Tree:
        return init_in_turn(key, {k: x for k, x in settings if isinstance(x, jax.core.Tracer)})

    def prepare(params: Tree, obs: Tree) -> Tree:
        if settings.normalize_observations:
            normalize = partial(inputs.normalize, pooled_variance=settings.pooled_variance)
            return jax.tree.map(normalize, own(obs), params[SEEN])
        return jax.tree.map(inputs.scale, own(obs))

    def apply(params: Tree, obs: Tree, *others: Tree, collect: str | None = None) -> Any:
        variables = {k: x for k, x in params.items() if isinstance(x, Mapping) and k != SEEN}
        key = params.get(LEARNING_KEY)
        mutable = ([collect] if collect else []) + ([] if key is None else [BATCH_STATS])
        try:
            outputs, written = module({}).apply(
                variables, prepare(params, obs), *others, rngs=key, mutable=mutable
            )
        except (InvalidRngError, ModifyScopeVariableError) as error:
            raise InputError(NEEDS_A_MODE) from error
        return (outputs, written.get(collect, {})) if collect else outputs

    def observe(params: Tree, obs: Tree, valid: jax.Array) -> Tree:
        if not settings.normalize_observations:
            return params
        seen = jax.tree.map(lambda x, old: _include(old, x, valid), own(obs), params[SEEN])
        return params | {SEEN: seen}

    def learning(params: Tree, key: Key) -> Tree:
        return params | {LEARNING_KEY: key} if has_modes else params

    def after_step(old: Tree, new: Tree, key: Key, *batch: Tree) -> Tree:
        # Statistics have no gradient, but an optimiser's weight decay would still shrink them.
        kept = {SEEN: old[SEEN]} if SEEN in old else {}
        if BATCH_STATS in old:
            _, running = apply(learning(old, key), *batch, collect=BATCH_STATS)
            kept[BATCH_STATS] = running
        return new | kept

    return Model(init, apply, observe, learning, after_step)


def _as_linen(factory: Factory, settings: NetworkSettings) -> tuple[Factory, bool]:
    """A factory of torsos that linen can train, and whether they learn in a mode of their own."""
    made = []
    jax.eval_shape(lambda: made.append(factory(settings)))  # So that no weights are computed.
    [example] = made
    if isinstance(example, nn.Module):
        return factory, bool(mode_arguments(example, True))
    # NNX is slow to import, and fails with some versions of JAX. Whoever uses it has imported it.
    if (nnx := sys.modules.get("flax.nnx")) and isinstance(example, nnx.Module):
        from jaxrl.networks.nnx_torso import NnxTorso

        return lambda settings: NnxTorso(partial(factory, settings)), True
    raise InputError(
        f"network.torso: a {type(example).__name__} cannot be trained; "
        "the factory should give a flax module, of linen or NNX"
    )


def _include(seen: Moments, obs: jax.Array, valid: jax.Array) -> Moments:
    if obs.ndim - valid.ndim < 3:
        return merge(seen, moments(obs, valid))
    obs, valid = jnp.asarray(obs), jnp.asarray(valid)
    # Images go a step at a time, or XLA would make a copy of the whole rollout in floats.
    return jax.lax.fori_loop(0, len(obs), lambda t, x: merge(x, moments(obs[t], valid[t])), seen)


def with_features(model: Model, params: Tree, obs: Tree) -> tuple[Any, jax.Array]:
    """The outputs, and the features that the module sowed."""
    outputs, sown = model.apply(params, obs, collect="intermediates")
    return outputs, sown["features"][0]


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
