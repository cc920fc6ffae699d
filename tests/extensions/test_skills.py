import shutil
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import cli, fingerprints, identical, signal_in_update, timesteps

import jaxrl
from benchmarks.common import rows
from jaxrl.core.values import AS_LIST
from jaxrl.envs.native.games import Game, batch_of
from jaxrl.extensions.skills.decisions import by_decision

SKILL = """
total_steps = 8192
env = {id = "Chores", num_envs = 16, actions = %s}
agent = {rollout_length = 16, learning_rate = 0.01, gamma = 0.5}
network = {hidden_sizes = 16, observes = "sign"}
"""
MANAGER = """
total_steps = 12288
env = {id = "Chores", num_envs = 16}
agent = {rollout_length = 16, learning_rate = 0.01, gamma = 0.5, decide_every = 2}
network = {hidden_sizes = 16, observes = "room"}
"""


class Chore(NamedTuple):
    room: jax.Array
    sign: jax.Array


class ChoresSettings(jaxrl.EnvSettings):
    actions: Annotated[tuple[int, ...], AS_LIST] = (0, 1, 2, 3)


@jaxrl.register("env", "Chores", ChoresSettings)
def chores(settings):
    """Ten steps in one room. A point needs the action 2 x room + sign, and the sign changes."""

    def start(key):
        return Chore(*jax.random.randint(key, (2,), 0, 2))

    def move(chore, action, key):
        right = jnp.array(settings.actions)[action] == 2 * chore.room + chore.sign
        return chore._replace(sign=start(key).sign), right, False

    def observe(chore):
        return {name: 2.0 * x[None] - 1 for name, x in chore._asdict().items()}

    game = Game(jaxrl.DiscreteSpec(len(settings.actions)), start, move, observe, 10)
    return batch_of(game, settings.num_envs)._replace(
        action_names=tuple(map(str, settings.actions))
    )


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("skills")
    for name, text in {"a": SKILL % [0, 1], "b": SKILL % [3, 2], "manager": MANAGER}.items():
        (folder / f"{name}.toml").write_text(text)
    return folder


@pytest.fixture(scope="module")
def saved(files):
    for name in "ab":
        assert cli("train", files / f"{name}.toml", "--out", files / name).status == 0
    return f"agent.skills={files / 'a'},{files / 'b'}"


def train(files, out, *words):
    status, _, err = cli("train", files / "manager.toml", *words, "--out", out)
    assert status == 0, err
    return jaxrl.load_policy(out)


def score(policy):
    return jaxrl.evaluate(policy, 64, greedy=True).mean()


def test_a_decisions_row_has_its_discounted_rewards_and_its_own_discount():
    # Decisions at 0 and 3; an ending at 4; then a reset, and decisions at 5 and 6.
    steps = timesteps([0, 1, 2, 4, 8, 0, 3, 5, 7], [1] * 4 + [0] + [1] * 4, [0] * 4 + [1] + [0] * 4)
    index, decided = jnp.arange(8)[:, None], jnp.array([1, 0, 0, 1, 1, 1, 1, 0], bool)[:, None]
    rollout = jaxrl.Rollout(steps, index, {}, {})
    seen = by_decision(rollout, decided, 0.5, 7)
    assert seen.valid[:, 0].tolist() == [False, False, True, True, False, True, True]
    assert seen.actions[2:, 0].tolist() == [0, 3, 4, 5, 6]
    assert seen.timesteps.reward[3:, 0].tolist() == [1 + 2 / 2 + 4 / 4, 8, 0, 3, 5 + 7 / 2]
    assert seen.timesteps.discount[3:, 0].tolist() == [0.25, 0, 1, 1, 0.5]
    values = jnp.arange(9.0)[:, None]
    returns = jaxrl.losses.gae(steps, values, 0.5, 1) + values[:-1]
    own = values[jnp.append(seen.actions[:, 0], 8)]
    own_returns = jaxrl.losses.gae(seen.timesteps, own, 0.5, 1) + own[:-1]
    assert np.allclose(own_returns[seen.valid], returns[seen.actions[seen.valid], 0])
    assert by_decision(rollout, decided, 0.5, 2).actions[:, 0].tolist() == [5, 6]


@pytest.mark.slow
def test_a_manager_beats_each_frozen_skill_and_then_needs_neither_folder(files, saved, tmp_path):
    skills = [shutil.copytree(files / name, tmp_path / name) for name in "ab"]
    words = f"agent.skills={skills[0]},{skills[1]}", "eval_every=6000"
    whole = train(files, tmp_path / "whole", *words)
    with signal_in_update(5):
        result = cli("train", files / "manager.toml", *words, "--out", tmp_path / "broken")
    assert result.status == 143
    for index, skill in enumerate(skills):
        alone = jaxrl.load_policy(skill)
        assert score(alone) < 7
        assert identical(whole.params["skills"][index], alone.params)
        shutil.rmtree(skill)
    assert score(whole) == 10
    train(files, tmp_path / "broken", *words)
    assert fingerprints(tmp_path / "broken") == fingerprints(tmp_path / "whole")
    assert cli("collect", tmp_path / "whole", "--steps", 80, "--out", tmp_path / "data").status == 0


@pytest.mark.slow
def test_a_rule_picks_by_the_observation(files, saved, tmp_path):
    for name, rule, expected in [("right", "room<0", 10), ("wrong", "room[0] >= 0", 0)]:
        policy = train(files, tmp_path / name, saved, f"agent.rule={rule}", "total_steps=1")
        assert score(policy) == expected


@pytest.mark.slow
def test_a_choice_is_held_between_decisions(files, saved, tmp_path):
    policy = train(
        files, tmp_path, saved, "agent.rule=random", "agent.decide_every=4", "total_steps=1"
    )
    env = jaxrl.make_env("Chores", 32)
    (state, timestep), memory, rooms = env.reset(jax.random.key(0)), policy.init_memory(32), []
    for key in jax.random.split(jax.random.key(1), 13):
        action, memory = policy.act(memory, timestep, key)
        state, timestep = env.step(state, action)
        rooms.append(action // 2)
    assert (1 + np.flatnonzero(np.diff(rooms, axis=0).any(1))).tolist() == [4, 8, 10, 11, 12]


@pytest.mark.slow
def test_a_manager_and_new_skills_learn_together(files, tmp_path):
    new = f"agent.skills={files / 'a.toml'},{files / 'b.toml'}"
    assert score(train(files, tmp_path, new, "agent.train_skills=true")) == 10
    last = rows(tmp_path / "metrics.csv")[-1]
    assert float(last["skill_0/share"]) + float(last["skill_1/share"]) == pytest.approx(1)


@pytest.mark.slow
def test_a_manager_waits_while_its_new_skills_learn(files):
    skills = f"{files / 'a.toml'},{files / 'b.toml'}"
    changes = {"agent.skills": skills, "agent.train_skills": True, "agent.manager_starts": 256}
    trainer = jaxrl.make_trainer(jaxrl.load_config(files / "manager.toml", changes))
    first = trainer.init(jax.random.key(0))
    waited, _ = trainer.update(first)
    assert identical(waited.params["manager"], first.params["manager"])
    assert not identical(waited.params["skills"], first.params["skills"])
    assert not identical(trainer.update(waited)[0].params["manager"], first.params["manager"])
    with pytest.warns(UserWarning, match="the manager never learns"):
        jaxrl.make_trainer(
            jaxrl.load_config(files / "manager.toml", changes | {"total_steps": 256})
        )


@pytest.mark.slow
def test_a_code_steers_a_sub_policy_that_a_later_manager_can_use_frozen(files, tmp_path):
    (tmp_path / "all.toml").write_text(SKILL % [0, 1, 2, 3])
    code = "agent.code_size=2", "total_steps=40k"
    new = f"agent.skills={tmp_path / 'all.toml'}", "agent.train_skills=true"
    first = train(files, tmp_path / "first", *code, *new)
    assert score(first) == 10
    later = train(files, tmp_path / "later", *code, f"agent.skills={tmp_path / 'first'}", "seeds=1")
    assert identical(later.params["skills"], first.params["skills"])
    assert score(later) == 10


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["agent.skills=nowhere"], "nowhere is not a run's folder, a preset or a file"),
        (["agent.skills=ppo/cartpole"], "ppo/cartpole sees"),
        (["env.actions=0,1,2"], "has the action 3"),
        (["agent.decide_every=3"], "a multiple of agent.decide_every"),
        (["agent.rule=room<0,sign<0"], "a condition for each"),
        (["agent.rule=rom<0"], "did you mean 'room'"),
        (["agent.rule=room"], "should be like"),
        (["agent.code_size=2"], "agent.code_size is None"),
        (["agent.name=dqn"], "unlike dqn"),
        (["network.memory=lstm"], "no network.memory"),
        (["agent.skills=none", "agent.train_skills=true"], "does nothing"),
    ],
)
def test_what_does_not_fit_is_refused(words, cause, files, saved, tmp_path):
    status, _, err = cli("train", files / "manager.toml", saved, *words, "--out", tmp_path / "run")
    assert status == 2
    assert cause in err
    assert not (tmp_path / "run").exists()
