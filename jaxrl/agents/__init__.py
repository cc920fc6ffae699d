"""The learning algorithms, one to a file."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax

from jaxrl.agents import a2c, bbf, ddpg, dqn, impala, iqn, ppo, pqn, quick, reinforce, sac, spr, td3
from jaxrl.agents.common.off_policy import ReplaySettings
from jaxrl.agents.common.parts import AfterStep, ExtraLoss, Loss, Parts, Targets, Transform
from jaxrl.agents.common.policy_gradients import PolicyGradientSettings
from jaxrl.agents.common.reward_scaling import scale_rewards
from jaxrl.agents.common.value_based import ValueSettings
from jaxrl.core import extension, registry
from jaxrl.core.errors import InputError
from jaxrl.core.extension import Build, Hooks
from jaxrl.core.settings import AgentSettings, Config, Factory
from jaxrl.core.types import Agent, Env, Metrics, Tree
from jaxrl.networks import Network

LONGEST_SEQUENCE = 10_000
ALGORITHMS: dict[str, tuple[Callable[[Any, Env, Parts], Agent], type[AgentSettings]]] = {
    "ppo": (ppo.make, ppo.PPOSettings),
    "a2c": (a2c.make, a2c.A2CSettings),
    "reinforce": (reinforce.make, reinforce.ReinforceSettings),
    "impala": (impala.make, impala.IMPALASettings),
    "dqn": (dqn.make, dqn.DQNSettings),
    "quick": (quick.make, quick.QuickSettings),
    "iqn": (iqn.make, iqn.IQNSettings),
    "spr": (spr.make, spr.SPRSettings),
    "bbf": (bbf.make, bbf.BBFSettings),
    "pqn": (pqn.make, pqn.PQNSettings),
    "ddpg": (ddpg.make, ddpg.DDPGSettings),
    "td3": (td3.make, td3.TD3Settings),
    "sac": (sac.make, sac.SACSettings),
}


def _built_in(config: Config, env: Env, parts: Parts | None = None) -> Agent:
    """The algorithm whose settings the config's are, or are the nearest subclass of."""
    makers = {settings: make for make, settings in ALGORITHMS.values()}
    make = next((makers[cls] for cls in type(config.agent).__mro__ if cls in makers), None)
    if make is None:
        raise InputError(f"make_agent: agent {config.agent.name!r} extends no built-in agent")
    for wrap in extension.each("wrap_algorithm"):
        make = partial(wrap, make)
    return make(config, env, parts or Parts())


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
    after_step: AfterStep | None = None,
    targets: Targets | None = None,
    sequence_length: int = 0,
    extras: Callable[[Any], Tree] | None = None,
) -> Agent:
    """The built-in agent that the config names or extends, with any of these parts replaced.

    `loss(learner, batch)` gives a dict of terms, each with a number for every transition. The mean
    of "loss" is minimised, and the mean of each term is logged. With replay, "error" is not logged
    but sets the priorities, as "loss" does in its absence.

    | Agents | `batch` | The networks of `learner` give |
    | --- | --- | --- |
    | `ppo`, `a2c`, `reinforce`, `impala` | `Batch` | A dict with "policy", "value" and "features" |
    | `pqn` | `Batch` | A dict with "q", as [T, B, actions], and "features" |
    | `dqn`, `quick` | `Transitions` | [N, actions], or with `agent.atoms` [N, actions, atoms] |
    | `spr`, `bbf` | `Transitions` | The same; `Predictions`, if they are also given actions |
    | `iqn` | `Transitions` | [N, actions, K], from observations and [N, K] fractions |
    | `ddpg`, `td3`, `sac` | `Transitions` | [critics, N], from observations and actions |

    For the last three these parts are the critics', and the actor keeps its own. A loss always
    sees its whole minibatch.

    `network` is from `make_network`. Its head gives what the table says, or whatever your own loss
    and `q_values` read. A head for critics gives [N, critics].

    `extra_loss(outputs, batch)` gives a [T, B] loss to add to that of a policy-gradient agent.

    `loss_state` is the first value of `learner.state`. After each gradient step,
    `update_loss_state(state, means)` gives the next, from the terms' means over the whole batch.

    `transform(batch, key)` changes each whole minibatch before the loss sees it.

    `q_values(outputs)` gives the value of each action, for an agent with replay to act by.

    `optimizer(config)` gives an optax optimiser, as for `make_train`, whose own goes first.

    `after_step(state, fresh, number)` gives the `LearnerState` to go on with after each gradient
    step. `fresh()` gives one with new weights and a new optimiser. `number` counts gradient steps
    as if learning began at step 0.

    `targets(params, rollout, outputs)` is for an agent without replay. `outputs` are those of the
    network that acted, over all T + 1 timesteps. It gives a dict of [T, B] arrays: "advantage" and
    "target" take the place of the batch's, and the rest go into `batch.info`.

    With a `sequence_length`, replay also gives that many steps as `batch.sequence`. In an agent
    that acts by values, its `memory` is the one that the agent had there, and its `extras` are
    what `extras(outputs)` gave at each step.
    """
    settings = config.agent
    replays, by_values = isinstance(settings, ReplaySettings), isinstance(settings, ValueSettings)
    for name, given, taken in (
        ("extra_loss", extra_loss, isinstance(settings, PolicyGradientSettings)),
        ("q_values", q_values, by_values),
        (
            "targets",
            targets,
            not replays and (loss or not isinstance(settings, impala.IMPALASettings)),
        ),
        ("sequence_length", sequence_length, replays),
        ("extras", extras, by_values and sequence_length),
    ):
        if given and not taken:
            raise InputError(f"make_agent: {settings.name!r} would ignore {name}; see its help")
    if network is not None and not isinstance(network, Network):
        raise InputError("make_agent: network should be from jaxrl.make_network")
    if not 0 <= sequence_length <= LONGEST_SEQUENCE:
        raise InputError(f"make_agent: sequence_length should be from 0 to {LONGEST_SEQUENCE:,}")
    parts = Parts(
        loss,
        network,
        extra_loss,
        loss_state,
        update_loss_state,
        q_values,
        targets,
        extras,
        sequence_length,
        transforms=(transform,) if transform else (),
        after_step=(after_step,) if after_step else (),
        by_plugin=True,
        keep_old_policy=bool(loss or transform),
        separable=not (loss or extra_loss),
    )
    config = config.with_factories(optimizer=config.factories.optimizer or optimizer)
    return _built_in(config, env, parts)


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
