import json

import imageio.v3 as imageio
import jax
import numpy as np
import pytest
from helpers import cli, random_actions, steps_of

import jaxrl
from jaxrl.core.errors import InputError
from jaxrl.networks.conv import Conv
from jaxrl.runs.policies.loading import under_other_rules


def ram_after(steps, game="Breakout", action=0, **rules):
    env = jaxrl.make_env(game, **{"protocol": "sticky", "observation": "ram"} | rules)
    return steps_of(env, np.full((steps, 1), action)).obs[-1, 0]


def test_keys_that_spell_out_a_protocol_are_that_protocol():
    sticky = {"repeat_action_probability": 0.25, "noop_max": 0, "fire_reset": False}
    spelled = jaxrl.make_env("Breakout", max_episode_steps=27_000, episodic_life=False, **sticky)
    named = jaxrl.make_env("Breakout", protocol="sticky")
    assert spelled.game == named.game == ("Breakout-v5", "sticky")
    actions = random_actions(named, 120)
    ours, theirs = steps_of(spelled, actions), steps_of(named, actions)
    assert np.array_equal(ours.obs, theirs.obs)
    assert np.array_equal(ours.last, theirs.last)
    assert jaxrl.make_env("Breakout", mode=4, reward_clip=False).game.rules == (
        "classic reward_clip=false mode=4"
    )


def test_two_steps_of_two_frames_are_one_of_four():
    assert np.array_equal(ram_after(20, "Pong", frame_skip=2), ram_after(10, "Pong"))
    assert not np.array_equal(ram_after(20, "Pong"), ram_after(10, "Pong"))


@pytest.mark.parametrize("variant", [{"mode": 4}, {"difficulty": 1}])
def test_a_variant_is_another_game(variant):
    assert not np.array_equal(ram_after(40, action=1, **variant), ram_after(40, action=1))


def test_the_full_set_has_the_consoles_own_numbers():
    assert jaxrl.make_env("Breakout", full_action_space=True).action_spec.n == 18
    assert np.array_equal(ram_after(9, action=3, full_action_space=True), ram_after(9, action=2))


def test_rewards_may_be_left_whole():
    env = jaxrl.make_env("SpaceInvaders", reward_clip=False)
    steps = steps_of(env, random_actions(env, 200))
    assert steps.reward.max() > 1
    assert np.array_equal(steps.reward, steps.info["raw_reward"])


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"mode": 3}, "Breakout-v5 has no env.mode = 3"),
        ({"difficulty": 7}, "has no env.difficulty = 7"),
        ({"frame_skip": 1}, "smears"),
        ({"grayscale": False, "observation": "ram"}, "env.grayscale does nothing"),
    ],
)
def test_rules_that_cannot_be_played_are_refused(rules, cause):
    with pytest.raises(InputError, match=cause):
        jaxrl.make_env("Breakout", **rules)


def test_a_stack_in_colour_has_the_grey_frames_brightness():
    grey, color = (jaxrl.make_env("Pong", frame_size=42, grayscale=x) for x in (True, False))
    actions = random_actions(grey, 30)
    seen = steps_of(color, actions).obs
    assert seen.shape == (30, 1, 42, 42, 3, 4)
    brightness = np.moveaxis(seen, -2, -1) @ [0.299, 0.587, 0.114]
    assert np.abs(brightness - steps_of(grey, actions).obs).mean() < 1


@jax.default_matmul_precision("highest")  # A GPU's default has ten bits.
def test_centred_frames_in_colour_hide_what_stands_still():
    still = np.random.default_rng(0).random((2, 8, 8, 3, 1), np.float32).repeat(4, -1)
    seen, _ = Conv(5, 4, centered=True).init_with_output(jax.random.key(0), still)
    np.testing.assert_allclose(seen, 0, atol=1e-5)


@pytest.mark.slow
def test_a_run_in_colour_is_evaluated_under_other_rules_and_says_so(tmp_path):
    words = "total_steps=64 eval_every=0 env.grayscale=false env.num_envs=2 agent.buffer_size=64"
    words += " agent.learning_starts=32"
    assert cli("train", "quick/atari100k", *words.split(), "--out", tmp_path / "run").status == 0
    play = ["eval", tmp_path / "run", "--episodes", 1]
    video = ["--video", tmp_path / "play.gif", "--video-scale", 2]
    played = json.loads(cli(*play, "env.max_episode_steps=5", "--json", *video).out)
    assert played["rules"] == "atari100k max_episode_steps=5"
    assert played["changes"] == {"env.max_episode_steps": 5}
    assert imageio.imread(tmp_path / "play.gif").shape[1:3] == (420, 320)
    assert "other rules" in cli(*play, "env.max_episode_steps=5").out
    assert "knows the actions" in cli(*play, "env.full_action_space=true").err
    assert "only keys of env" in cli(*play, "agent.gamma=0.5").err


@pytest.mark.parametrize("key", ["env.num_envs", "env.reward_clip", "env.model"])
def test_a_key_that_no_evaluation_reads_is_refused_there(key):
    with pytest.raises(InputError, match=f"{key} changes only training"):
        under_other_rules(jaxrl.load_config("ppo/pong"), {key: "1"})
