"""The learning algorithms, one to a file."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax

from jaxrl.agents import a2c, ddpg, dqn, ppo, pqn, quick, reinforce, sac, td3
from jaxrl.agents.common.objectives import Changes, ExtraLoss, Loss, Transform
from jaxrl.agents.common.policy_gradients import PolicyGradientSettings
from jaxrl.agents.common.reward_scaling import scale_rewards
from jaxrl.core import extension, registry
from jaxrl.core.errors import InputError
from jaxrl.core.extension import Build, Hooks
from jaxrl.core.settings import AgentSettings, Config, Factory
from jaxrl.core.types import Agent, Env, Metrics, Tree
from jaxrl.networks import Network

ALGORITHMS: dict[str, tuple[Callable[[Any, Env, Changes], Agent], type[AgentSettings]]] = {
    "ppo": (ppo.make, ppo.PPOSettings),
    "a2c": (a2c.make, a2c.A2CSettings),
    "reinforce": (reinforce.make, reinforce.ReinforceSettings),
    "dqn": (dqn.make, dqn.DQNSettings),
    "quick": (quick.make, quick.QuickSettings),
    "pqn": (pqn.make, pqn.PQNSettings),
    "ddpg": (ddpg.make, ddpg.DDPGSettings),
    "td3": (td3.make, td3.TD3Settings),
    "sac": (sac.make, sac.SACSettings),
}


def _built_in(config: Config, env: Env, changes: Changes | None = None) -> Agent:
    """The algorithm whose settings the config's are, or are the nearest subclass of."""
    makers = {settings: make for make, settings in ALGORITHMS.values()}
    make = next((makers[cls] for cls in type(config.agent).__mro__ if cls in makers), None)
    if make is None:
        raise InputError(f"make_agent: agent {config.agent.name!r} extends no built-in agent")
    for wrap in extension.each("wrap_algorithm"):
        make = partial(wrap, make)
    return make(config, env, changes or Changes())


registry.components["agent"] |= {
    name: registry.Component(_built_in, settings) for name, (_, settings) in ALGORITHMS.items()
}


def make_agent(
    config: Config,
    env: Env,
    network: Network | None = None,
    extra_loss: ExtraLoss | None = None,
    *,
    loss: Loss | None = None,
    loss_state: Tree = None,
    update_loss_state: Callable[[Tree, Metrics], Tree] | None = None,
    transform: Transform | None = None,
    q_values: Callable[[jax.Array], jax.Array] | None = None,
    optimizer: Factory | None = None,
) -> Agent:
    """The built-in agent that the config names or extends, with any of these parts replaced.

    `loss(learner, batch)` gives a dict of terms, each with a number for every transition. The mean
    of "loss" is minimised, and the mean of each term is logged. With replay, "error" is not logged
    but sets the priorities, as "loss" does in its absence.

    | Agents | `batch` | The networks of `learner` give |
    | --- | --- | --- |
    | `ppo`, `a2c`, `reinforce` | `Batch` | The outputs of `make_network` |
    | `pqn` | `Batch` | A dict with "q", as [T, B, actions], and "features" |
    | `dqn`, `quick` | `Transitions` | [N, actions], or with `agent.atoms` [N, actions, atoms] |
    | `ddpg`, `td3`, `sac` | `Transitions` | [critics, N], from observations and actions |

    For the last three it is the critics' loss, and the actor keeps its own. A loss always sees its
    whole minibatch.

    `loss_state` is the first value of `learner.state`. After each gradient step,
    `update_loss_state(state, means)` gives the next, from the terms' means over the whole batch.

    `transform(batch, key)` changes each whole minibatch before the loss sees it.

    `q_values(outputs)` turns the outputs of `dqn` into a value for each action, to act by.

    `optimizer(config)` gives an optax optimiser, as for `make_train`, whose own goes first.

    `network` is from `make_network`, and `extra_loss(outputs, batch)` gives a [T, B] loss to add
    to the agent's. Only `ppo`, `a2c` and `reinforce` take these two.
    """
    if (network or extra_loss) and not isinstance(config.agent, PolicyGradientSettings):
        raise InputError(
            "make_agent: only ppo, a2c and reinforce take a network or an extra_loss; "
            f"give {config.agent.name!r} a loss, or for a network of your own, register a torso"
        )
    if q_values and not isinstance(config.agent, dqn.DQNSettings):
        raise InputError(f"make_agent: only dqn takes q_values, and not {config.agent.name!r}")
    changes = Changes(
        network,
        extra_loss,
        loss,
        loss_state,
        update_loss_state,
        transform,
        q_values,
        by_plugin=True,
        keep_old_policy=bool(loss or transform),
        separable=not (loss or extra_loss),
    )
    config = config.with_factories(optimizer=config.factories.optimizer or optimizer)
    return _built_in(config, env, changes)


def build_agent(config: Config, env: Env, hooks: Sequence[Hooks] = ()) -> Agent:
    """The agent that a run of this config trains."""
    build: Build = _build_plain
    for wrap in (x.wrap_agent for x in hooks if x.wrap_agent):
        build = partial(wrap, build)
    return build(config, env)


def _build_plain(config: Config, env: Env) -> Agent:
    agent = registry.factory(config, "agent")(config, env)
    if config.agent.normalize_rewards:
        return scale_rewards(agent, config.env.num_envs, config.agent.gamma)
    return agent
