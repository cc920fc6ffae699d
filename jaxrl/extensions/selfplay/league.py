"""Self-play: DuelPong against a pool of fixed players and of the learner's past selves."""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import optax

from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Key, TimeStep, Tree
from jaxrl.envs.actions import checked_actions
from jaxrl.extensions.selfplay import duel
from jaxrl.extensions.selfplay.matches import Player, from_the_right, trained_player

RALLIES_REMEMBERED = 100  # By the win rate that prioritises an opponent.
LEAST_PRIORITY = 0.05  # So that a beaten opponent is not forgotten.


class Past(NamedTuple):
    """The learner's snapshots, which lead every array, newest first."""

    weights: Tree
    memory: Tree


class LeagueState(NamedTuple):
    courts: Tree
    timestep: TimeStep  # Of the courts.
    weights: list[Tree]  # Of the fixed players.
    memory: list[Tree]
    past: Past | None
    opponent: jax.Array  # On each court: an index into the fixed players and then the snapshots.
    win_rates: jax.Array
    updates: jax.Array
    key: jax.Array  # Key data.


class League:
    """Each step runs every opponent's network on every game, so a larger pool costs more."""

    def __init__(
        self, config: Config, agent: Agent, num_envs: int, players: dict[str, Player]
    ) -> None:
        self.settings = settings = cast(duel.Settings, config.env)
        self.agent, self.num_envs, self.courts = agent, num_envs, duel.courts(num_envs)
        self.fixed = [players[name] for name in settings.fixed_opponents]
        self.learner = trained_player(config, agent)
        self.snapshots = settings.snapshots if duel.SELF in (settings.pool or ()) else 0
        self.steps_per_update = config.steps_per_update
        self.period = -(-settings.snapshot_every // config.steps_per_update)

    def replace(self, env: Env) -> Env:
        """The game that `env` plays against one opponent, against the pool."""
        past = [f"snapshot_{age + 1}" for age in range(self.snapshots)]
        return env._replace(
            reset=self.reset,
            step=self.step,
            render=None,
            restore=self.restore,
            sync=self.sync,
            opponents=(*self.settings.fixed_opponents, *past),
        )

    def reset(self, key: Key) -> tuple[LeagueState, TimeStep]:
        courts_key, key = jax.random.split(key)
        state = LeagueState(
            *self.courts.reset(courts_key),
            weights=[player.weights for player in self.fixed],
            memory=[player.init_memory(self.num_envs) for player in self.fixed],
            past=self._blank_past() if self.snapshots else None,
            opponent=jnp.zeros(self.num_envs, jnp.int32),
            win_rates=jnp.full(len(self.fixed) + self.snapshots, 0.5, jnp.float32),
            updates=jnp.int32(0),
            key=jax.random.key_data(key),
        )
        return self._pair_up(state, key)

    def _blank_past(self) -> Past:
        def one(key: Key) -> Past:
            return self._snapshot(self.agent.policy(self.agent.init(key)), jnp.int32(0))

        shapes = jax.eval_shape(one, jax.random.key(0))
        return jax.tree.map(lambda x: jnp.zeros((self.snapshots, *x.shape), x.dtype), shapes)

    def _snapshot(self, policy: Tree, updates: jax.Array) -> Past:
        step = updates.astype(jnp.float32) * self.steps_per_update
        return Past((policy, step), self.agent.init_memory(self.num_envs))

    def sync(self, state: LeagueState, policy: Tree) -> LeagueState:
        """A new snapshot pushes the oldest out. The rallies against that go on against the next."""
        if state.past:
            count, newest = len(self.fixed), self._snapshot(policy, state.updates)
            older = state.opponent + ((state.opponent >= count) & (state.updates > 0))
            pushed = state._replace(
                past=jax.tree.map(lambda xs, x: jnp.concat([x[None], xs[:-1]]), state.past, newest),
                opponent=jnp.minimum(older, len(state.win_rates) - 1),
                win_rates=jnp.insert(state.win_rates[:-1], count, 0.5),
            )
            state = optax.tree.where(state.updates % self.period == 0, pushed, state)
        return state._replace(updates=state.updates + 1)

    def step(self, state: LeagueState, actions: jax.Array) -> tuple[LeagueState, TimeStep]:
        actions = checked_actions(actions, (self.num_envs,), self.settings.action_spec)
        steering_key, key = jax.random.split(jax.random.wrap_key_data(state.key))
        state, theirs = self._steer(state, steering_key)
        controls = jnp.stack([self.settings.control(actions), theirs], -1)
        courts, timestep = self.courts.step(state.courts, controls)

        ended = (state.opponent == jnp.arange(len(state.win_rates))[:, None]) & timestep.last
        rallies, wins = ended.sum(1), (ended & (timestep.reward > 0)).sum(1)
        surprise = wins - rallies * state.win_rates
        win_rates = state.win_rates + surprise / (RALLIES_REMEMBERED + rallies)
        state = state._replace(courts=courts, timestep=timestep, win_rates=win_rates)
        return self._pair_up(state, key)

    def _steer(self, state: LeagueState, key: Key) -> tuple[LeagueState, jax.Array]:
        """The control of each court's opponent."""
        seen, keys = from_the_right(state.timestep), jax.random.split(key, len(state.win_rates))
        fixed = zip(self.fixed, state.weights, state.memory, keys, strict=False)
        moves = [player.steer(weights, memory, seen, key) for player, weights, memory, key in fixed]
        controls = [control[None] for control, _ in moves]
        state = state._replace(memory=[memory for _, memory in moves])
        if state.past:
            steer_all = jax.vmap(self.learner.steer, (0, 0, None, 0))
            more, memory = steer_all(*state.past, seen, keys[len(self.fixed) :])
            controls.append(more)
            state = state._replace(past=Past(state.past.weights, memory))
        return state, jnp.concat(controls)[state.opponent, jnp.arange(self.num_envs)]

    def _pair_up(self, state: LeagueState, key: Key) -> tuple[LeagueState, TimeStep]:
        """Draws an opponent for each rally that begins."""
        draw_key, key = jax.random.split(key)
        taken = jnp.maximum(-(-state.updates // self.period), 1)
        present = jnp.arange(len(state.win_rates)) < len(self.fixed) + taken
        priority = 1 - state.win_rates + LEAST_PRIORITY if self.settings.prioritized else 1.0
        drawn = jax.random.choice(draw_key, len(present), (self.num_envs,), p=present * priority)
        opponent = jnp.where(state.timestep.first, drawn, state.opponent)
        obs = jax.vmap(self.settings.view)(state.timestep.obs)
        timestep = state.timestep._replace(obs=obs, info={"opponent": opponent})
        return state._replace(opponent=opponent, key=jax.random.key_data(key)), timestep

    def restore(self, saved: Tree, progress: Tree = None) -> LeagueState:
        if not isinstance(saved, LeagueState):  # It was not rebuilt, because its arrays are others.
            names = ", ".join(self.settings.fixed_opponents)
            raise InputError(f"the checkpoint's pool does not fit env.pool: has {names} changed?")
        return saved
