"""The formulas of the built-in agents, as pure functions for a loss of your own.

A name's ending gives its time: `q_tm1` belongs to the step before `r_t` and `q_t`. `discount_t`
includes gamma, and is 0 after a termination. Arguments may have any leading batch axes, which
must match exactly, so that nothing broadcasts by accident; a mismatch raises an AssertionError.
A loss is given for each element, and takes no gradient through its target.
"""

import chex
import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from jaxrl.core.types import Scalar, TimeStep

__all__ = [
    "categorical_loss",
    "categorical_projection",
    "clipped_surrogate_loss",
    "clipped_value_loss",
    "double_q_value",
    "gae",
    "gaussian_histogram",
    "kl_estimate",
    "munchausen_bonus",
    "n_step_return",
    "of_action",
    "policy_gradient_loss",
    "q_lambda",
    "quantile_loss",
    "soft_actor_loss",
    "soft_value",
    "symexp",
    "symlog",
    "td_target",
    "temperature_loss",
    "value_loss",
    "vtrace",
]


def gae(timesteps: TimeStep, values: jax.Array, gamma: Scalar, gae_lambda: Scalar) -> jax.Array:
    """T generalised advantage estimates (Schulman et al. 2016) from T + 1 timesteps and values.

    A time limit bootstraps from the episode's last value, a termination does not, and the
    advantage of a reset step is 0.
    """
    chex.assert_equal_shape([timesteps.reward, timesteps.discount, timesteps.last, values])
    value_t, value_tp1 = values[:-1], values[1:]
    discount_tp1 = gamma * timesteps.discount[1:]
    error_t = timesteps.reward[1:] + discount_tp1 * value_tp1 - value_t
    resets_t = timesteps.last[:-1]
    decay_t = jnp.where(resets_t, 0, discount_tp1 * gae_lambda)
    return _sums_ahead(jnp.where(resets_t, 0, error_t), decay_t)


def _sums_ahead(x_t: jax.Array, decay_t: jax.Array) -> jax.Array:
    def back(sum_tp1: jax.Array, row: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        sum_t = row[0] + row[1] * sum_tp1
        return sum_t, sum_t

    return jax.lax.scan(back, jnp.zeros_like(x_t[0]), (x_t, decay_t), reverse=True)[1]


def vtrace(
    values: jax.Array, r_t: jax.Array, discount_t: jax.Array, ratio_tm1: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """T targets for the values and T advantages (Espeholt et al. 2018), from T + 1 values.

    `ratio_tm1` is each action's probability under the policy that learns over that under the one
    that acted, and is clipped at 1. Make it 0 on a reset step, so that no trace passes there.
    """
    chex.assert_equal_shape([values[1:], r_t, discount_t, ratio_tm1])
    values, rho = stop_gradient((values, jnp.minimum(ratio_tm1, 1)))
    error_t = rho * (r_t + discount_t * values[1:] - values[:-1])
    target_tm1 = values[:-1] + _sums_ahead(error_t, discount_t * rho)
    target_t = jnp.concatenate([target_tm1[1:], values[-1:]])
    return target_tm1, rho * (r_t + discount_t * target_t - values[:-1])


def n_step_return(
    timesteps: TimeStep, gamma: Scalar, n: int | jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """From the first of T + 1 timesteps, over n steps, or T, or to the end of its episode.

    It gives the discounted sum of the rewards, the discount of the value after them, and the
    number of steps, which is the index of the timestep whose value that is.
    """
    chex.assert_equal_shape([timesteps.reward, timesteps.discount, timesteps.last])
    shape = timesteps.last.shape[1:]
    reward, discount, steps = jnp.zeros(shape), jnp.ones(shape), jnp.zeros(shape, jnp.int32)
    for t in range(len(timesteps.last) - 1):
        goes_on = (steps == t) & ~timesteps.last[t] & (t < n)
        reward += jnp.where(goes_on, discount * timesteps.reward[t + 1], 0)
        discount *= jnp.where(goes_on, gamma * timesteps.discount[t + 1], 1)
        steps += goes_on
    return reward, discount, steps


def q_lambda(timesteps: TimeStep, max_q: jax.Array, gamma: Scalar, lambda_: Scalar) -> jax.Array:
    """T Q(lambda) targets (Peng and Williams 1996) from T + 1 timesteps and highest values."""
    return max_q[:-1] + gae(timesteps, max_q, gamma, lambda_)


def policy_gradient_loss(log_prob_t: jax.Array, advantage_t: jax.Array) -> jax.Array:
    """`-advantage * log_prob`, whose gradient is the policy gradient (Williams 1992)."""
    chex.assert_equal_shape([log_prob_t, advantage_t])
    return -stop_gradient(advantage_t) * log_prob_t


def clipped_surrogate_loss(ratio_t: jax.Array, advantage_t: jax.Array, clip: Scalar) -> jax.Array:
    """PPO's objective, negated (Schulman et al. 2017, equation 7).

    `ratio_t` is the action's probability under the new policy over that under the old.
    """
    chex.assert_equal_shape([ratio_t, advantage_t])
    advantage_t, clipped = stop_gradient(advantage_t), jnp.clip(ratio_t, 1 - clip, 1 + clip)
    return -jnp.minimum(ratio_t * advantage_t, clipped * advantage_t)


def kl_estimate(log_ratio_t: jax.Array) -> jax.Array:
    """`ratio - 1 - log(ratio)`. Its mean over the old policy's actions is KL(old, new)."""
    return jnp.exp(log_ratio_t) - 1 - log_ratio_t


def value_loss(value_t: jax.Array, target_t: jax.Array) -> jax.Array:
    """Half the squared error."""
    chex.assert_equal_shape([value_t, target_t])
    return optax.l2_loss(value_t, stop_gradient(target_t))


def clipped_value_loss(
    value_t: jax.Array, old_value_t: jax.Array, target_t: jax.Array, clip: Scalar
) -> jax.Array:
    """The larger `value_loss` of the value, and of the value held within `clip` of the old one.

    It is from OpenAI Baselines' PPO, and not in the paper.
    """
    chex.assert_equal_shape([value_t, old_value_t, target_t])
    clipped = old_value_t + jnp.clip(value_t - old_value_t, -clip, clip)
    return jnp.maximum(value_loss(value_t, target_t), value_loss(clipped, target_t))


def of_action(outputs: jax.Array, action: jax.Array) -> jax.Array:
    """The action's own output: [...] from [..., actions], or [..., K] from [..., actions, K].

    It multiplies by a one-hot vector, because the gradient of indexing is slow on a GPU.
    """
    chex.assert_type(action, int)
    chex.assert_equal_shape_prefix([outputs, action], action.ndim)
    chex.assert_rank(outputs, {action.ndim + 1, action.ndim + 2})
    chosen = jax.nn.one_hot(action, outputs.shape[action.ndim])
    return (outputs * (chosen if chosen.ndim == outputs.ndim else chosen[..., None])).sum(
        action.ndim
    )


def double_q_value(q_target_t: jax.Array, q_selector_t: jax.Array) -> jax.Array:
    """The target's output for the action that the selector values most (van Hasselt et al. 2016).

    With the target as its own selector, it is DQN's maximum. `q_target_t` may have atoms.
    """
    chex.assert_equal_shape_prefix([q_target_t, q_selector_t], q_selector_t.ndim)
    return of_action(q_target_t, q_selector_t.argmax(-1))


def td_target(r_t: jax.Array, discount_t: jax.Array, value_t: jax.Array) -> jax.Array:
    """`r + discount * value` (Sutton 1988). `value_t` may end in atoms or quantiles."""
    chex.assert_equal_shape([r_t, discount_t])
    chex.assert_equal_shape_prefix([r_t, value_t], r_t.ndim)
    chex.assert_rank(value_t, {r_t.ndim, r_t.ndim + 1})
    if value_t.ndim > r_t.ndim:
        r_t, discount_t = r_t[..., None], discount_t[..., None]
    return stop_gradient(r_t + discount_t * value_t)


def categorical_projection(
    returns: jax.Array, probabilities: jax.Array, support: jax.Array
) -> jax.Array:
    """Shares each return's probability between the nearest two of evenly spaced atoms.

    It is equation 7 of Bellemare et al. 2017.
    """
    chex.assert_equal_shape([returns, probabilities])
    chex.assert_rank(support, 1)
    clipped = jnp.clip(returns, support[0], support[-1])
    distance = jnp.abs(clipped[..., None, :] - support[:, None]) / (support[1] - support[0])
    return (jnp.maximum(1 - distance, 0) * probabilities[..., None, :]).sum(-1)


def categorical_loss(logits_tm1: jax.Array, target_t: jax.Array) -> jax.Array:
    """KL(target, softmax(logits)) over the last axis, as in C51 (Bellemare et al. 2017)."""
    chex.assert_equal_shape([logits_tm1, target_t])
    return optax.kl_divergence(jax.nn.log_softmax(logits_tm1), stop_gradient(target_t))


def gaussian_histogram(target_t: jax.Array, edges: jax.Array, sigma: Scalar) -> jax.Array:
    """A normal distribution around each target, as the probabilities of the bins between `edges`.

    With `categorical_loss` it is HL-Gauss (Imani and White 2018; Farebrother et al. 2024).
    """
    chex.assert_rank(edges, 1)
    mean = jnp.clip(stop_gradient(target_t), edges[0], edges[-1])[..., None]
    below = jax.scipy.special.ndtr((edges - mean) / sigma)
    return jnp.diff(below) / (below[..., -1:] - below[..., :1])


def symlog(x: Scalar) -> jax.Array:
    """`sign(x) * log(1 + |x|)`, which is x near zero (Hafner et al. 2023)."""
    return jnp.sign(x) * jnp.log1p(jnp.abs(x))


def symexp(x: jax.Array) -> jax.Array:
    """The inverse of `symlog`."""
    return jnp.sign(x) * jnp.expm1(jnp.abs(x))


def quantile_loss(
    quantiles_tm1: jax.Array,
    target_t: jax.Array,
    kappa: Scalar = 1.0,
    taus: jax.Array | None = None,
) -> jax.Array:
    """The quantile Huber loss (Dabney et al. 2018, equation 10).

    The last axis of `quantiles_tm1` is summed over. They are at the fractions `taus`, or else at
    the midpoints of equal shares. That of `target_t` has samples of the return, and is averaged
    over.
    """
    chex.assert_equal_rank([quantiles_tm1, target_t])
    chex.assert_equal_shape_prefix([quantiles_tm1, target_t], target_t.ndim - 1)
    if taus is None:
        taus = (jnp.arange(quantiles_tm1.shape[-1]) + 0.5) / quantiles_tm1.shape[-1]
    else:
        chex.assert_equal_shape([quantiles_tm1, taus])
    error = stop_gradient(target_t)[..., None, :] - quantiles_tm1[..., None]
    weight = jnp.abs(taus[..., None] - (error < 0))
    return (weight * optax.huber_loss(error, delta=kappa)).mean(-1).sum(-1)


def munchausen_bonus(
    q_tm1: jax.Array, action: jax.Array, temperature: Scalar, floor: Scalar = -1.0
) -> jax.Array:
    """`temperature * log(policy)` of the action, at least `floor` (Vieillard et al. 2020).

    The policy is `softmax(q / temperature)`. A share of the bonus is added to the reward.
    """
    log_policy = jax.nn.log_softmax(stop_gradient(q_tm1) / temperature)
    return jnp.maximum(temperature * of_action(log_policy, action), floor)


def soft_value(q_target_t: jax.Array, q_selector_t: jax.Array, temperature: Scalar) -> jax.Array:
    """As `double_q_value`, but a mean under the selector's softmax, with its entropy's worth."""
    chex.assert_equal_shape_prefix([q_target_t, q_selector_t], q_selector_t.ndim)
    log_policy = jax.nn.log_softmax(q_selector_t / temperature)
    if q_target_t.ndim > q_selector_t.ndim:
        log_policy = log_policy[..., None]
    worth = q_target_t - temperature * log_policy
    return (jnp.exp(log_policy) * worth).sum(q_selector_t.ndim - 1)


def soft_actor_loss(q_t: jax.Array, log_prob_t: jax.Array, temperature: Scalar) -> jax.Array:
    """`temperature * log_prob - q`, at an action that the policy drew (Haarnoja et al. 2018)."""
    chex.assert_equal_shape([q_t, log_prob_t])
    return temperature * log_prob_t - q_t


def temperature_loss(
    log_temperature: jax.Array, entropy: jax.Array, target_entropy: Scalar
) -> jax.Array:
    """Lowers SAC's temperature while the entropy is above its target (Haarnoja et al. 2018)."""
    chex.assert_shape(log_temperature, ())
    return log_temperature * stop_gradient(entropy - target_entropy)
