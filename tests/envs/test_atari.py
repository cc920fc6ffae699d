import jax
import numpy as np
import pytest
from helpers import identical, play, random_actions, steps_of

import jaxrl
from jaxrl.envs import atari
from jaxrl.envs.host.pools import task_ids
from jaxrl.runs.policies.loading import under_other_rules
from jaxrl.training.episodes import keep_score, new_tally


@pytest.mark.parametrize(("protocol", "episodes_a_game"), [("classic", 5), ("sticky", 1)])
def test_a_life_ends_an_episode_only_in_the_classic_protocol(
    protocol, episodes_a_game, short_generations
):
    env = jaxrl.make_env("Breakout-v5", protocol=protocol)
    steps = steps_of(env, random_actions(env, 700))
    first_end, second_end = np.flatnonzero(steps.info["game_over"])[:2]
    assert steps.last[: first_end + 1].sum() == episodes_a_game
    assert steps.last[: second_end + 1].sum() == 2 * episodes_a_game
    assert (steps.discount[steps.last] == 0).all()


@pytest.mark.parametrize(("protocol", "same_start"), [("classic", False), ("sticky", True)])
def test_randomness_is_in_the_start_or_in_the_actions(protocol, same_start):
    env = jaxrl.make_env("Pong-v5", num_envs=3, protocol=protocol, observation="ram")
    actions = np.tile(random_actions(env, 60)[:, :1], (1, 3))
    actions[0] = 0
    ram = steps_of(env, actions).obs
    assert (ram[0] == ram[0, 0]).all() == same_start
    assert not (ram[-1] == ram[-1, 0]).all()


def test_rewards_are_clipped_and_the_raw_ones_kept():
    env = jaxrl.make_env("SpaceInvaders-v5")
    steps = steps_of(env, random_actions(env, 200))
    assert steps.info["raw_reward"].max() > 1
    assert np.array_equal(steps.reward, np.sign(steps.info["raw_reward"]))


def test_a_time_limit_ends_the_game_without_terminating():
    env = jaxrl.make_env("Pong-v5", max_episode_steps=10)
    steps = steps_of(env, random_actions(env, 25))
    assert np.flatnonzero(steps.info["game_over"]).tolist() == [9, 20]
    assert np.array_equal(steps.last, steps.info["game_over"])
    assert (steps.discount == 1).all()


def test_a_game_lost_on_its_last_allowed_step_terminates():
    def first_ending(limit=None):
        env = jaxrl.make_env("Breakout-v5", protocol="sticky", max_episode_steps=limit)
        steps = steps_of(env, random_actions(env, 400))
        index = np.flatnonzero(steps.info["game_over"])[0]
        return int(index) + 1, steps.discount[index, 0]

    length, _ = first_ending()
    assert first_ending(length) == (length, 0)


def test_a_subset_of_actions_is_numbered_in_its_own_order():
    subset, whole = jaxrl.make_env("Pong-v5", actions=[3, 2]), jaxrl.make_env("Pong-v5")
    actions = random_actions(subset, 30)
    assert subset.action_spec == jaxrl.DiscreteSpec(2)
    assert identical(steps_of(subset, actions), steps_of(whole, 3 - actions))


def test_frames_are_stacked_oldest_first_and_the_screen_is_in_colour():
    env = jaxrl.make_env("Pong-v5", num_envs=2, frame_size=42)
    state, steps = play(env, env.reset(jax.random.key(0))[0], random_actions(env, 20))
    assert steps.obs.shape == (20, 2, 42, 42, 4)
    assert np.array_equal(steps.obs[1:, ..., :3], steps.obs[:-1, ..., 1:])
    screens = env.render(state)
    assert screens.shape == (2, 210, 160, 3)
    assert not np.array_equal(screens[..., 0], screens[..., 2])
    env.close(state)


def test_the_points_that_are_won_between_lives_count():
    env = jaxrl.make_env("Centipede", observation="ram")
    steps = steps_of(env, random_actions(env, 1500))
    _, episodes = jax.lax.scan(keep_score, new_tally(1), steps)
    end = np.flatnonzero(episodes.finished)[0]
    shown = int(steps.info["ram"][end, 0, 116:119].tobytes().hex())  # Six decimal digits.
    assert episodes.score[end, 0] == shown > 0
    assert steps.last[: end + 1].sum() >= 3


@pytest.mark.parametrize(("protocol", "ends"), [("classic", True), ("atari100k", False)])
def test_only_the_classic_protocol_serves_for_a_player_who_never_fires(protocol, ends):
    env = jaxrl.make_env("Breakout", protocol=protocol, observation="ram")
    assert steps_of(env, np.zeros((300, 1), int)).info["game_over"].any() == ends


@pytest.mark.slow
def test_a_game_that_ends_between_lives_is_not_joined_to_the_next():
    env = jaxrl.make_env("RoadRunner", 4, observation="ram", protocol="atari100k")
    steps = steps_of(env, random_actions(env, 1500))
    gained = np.diff((steps.obs[..., 68] & 7).astype(int), axis=0) > 0  # Its spare lives.
    assert gained.sum() > 10
    assert steps.info["game_over"][:-1][gained & steps.first[1:]].all()


def test_a_policy_never_presses_other_buttons_than_it_learned():
    config = jaxrl.load_config("ppo/pong-ram", {"env.id": "Breakout", "env.actions": "0,2,3"})
    assert under_other_rules(config, {"env.noop_max": "1"}).env.noop_max == 1
    for changes in ({"env.full_action_space": "true"}, {"env.actions": "0,3,2"}):
        with pytest.raises(ValueError, match="it knows the actions"):
            under_other_rules(config, changes)


def test_the_pixels_of_a_game_whose_screen_is_cropped_are_refused():
    with pytest.raises(ValueError, match="crops the screen of KingKong"):
        jaxrl.make_env("KingKong")
    assert jaxrl.make_env("KingKong", observation="ram").observation_spec == atari.RAM
    assert {f"{game}-v5" for game in atari.TALL + atari.WITHOUT_FIRE} <= {*task_ids("atari")}
