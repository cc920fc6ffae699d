"""Instructions that an agent reads, and captions that it writes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import cli

import jaxrl
from jaxrl.envs.native.games import Game, batch_of
from jaxrl.extensions.language import captions, minigrid

KEY = jax.random.key(0)


def test_a_mission_is_numbered_words_and_is_never_cut_short():
    numbers = minigrid.read_mission(b"Go to the red xyzzy, then\0\0", 8)
    assert [minigrid.WORDS[n - 2] for n in numbers[:4]] == ["go", "to", "the", "red"]
    assert numbers[4:] == (minigrid.UNKNOWN, 2 + minigrid.WORDS.index("then"), 0, 0)
    with pytest.raises(ValueError, match="max_words = 2 is too few"):
        minigrid.read_mission(b"go to it", 2)


@pytest.mark.slow
def test_padding_never_changes_the_output_and_the_words_order_does():
    config = jaxrl.load_config("ppo/instructions")
    network = jaxrl.make_network(config, jaxrl.make_env(**dict(config.env)))
    params, cells = (
        jax.jit(network.init)(KEY),
        255 * jax.random.bernoulli(KEY, 0.2, (2, 1, 7, 7, 20)),
    )

    def value(*words):
        obs = {"cells": cells.astype(jnp.uint8), "direction": jnp.zeros((2, 1, 4))}
        obs["words"] = jnp.tile(jnp.array(words), (2, 1, 1))
        return jax.jit(network.apply)(params, network.init_memory(1), obs, jnp.zeros((2, 1), bool))[
            0
        ]["value"]

    assert np.allclose(value(5, 6, 7), value(5, 6, 7, 0, 0, 0, 0), atol=1e-6)
    assert not np.allclose(value(5, 6, 7), value(7, 6, 5), atol=1e-3)
    assert np.isfinite(value(0, 0)).all()


@pytest.mark.slow
def test_a_reader_learns_to_pick_the_cell_that_is_named():
    def pointing(settings):
        def start(key):
            return jax.random.randint(key, (2,), 0, 2)  # The colour on the left, and the one named.

        def observe(x):
            return {
                "cells": jax.nn.one_hot(jnp.array([[x[0], 1 - x[0]]]), 2),
                "words": jnp.array([9, 2 + x[1], 0]),
            }

        game = Game(
            jaxrl.DiscreteSpec(2), start, lambda x, a, key: (x, a == x[0] ^ x[1], True), observe, 1
        )
        return batch_of(game, settings.num_envs)

    config = jaxrl.load_config("ppo/instructions", {"total_steps": 8000, "env.num_envs": 16})
    _, metrics = jaxrl.make_train(config, env=pointing)(KEY)
    assert metrics["episode_return"][-1] > 0.9


@pytest.mark.slow
def test_minigrid_is_learned():
    settings = {"env.id": "MiniGrid-Empty-6x6-v0", "total_steps": 20_000}
    _, metrics = jaxrl.make_train(jaxrl.load_config("ppo/minigrid", settings))(KEY)
    assert metrics["episode_return"][-1] > 0.85


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ([1, 2, 3, 4, 5, 0], 1),
        ([0, 0, 0, 0, 0, 0], 0),
        ([1, 2, 3, 0, 0, 0], (3 / 5 + 2 / 4 + 1 / 3) / 4),
        ([1, 2, 1, 2, 1, 2], (2 / 6 + 1 / 5) / 4),
        ([1, 2, 3, 4, 5, 5], (5 / 6 + 4 / 5 + 3 / 4 + 2 / 3) / 4),
    ],
)
def test_overlap_counts_each_true_n_gram_once(written, expected):
    truth = jnp.array([1, 2, 3, 4, 5, 0])
    assert captions.overlap(jnp.array(written), truth) == pytest.approx(expected)


def test_scenes_are_many_and_distinct_and_the_held_out_ones_are_unseen():
    seen, unseen = captions.scenes(False), captions.scenes(True)
    assert len(seen) + len(unseen) == 4608
    assert not set(map(tuple, seen)) & set(map(tuple, unseen))
    assert (unseen.max(0) == seen.max(0)).all()
    pictures = jax.vmap(captions.paint, (0, None))(np.concatenate([seen, unseen]), KEY)
    assert len({picture.tobytes() for picture in np.asarray(pictures)}) == 4608


def test_the_advice_is_the_caption_that_earns_1():
    env = jaxrl.make_env("Captions", 4)
    (state, timestep), total = env.reset(KEY), 0
    for _ in range(8):
        assert not timestep.last.any()
        state, timestep = env.step(state, timestep.info["advice"])
        total += timestep.reward
    assert timestep.last.all()
    assert np.allclose(total, 1)


@pytest.mark.slow
@pytest.mark.optimized
def test_actor_critic_improves_on_a_supervised_start(tmp_path):
    start, more = tmp_path / "start", tmp_path / "more"
    assert cli("train", "ppo/captions-start", "total_steps=12k", "--out", start).status == 0
    assert (
        cli("train", "ppo/captions", f"init_from={start}", "total_steps=50k", "--out", more).status
        == 0
    )
    before, after = (jaxrl.evaluate(jaxrl.load_policy(x), 300).mean() for x in (start, more))
    assert after > before + 0.03
    assert (
        "gives no" in cli("train", "ppo/cartpole", "agent.teacher=env", "--out", tmp_path / "x").err
    )
