"""CartPole, Pendulum and Acrobot in JAX. They move as envpool's do, from other random starts."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.types import BoxSpec, DiscreteSpec, Key
from jaxrl.envs.native.games import Game

Move = tuple[jax.Array, jax.Array, jax.Array]
SCREEN = 200


def _around_zero(key: Key, *limits: float) -> jax.Array:
    return jnp.array(limits) * jax.random.uniform(key, (len(limits),), minval=-1, maxval=1)


def _wrap(angle: jax.Array) -> jax.Array:
    return (angle + np.pi) % (2 * np.pi) - np.pi


def _draw_rods(x: float, *rods: tuple[float, float]) -> np.ndarray:
    """A chain of (length, angle from upright), from a pivot at x. The screen spans -2.5 to 2.5."""
    ticks = np.linspace(-2.5, 2.5, SCREEN)
    offsets = ticks - 1j * ticks[:, None] - x
    screen = np.full((SCREEN, SCREEN, 3), 255, np.uint8)
    pivot = np.abs(offsets) < 0.15
    for length, angle in rods:
        direction = np.sin(angle) + 1j * np.cos(angle)
        along = (offsets / direction).real.clip(0, length)
        screen[np.abs(offsets - along * direction) < 0.07] = (200, 110, 60)
        offsets = offsets - length * direction
    screen[pivot] = 0
    return screen


def _move_cart(position: jax.Array, action: jax.Array, key: Key) -> Move:
    """Barto et al. 1983: a cart of 1 kg with a pole of 0.1 kg and 1 m, for 0.02 s."""
    _, speed, angle, spin = position
    sin, cos, mass, pole_moment = jnp.sin(angle), jnp.cos(angle), 1.1, 0.05
    push = (jnp.where(action == 1, 10, -10) + pole_moment * spin**2 * sin) / mass
    spin_gain = (9.8 * sin - cos * push) / (2 / 3 - pole_moment * cos**2 / mass)
    speed_gain = push - pole_moment * spin_gain * cos / mass
    position += 0.02 * jnp.stack([speed, speed_gain, spin, spin_gain])
    fallen = (jnp.abs(position[0]) > 2.4) | (jnp.abs(position[2]) > np.radians(12))
    return position, jnp.float32(1), fallen


def _move_pendulum(position: jax.Array, action: jax.Array, key: Key) -> Move:
    (angle, spin), torque = position, jnp.clip(action[0], -2, 2)
    cost = angle**2 + 0.1 * spin**2 + 0.001 * torque**2
    spin += 0.05 * (15 * jnp.sin(angle) + 3 * torque)
    # Unlike Gymnasium, envpool turns the pendulum before it limits the speed.
    return jnp.stack([_wrap(angle + 0.05 * spin), spin.clip(-8, 8)]), -cost, jnp.bool_(False)


def _acrobot_rates(position: jax.Array, torque: jax.Array) -> jax.Array:
    """Sutton and Barto's equations, for links of 1 kg and 1 m with a moment of inertia of 1."""
    upper, lower, upper_spin, lower_spin = position
    sin, cos = jnp.sin(lower), jnp.cos(lower)
    inertia, coupling = 3.5 + cos, 1.25 + cos / 2
    lower_load = 4.9 * jnp.sin(upper + lower)
    upper_load = (
        lower_load + 14.7 * jnp.sin(upper) - sin * lower_spin * (lower_spin / 2 + upper_spin)
    )
    drive = torque + coupling / inertia * upper_load - sin * upper_spin**2 / 2 - lower_load
    lower_gain = drive / (1.25 - coupling**2 / inertia)
    upper_gain = -(coupling * lower_gain + upper_load) / inertia
    return jnp.stack([upper_spin, lower_spin, upper_gain, lower_gain])


def _move_acrobot(position: jax.Array, action: jax.Array, key: Key) -> Move:
    """One Runge-Kutta step of 0.2 s."""
    rates = [_acrobot_rates(position, action - 1.0)]
    for seconds in (0.1, 0.1, 0.2):
        rates.append(_acrobot_rates(position + seconds * rates[-1], action - 1.0))
    position += 0.2 / 6 * (rates[0] + 2 * rates[1] + 2 * rates[2] + rates[3])
    angles, fastest = _wrap(position[:2]), np.pi * np.array([4, 9], np.float32)
    raised = -jnp.cos(angles[0]) - jnp.cos(angles.sum()) > 1
    return jnp.concatenate([angles, position[2:].clip(-fastest, fastest)]), raised - 1.0, raised


def _observe_angles(position: jax.Array) -> jax.Array:
    angles, spins = jnp.split(position, 2)
    return jnp.concatenate([jnp.stack([jnp.cos(angles), jnp.sin(angles)], -1).ravel(), spins])


GAMES = {
    "CartPole-v1": Game(
        DiscreteSpec(2),
        lambda key: _around_zero(key, *[0.05] * 4),
        _move_cart,
        lambda position: position,
        time_limit=500,
        draw=lambda position: _draw_rods(position[0], (1, position[2])),
    ),
    "Pendulum-v1": Game(
        BoxSpec((-2.0,), (2.0,)),
        lambda key: _around_zero(key, np.pi, 1),
        _move_pendulum,
        _observe_angles,
        time_limit=200,
        draw=lambda position: _draw_rods(0, (2, position[0])),
    ),
    "Acrobot-v1": Game(
        DiscreteSpec(3),
        lambda key: _around_zero(key, *[0.1] * 4),
        _move_acrobot,
        _observe_angles,
        time_limit=500,
        draw=lambda position: _draw_rods(0, *((1, np.pi - x) for x in position[:2].cumsum())),
    ),
}
