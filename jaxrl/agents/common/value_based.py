"""What the agents share that learn action values from replay: acting, and the target network."""

from collections.abc import Collection
from functools import partial
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import optax
from pydantic import Field

from jaxrl.agents.common.exploration import EpsilonSettings, Explorer, by_epsilon
from jaxrl.agents.common.learning import Learning
from jaxrl.agents.common.minibatches import Minibatch
from jaxrl.agents.common.off_policy import Algorithm, ReplaySettings, every, make_off_policy
from jaxrl.agents.common.optimizers import is_zero, make_optimizer
from jaxrl.agents.common.parts import LearnerState, Parts
from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Explore, Key, Metrics, Scalar, TimeStep, Tree
from jaxrl.core.values import Fraction, Integer, NonNegative, OptionalFraction, Positive, Size
from jaxrl.networks.augmentation import brightened, shifted
from jaxrl.networks.network import apply_to_timestep, count_actions, with_features
from jaxrl.networks.noisy import noisy, without_noise
from jaxrl.networks.q_values import QValues
from jaxrl.replay.buffer import Kept, Transitions


class ValueSettings(ReplaySettings, EpsilonSettings):
    learning_rate: NonNegative = 1e-4
    batch_size: Size = 32
    target_period: Size = 250
    tau: Fraction = 1.0
    adam_epsilon: Positive = 1e-8
    """What Adam adds to the root of the mean square."""
    double: bool = False
    """The online network chooses the next action, and the target network values it."""
    dueling: bool = False
    """An action's value is the state's, plus a centred advantage."""
    split_streams: bool = False
    """The value and the advantages each read their own half of the last hidden layer."""
    noisy: bool = False
    """Learned noise on the dense layers takes the place of epsilon."""
    initial_noise: NonNegative = 0.5
    """The first size of that noise, times the root of a layer's inputs."""
    noisy_epsilon: bool = False
    """Epsilon applies beside that noise."""
    noisy_evaluation: bool = False
    """Evaluation keeps that noise."""
    act_by_target: bool = False
    """The target network acts, in training and in evaluation."""
    average_decay: OptionalFraction = None
    """Evaluate an average of the weights, which keeps this share at each gradient step."""
    augment_shift: Annotated[Integer, Field(ge=0, le=16)] = 0
    """Each image that is drawn from replay is shifted at random by up to this many pixels."""
    augment_intensity: Fraction = 0.0
    """It is also brightened or dimmed, by a share with this deviation."""

    @property
    def only_noise(self) -> bool:
        return self.noisy and not self.noisy_epsilon

    def unused_keys(self) -> dict[str, str]:
        unused = super().unused_keys()
        if not self.dueling:
            unused["agent.split_streams"] = "agent.dueling"
        if not self.noisy:
            keys = ("agent.initial_noise", "agent.noisy_epsilon", "agent.noisy_evaluation")
            unused |= dict.fromkeys(keys, "agent.noisy")
        if self.only_noise:
            ends = ("start", "end", "steps", "delay", "until")
            unused |= {f"agent.epsilon_{end}": "agent.noisy" for end in ends}
        if self.act_by_target:
            unused["agent.average_decay"] = "agent.act_by_target"
        if not self.augment_shift:
            unused["agent.augment_intensity"] = "agent.augment_shift"
        return unused

    def epsilon(self, step: jax.Array, explore: Explore) -> jax.Array:
        silent = self.only_noise and explore == Explore.TRAINING
        return jnp.float32(0) if silent else super().epsilon(step, explore)


def q_head(config: Config[ValueSettings], env: Env, atoms: int = 1) -> QValues:
    settings = config.agent
    return QValues(count_actions(config, env), atoms, settings.dueling, settings.split_streams)


def augment(batch: Transitions, key: Key, shift: int, intensity: Scalar = 0.0) -> Transitions:
    """A `transform` that shifts and brightens each image on its own (Kostrikov et al. 2021)."""

    def change(index: int, axes: int, x: jax.Array) -> jax.Array:
        if x.ndim - axes < 3:
            return x
        shift_key, intensity_key = jax.random.split(jax.random.fold_in(key, index))
        images = shifted(jax.lax.collapse(x, 0, axes), shift, shift_key, edges=True)
        if not is_zero(intensity):
            images = brightened(images, intensity, intensity_key)
        return images.reshape(x.shape)

    if all(x.ndim < 4 for x in jax.tree.leaves(batch.obs)):
        raise InputError("agent.augment_shift is for images, and these observations have none")
    obs, next_obs = (
        jax.tree.map(partial(change, i, 1), x) for i, x in enumerate((batch.obs, batch.next_obs))
    )
    if sequence := batch.sequence:
        later = jax.tree.map(partial(change, 2, 2), sequence.timesteps.obs)
        sequence = sequence._replace(timesteps=sequence.timesteps._replace(obs=later))
    return batch._replace(obs=obs, next_obs=next_obs, sequence=sequence)


def value_agent(
    config: Config[ValueSettings],
    env: Env,
    parts: Parts,
    explorer: Explorer | None = None,
    noiseless_layers: Collection[str] = (),
) -> Agent:
    """From its network, its loss and its `q_values`."""
    settings = config.agent
    if settings.noisy:
        parts = parts._replace(
            network=noisy(parts.network, settings.initial_noise, noiseless_layers)
        )
    if settings.augment_shift:
        sizes = {"shift": settings.augment_shift, "intensity": settings.augment_intensity}
        parts = parts.transforming_first(partial(augment, **sizes))  # type: ignore[arg-type]
    adam = make_optimizer(config, lambda: [optax.scale_by_adam(eps=settings.adam_epsilon)])
    learning = Learning(parts.stepping_first(partial(_follow, settings)), adam)
    algorithm = _algorithm(settings, learning, explorer or by_epsilon(settings))
    return make_off_policy(config, env, parts).agent(algorithm)


def _follow(
    settings: ValueSettings, state: LearnerState, _: Any, number: jax.Array
) -> LearnerState:
    follow, decay = partial(optax.incremental_update, state.params), settings.average_decay
    target = every(settings.target_period, number, lambda x: follow(x, settings.tau), state.target)
    average = None if decay is None else follow(state.average, 1 - decay)
    return state._replace(target=target, average=average)


def _algorithm(settings: ValueSettings, learning: Learning, explorer: Explorer) -> Algorithm:
    network, parts = learning.network, learning.parts

    def init(key: Key) -> LearnerState:
        state = learning.init(key)
        average = None if settings.average_decay is None else state.params
        return state._replace(target=state.params, average=average)

    def policy(state: LearnerState) -> Tree:
        if settings.act_by_target:
            return {"average": state.target}
        return {"online": state.params, "average": state.average}

    def init_memory(num_envs: int) -> Tree:
        return network.init_memory(num_envs) | explorer.init_memory(num_envs)

    def sample(
        policy: Tree, memory: Tree, timestep: TimeStep, key: Key, step: jax.Array, explore: Explore
    ) -> tuple[jax.Array, Tree, Kept | None]:
        noise_key, action_key = jax.random.split(key)
        if explore == Explore.TRAINING:
            params = policy.get("online") or policy["average"]
        else:
            params = _evaluated(policy)
            params = params if settings.noisy_evaluation else without_noise(params)
        drawn = noise_key if explore else None
        outputs, after = apply_to_timestep(network, params, memory, timestep, drawn)
        q = parts.q_values(outputs)
        action, after = explorer.choose(q, after, action_key, step, explore)
        if explore != Explore.TRAINING:  # An evaluation refuses values that are NaN.
            return action, after, Kept({}, q)
        kept = Kept(memory, parts.extras(outputs) if parts.extras else None)
        return action, after, kept if parts.sequence_length and jax.tree.leaves(kept) else None

    def predict(policy: Tree, memory: Tree, timestep: TimeStep) -> dict[str, jax.Array]:
        outputs, features = with_features(network, _evaluated(policy), memory, timestep)
        return {"q_values": parts.q_values(outputs), "features": features}

    def learn(state: LearnerState, minibatch: Minibatch) -> tuple[LearnerState, Metrics, Any]:
        state, metrics, error = learning.gradient_step(state, minibatch)
        metrics |= learning.optimizer.metrics(minibatch.step)
        if not settings.only_noise:
            metrics["epsilon"] = settings.epsilon(minibatch.step, Explore.TRAINING)
        return state, metrics, error

    evaluation = settings.describe_evaluation()
    return Algorithm(
        init, policy, sample, predict, learning.observe, learn, evaluation, init_memory
    )


def _evaluated(policy: Tree) -> Tree:
    return policy["average"] or policy["online"]
