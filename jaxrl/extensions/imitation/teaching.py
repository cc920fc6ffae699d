"""A teacher beside the learner's paddle, who says at each step what it would do."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.core.errors import InputError
from jaxrl.core.types import Env, Key, TimeStep, Tree
from jaxrl.extensions.imitation.settings import EXPERT_ACTION
from jaxrl.extensions.selfplay.duel import rules
from jaxrl.extensions.selfplay.matches import Player


class TeacherState(NamedTuple):
    game: Tree
    weights: Tree
    memory: Tree
    key: jax.Array  # Key data.


def with_teacher(env: Env, teacher: Player) -> Env:
    """DuelPong, alone or in a league, with the teacher's action as `info["advice"]`."""

    def with_expert_action(
        state: TeacherState, timestep: TimeStep
    ) -> tuple[TeacherState, TimeStep]:
        key, next_key = jax.random.split(jax.random.wrap_key_data(state.key))
        rallies = (state.game.courts if env.opponents else state.game).position
        seen = timestep._replace(obs=rallies)
        control, memory = teacher.steer(state.weights, state.memory, seen, key)
        chasing = jax.vmap(lambda rally: rules.chase(rally.scene, jnp.zeros(2))[0])(rallies)
        action = rules.action(jnp.where(control == rules.SCRIPTED, chasing, control))
        state = state._replace(memory=memory, key=jax.random.key_data(next_key))
        return state, timestep._replace(info=timestep.info | {EXPERT_ACTION: action})

    def reset(key: Key) -> tuple[TeacherState, TimeStep]:
        game_key, key = jax.random.split(key)
        game, timestep = env.reset(game_key)
        memory = teacher.init_memory(env.num_envs)
        return with_expert_action(
            TeacherState(game, teacher.weights, memory, jax.random.key_data(key)), timestep
        )

    def step(state: TeacherState, actions: jax.Array) -> tuple[TeacherState, TimeStep]:
        game, timestep = env.step(state.game, actions)
        return with_expert_action(state._replace(game=game), timestep)

    def sync(state: TeacherState, policy: Tree) -> TeacherState:
        return state._replace(game=env.sync(state.game, policy))

    def restore(saved: Tree, progress: Tree = None) -> TeacherState:
        if not isinstance(
            saved, TeacherState
        ):  # It was not rebuilt, because its arrays are others.
            raise InputError(
                "the checkpoint does not fit agent.teacher or env.pool: has a run changed?"
            )
        return saved

    return env._replace(reset=reset, step=step, render=None, restore=restore, sync=sync)
