"""The rules of two-player Pong, and what a player sees of it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import identical, play, random_actions
from hypothesis import given
from hypothesis import strategies as st

import jaxrl
from jaxrl.extensions.selfplay import duel
from jaxrl.extensions.selfplay.duel import rules, views

KEY = jax.random.key(0)
STILL = np.zeros(2, np.int32)
move, play_frame = jax.jit(rules.move), jax.jit(rules.play_frame)


def rally_at(ball, velocity=(2, 0), paddles=(0, 0), speed=0.42):
    scenes = rules.Scene(*(np.tile(np.float32(x), (rules.HISTORY, 1)) for x in (paddles, ball)))
    return rules.Rally(scenes, np.float32(velocity), np.float32(speed))


def frame(rally, directions=STILL):
    return jax.device_get(play_frame(rally.scene, *rally[1:], np.int32(directions)))


def between(low, high):
    return st.floats(low, high, width=32, allow_subnormal=False)


controls = st.lists(st.integers(-1, 1), min_size=2, max_size=2).map(np.int32)


@st.composite
def rallies(draw):
    """Most are near a paddle, where the rules have most to say."""
    side, y = draw(st.sampled_from([-1, 1])), draw(between(-98, 98))
    x = side * draw(st.one_of(between(0, 101), between(75, 101)))
    velocity = draw(st.sampled_from([-1, 1])) * draw(between(1, 9.5)), draw(between(-13, 13))
    paddles = np.clip([y + draw(between(-30, 30)) for _ in range(2)], -90, 90)
    return rally_at((x, y), velocity, paddles, draw(between(0.5, 1.5)))


@given(rallies(), controls)
def test_swapping_sides_mirrors_the_game_and_the_reward(rally, controls):
    after, reward, over = move(rally, controls, KEY)
    swapped, other_reward, other_over = move(rules.mirror(rally), controls[::-1], KEY)
    assert identical(rules.mirror(after), swapped)
    assert (reward + other_reward, over) == (0, other_over)


@given(rallies(), controls)
def test_the_ball_leaves_only_to_score_and_paddles_never_do(rally, controls):
    after, reward, over = jax.device_get(move(rally, controls, KEY))
    x, y = after.scenes.ball[-1]
    assert abs(y) < 100
    assert (np.abs(after.scenes.paddles) <= 90).all()
    assert (reward, over) == ((10 * np.sign(x), True) if abs(x) >= 102 else (0, False))


@given(between(70, 85), between(1, 9.5), between(-85, 85), between(-12, 12), between(-3, 3))
def test_a_ball_that_meets_a_paddle_comes_back(x, vx, y, offset, vy):
    rally = rally_at((x, y), (vx, vy))
    while rally.velocity[0] > 0:
        ball = rally.scenes.ball[-1]
        assert ball[0] < 95
        scene, velocity, speed = frame(rally_at(ball, rally.velocity, (0, ball[1] + offset)))
        rally = rally_at(scene.ball, velocity)
    assert speed == pytest.approx(0.425)


def test_the_fastest_rally_stays_between_the_paddles_and_is_a_draw():
    """Level hits cross the arena soonest, and so quicken the ball most."""
    env = duel.courts(1)
    level = jax.tree.map(lambda x: x[None], rally_at((0, 0), (6 * 0.42, 0)))
    start = env.reset(KEY)[0]._replace(position=level)
    _, steps = play(env, start, np.zeros((2500, 1, 2), np.int32))
    assert np.flatnonzero(steps.last).tolist() == [2499]
    assert not steps.reward.any()
    assert 9 < np.abs(steps.obs.velocity).max() <= 9.5


def test_a_hit_and_a_wall_as_worked_out_on_paper():
    # 6 below the paddle's centre: 39 degrees, at a speed of 0.505.
    scene, velocity, _ = frame(rally_at((-86, 19), (-3, 1), (10, 0), 0.5), [1, -1])
    np.testing.assert_allclose(velocity, [2.6924, 2.5425], atol=1e-4)
    np.testing.assert_allclose(scene, [[13, -3], [-83.3076, 21.5425]], atol=1e-4)
    for rally, expected in [
        (rally_at((-86, 0), (3, 1)), [3, 1]),  # No second hit.
        (rally_at((-86, 12.5), (-3, 1)), [-3, 1]),
        (rally_at((-85, 0), (-3, 1)), [-3, 1]),
        (rally_at((0, -95), (3, -3)), [3, 3]),
        (rally_at((0, -94), (3, -3)), [3, -3]),
        (rally_at((0, -97), (3, 3)), [3, 3]),
    ]:
        assert frame(rally)[1].tolist() == expected


def test_serves_go_to_all_four_sides_at_up_to_forty_degrees():
    vx, vy = np.asarray(duel.courts(4000).reset(KEY)[1].obs.velocity).T / 0.42
    angles = np.arcsin(np.abs(vy) / 6)
    np.testing.assert_allclose(np.abs(vx), 3 * (np.cos(angles) + 1), rtol=1e-5)
    np.testing.assert_allclose(np.degrees(np.quantile(angles, [0, 0.5, 1])), [0, 20, 40], atol=1)
    np.testing.assert_allclose(np.bincount(2 * (vx > 0) + (vy > 0)), 1000, atol=100)


def test_the_scripted_player_steers_in_every_frame():
    after = move(rally_at((0, 3), paddles=(-50, 0)), np.int32([rules.SCRIPTED] * 2), KEY)[0]
    assert after.scenes.paddles[-1].tolist() in ([-41, 0], [-41, 3])


def test_actions_stay_and_go_up_and_down():
    env = jaxrl.make_env("DuelPong", 3)
    state, first = env.reset(KEY)
    obs = env.step(state, jnp.arange(3))[1].obs
    np.testing.assert_allclose(obs[:, 0], [0, -0.09, 0.09], atol=1e-6)
    np.testing.assert_allclose(obs[:, 2:4], 0.03 * state.position.velocity, atol=1e-6)
    assert np.array_equal(obs[:, 4:], first.obs[:, 2:4])


def test_the_scripted_opponent_returns_what_the_random_one_misses():
    scores = []
    for opponent in ("scripted", "random"):
        env = jaxrl.make_env("DuelPong", 64, opponent=opponent)
        steps = play(env, env.reset(KEY)[0], random_actions(env, 300))[1]
        assert np.abs(steps.obs).max() == 1
        scores.append(steps.reward.mean(where=steps.last))
    assert scores[0] < -8
    assert abs(scores[1]) < 2


def test_each_player_sees_itself_on_the_left_in_green():
    rally = rally_at((30.2, -50), paddles=(-90, 40))
    for seen, own, other, ball in [(rally, 0, 130, 128), (rules.mirror(rally), 130, 0, 67)]:
        expected = np.full((200, 200, 3), (33, 1, 36), np.uint8)
        expected[own : own + 20, 8:13] = 75, 170, 106
        expected[other : other + 20, 188:193] = 202, 46, 85
        expected[48:53, ball : ball + 5] = 255
        assert np.array_equal(jax.jit(views.screen)(seen), expected)


def test_a_small_frame_is_the_screen_in_grey_and_averaged():
    rally = rally_at((30.5, -49.5), paddles=(-88, 41))
    grey = (np.asarray(views.screen(rally)) @ [0.299, 0.587, 0.114]).reshape(40, 5, 40, 5)
    # The screen moves each paddle by half a pixel, so only sums over its columns agree.
    small, expected = np.asarray(views.frames(rally, 40))[..., -1], grey.mean((1, 3))
    np.testing.assert_allclose(small[:, 4:-4], expected[:, 4:-4], atol=1)
    for columns in (slice(4), slice(-4, None)):
        np.testing.assert_allclose(small[:, columns].sum(1), expected[:, columns].sum(1), atol=4)


def test_frames_stack_as_replay_expects():
    env = jaxrl.make_env("DuelPong", 2, observation="pixels", frame_size=42)
    steps = jax.device_get(play(env, env.reset(KEY)[0], random_actions(env, 100))[1])
    assert env.observation_spec.stacked
    going, fresh = ~steps.first[1:], steps.obs[steps.first]
    assert np.array_equal(steps.obs[1:][going][..., :-1], steps.obs[:-1][going][..., 1:])
    assert len(fresh)
    assert (fresh == fresh[..., :1]).all()


def test_a_frame_size_without_frames_is_refused():
    with pytest.raises(ValueError, match="frame_size does nothing"):
        jaxrl.make_env("DuelPong", frame_size=42)
