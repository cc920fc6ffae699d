"""Torsos, memory, heads and distributions."""

from collections.abc import Mapping, Sequence

import flax.linen as nn

from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config
from jaxrl.core.types import Env, Tree
from jaxrl.networks import motion, torsos  # noqa: F401 (registers them)
from jaxrl.networks.actor_critic import make_actor_critic
from jaxrl.networks.network import Network, Outputs, apply_to_rows, apply_to_timestep
from jaxrl.networks.trunk import with_head

__all__ = ["Network", "Outputs", "apply_to_rows", "apply_to_timestep", "make_network"]


def make_network(
    config: Config,
    env: Env,
    heads: Mapping[str, int] | None = None,
    *,
    head: nn.Module | None = None,
    inputs: Sequence[Tree] = (),
) -> Network:
    """The config's torso and memory under an actor-critic's heads, or under your own `head`.

    The actor-critic's outputs are "policy" (with `sample`, `mode`, `log_prob` and `entropy`),
    "value" and "features". `heads` adds linear outputs to them, by name and size.

    `head` is a linen module from N rows of features, and any further inputs, to outputs that lead
    with N. `inputs` are examples of those for one row. An agent acts without them, so give them
    defaults. The head may draw keys with `self.make_rng("noise")`.

    The network has `init(key)`, `init_memory(num_envs)`, `observe(params, obs, valid)`, which
    updates the statistics of the observations, and
    `apply(params, memory, obs, first, *inputs, key=None) -> outputs, memory` over T steps of B
    environments.
    """
    if head is None and inputs:
        raise InputError("make_network: only a head of your own takes inputs")
    if head is None:
        return make_actor_critic(config, env, heads)
    if heads or not config.network.shared:
        raise InputError(
            "make_network: a head takes the place of heads and of network.shared=false"
        )
    return with_head(config, env, head, tuple(inputs))
