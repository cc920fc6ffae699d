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
from jaxrl.core.types import BoxSpec, DiscreteSpec, Env, Key, TimeStep, Tree
from jaxrl.networks import inputs
from jaxrl.networks.encoding import mode_arguments
from jaxrl.networks.initializers import redrawn
from jaxrl.networks.torsos import LayerSettings

# Puts a module together, given a function that makes a new torso of the configured kind.
# The module maps (obs, first, memory, *further inputs) to (outputs, memory), and starts from {}.
Build = Callable[[Callable[[], nn.Module]], nn.Module]
Outputs = dict[str, Any]

SEEN, BATCH_STATS, LEARNING_KEY = "seen", "batch_stats", "learning_key"
NOISE = "noise"  # The stream of keys that a module may draw from in any mode.
NEEDS_A_MODE = (
    "network.torso: a linen torso with dropout or batch norm must be told when it learns: "
    "write __call__(self, obs, train), and pass `not train` to those layers"
)


class Network(NamedTuple):
    """Pure functions over T steps of B environments.

    Its params are flax's collections, and the statistics of its observations.
    """

    init: Callable[[Key], Tree]
    init_memory: Callable[[int], Tree]
    # (params, memory, obs [T, B, ...], first [T, B], *inputs, key=None) -> (outputs, memory).
    # With `collect`, a collection's name, it gives that pair and what the module wrote there.
    apply: Callable[..., Any]
    # (params, obs [T, B, ...], valid [T, B]) -> params whose statistics include these rows
    observe: Callable[[Tree, Tree, jax.Array], Tree]
    # (params, key) -> params with which `apply` drops out, and normalises by its batch
    learning: Callable[[Tree, Key], Tree]
    # (params, an optimiser's change of them, key, *the batch, as for `apply`) -> the next params
    after_step: Callable[..., Tree]
    # (params, key) -> new weights, beside the same statistics of the observations
    redraw: Callable[[Tree, Key], Tree]


def blank_observations(spec: Tree, axes: tuple[int, ...]) -> Tree:
    return jax.tree.map(lambda s: jnp.zeros((*axes, *s.shape), s.dtype), spec)


def build_network(config: Config, env: Env, build: Build, examples: Tree = ()) -> Network:
    """`examples` are the module's further inputs for one observation."""
    torso = registry.factory(config, "network")
    network = network_of(config.network, torso, env.observation_spec, build, examples)
    return wrap(network) if (wrap := config.factories.wrap_network) else network


def network_of(
    settings: NetworkSettings, torso: Factory, spec: Tree, build: Build, examples: Tree = ()
) -> Network:
    start: Any = np.ones((1, 1), bool)
    examples = jax.tree.map(lambda x: np.asarray(x)[None, None], examples)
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
        obs = prepare(params, blank_observations(spec, start.shape))
        params |= module(swept).init(key, obs, start, {}, *examples)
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

    def redraw(params: Tree, key: Key) -> Tree:
        return init(key) | _seen(params)

    def first_memory(key: Key) -> Tree:
        return apply(init(key), {}, blank_observations(spec, start.shape), start, *examples)[1]

    def init_memory(n: int) -> Tree:
        if settings.memory == "none":
            return {}
        shapes = jax.eval_shape(first_memory, jax.random.key(0))
        return jax.tree.map(lambda one: jnp.zeros((n, *one.shape[1:]), one.dtype), shapes)

    def prepare(params: Tree, obs: Tree) -> Tree:
        if settings.normalize_observations:
            normalize = partial(inputs.normalize, pooled_variance=settings.pooled_variance)
            return jax.tree.map(normalize, own(obs), params[SEEN])
        return jax.tree.map(inputs.scale, own(obs))

    def apply(
        params: Tree,
        memory: Tree,
        obs: Tree,
        first: jax.Array,
        *more: Tree,
        key: Key | None = None,
        collect: str | None = None,
    ) -> Any:
        variables = {k: x for k, x in params.items() if isinstance(x, Mapping) and k != SEEN}
        rngs = {NOISE: jax.random.key(0) if key is None else key}
        mutable = [collect] if collect else []
        if LEARNING_KEY in params:
            rngs["params"], mutable = params[LEARNING_KEY], [*mutable, BATCH_STATS]
        try:
            results, written = module({}).apply(
                variables, prepare(params, obs), first, memory, *more, rngs=rngs, mutable=mutable
            )
        except (InvalidRngError, ModifyScopeVariableError) as error:
            raise InputError(NEEDS_A_MODE) from error
        return (results, written.get(collect, {})) if collect else results

    def observe(params: Tree, obs: Tree, valid: jax.Array) -> Tree:
        if not settings.normalize_observations:
            return params
        seen = jax.tree.map(lambda x, old: _include(old, x, valid), own(obs), params[SEEN])
        return params | {SEEN: seen}

    def learning(params: Tree, key: Key) -> Tree:
        return params | {LEARNING_KEY: key} if has_modes else params

    def after_step(old: Tree, new: Tree, key: Key, *batch: Tree) -> Tree:
        # Statistics have no gradient, but an optimiser's weight decay would still shrink them.
        kept = _seen(old)
        if BATCH_STATS in old:
            _, running = apply(learning(old, key), *batch, collect=BATCH_STATS)
            kept[BATCH_STATS] = running
        return new | kept

    return Network(init, init_memory, apply, observe, learning, after_step, redraw)


def _seen(params: Tree) -> Tree:
    return {SEEN: params[SEEN]} if SEEN in params else {}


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


def one_step(obs: Tree, *inputs: Tree) -> tuple[Tree, ...]:
    """The arguments of `apply` for [N, ...] rows that have no past."""
    first = np.ones((1, len(jax.tree.leaves(obs)[0])), bool)
    obs, inputs = jax.tree.map(lambda x: x[None], (obs, inputs))
    return {}, obs, first, *inputs


def apply_to_rows(
    network: Network, params: Tree, obs: Tree, *inputs: Tree, key: Key | None = None
) -> Any:
    outputs, _ = network.apply(params, *one_step(obs, *inputs), key=key)
    return jax.tree.map(lambda x: x[0], outputs)


def apply_to_timestep(
    network: Network, params: Tree, memory: Tree, timestep: TimeStep, key: Key | None = None
) -> tuple[Any, Tree]:
    outputs, memory = network.apply(params, memory, *_as_sequence(timestep), key=key)
    return jax.tree.map(lambda x: x[0], outputs), memory


def with_features(
    network: Network, params: Tree, memory: Tree, timestep: TimeStep
) -> tuple[Any, jax.Array]:
    """The outputs, and the features that the module sowed."""
    obs, first = _as_sequence(timestep)
    (outputs, _), sown = network.apply(params, memory, obs, first, collect="intermediates")
    return jax.tree.map(lambda x: x[0], outputs), sown["features"][0]


def _as_sequence(timestep: TimeStep) -> tuple[Tree, jax.Array]:
    return jax.tree.map(lambda x: x[None], (timestep.obs, timestep.first))


def linear(name: str, size: int, gain: float = 1.0) -> nn.Module:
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


def count_actions(config: Config, env: Env) -> int:
    check_actions(config, env, box=False)
    assert isinstance(env.action_spec, DiscreteSpec)
    return env.action_spec.n
