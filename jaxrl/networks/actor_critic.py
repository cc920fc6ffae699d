"""A policy and a state's value, on one trunk or two."""

from collections.abc import Callable, Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.core.settings import Config
from jaxrl.core.types import ActionSpec, DiscreteSpec, Env, Tree
from jaxrl.networks.distributions import Categorical, Gaussian
from jaxrl.networks.network import Network, Outputs, build_network, check_actions, linear
from jaxrl.networks.records import RECORDS
from jaxrl.networks.trunk import as_steps, trunk


class ActorCritic(nn.Module):
    actor_torso: nn.Module
    critic_torso: nn.Module | None
    memory: str
    action_spec: ActionSpec
    heads: tuple[tuple[str, int], ...]

    @nn.compact
    def __call__(self, obs: Tree, first: jax.Array, memory: Tree) -> tuple[Outputs, Tree]:
        x, memory = trunk("actor", self.actor_torso, self.memory, obs, first, memory)
        x = jax.lax.collapse(x, 2)
        outputs: Outputs = {"features": x} | {
            name: linear(name, size)(x) for name, size in self.heads
        }
        outputs["policy"] = self._policy(x)
        if self.critic_torso is not None:
            x, memory = trunk("critic", self.critic_torso, self.memory, obs, first, memory)
        outputs["value"] = linear("value", 1)(jax.lax.collapse(x, 2))[..., 0]
        return outputs, memory

    def _policy(self, x: jax.Array) -> Categorical | Gaussian:
        # Small weights make the first policy nearly the same in every state.
        if isinstance(self.action_spec, DiscreteSpec):
            return Categorical(linear("policy", self.action_spec.n, 0.01)(x))
        size = len(self.action_spec.low)
        mean = linear("policy", size, 0.01)(x)
        log_std = self.param("log_std", nn.initializers.zeros, (size,))
        return Gaussian(mean, jnp.broadcast_to(log_std, mean.shape))


def make_actor_critic(
    config: Config, env: Env, heads: Mapping[str, int] | None = None, record: bool = False
) -> Network:
    """With `record`, the outputs include the layers' records."""
    check_actions(config, env)
    settings = config.network

    def build(torso: Callable[[], nn.Module]) -> nn.Module:
        critic_torso = None if settings.shared else torso()
        more = tuple((heads or {}).items())
        return ActorCritic(torso(), critic_torso, settings.memory, env.action_spec, more)

    network = build_network(config, env, build)

    def recording(
        params: Tree, memory: Tree, obs: Tree, first: jax.Array, key: Tree = None
    ) -> Tree:
        (outputs, memory), records = network.apply(params, memory, obs, first, collect=RECORDS)
        return outputs | {RECORDS: as_steps(records, first)}, memory

    return network._replace(apply=recording) if record else network
