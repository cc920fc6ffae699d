import jax
import numpy as np
import pytest

from benchmarks.learning import ram_trees
from benchmarks.learning.model_based import Budget, learn


def play(rng, count):
    """Byte 0 walks by the action, and byte 1 stands. Where they meet there is a reward, and byte 2
    takes a random value, which byte 3 copies."""
    ram, action = np.zeros((count, 128), np.uint8), rng.integers(2, size=count)
    ram[:, :2] = rng.integers(100, 140, (count, 2))
    meet = ram[:, 0] == ram[:, 1]
    after = np.pad(ram, [(0, 0), (0, 2)])
    after[:, 0] += np.uint8(3 * action)
    after[:, 2] = after[:, 3] = meet * rng.integers(1, 3, count)
    after[:, 128] = meet
    return ram, action, after


def test_trees_learn_a_collision_from_few_and_keep_chance_events_consistent():
    rng = np.random.default_rng(0)
    trees = ram_trees.Forest(0).fit(*play(rng, 1000))
    ram, action, after = play(rng, 1000)
    keys = jax.random.split(jax.random.key(0), len(ram))
    guess, reward, ended = jax.vmap(ram_trees.step, (None, 0, 0, 0))(trees, ram, action, keys)
    assert np.array_equal(guess[:, :2], after[:, :2])
    assert np.array_equal(reward, after[:, 128])
    assert np.array_equal(guess[:, 2], guess[:, 3])
    assert set(guess[reward > 0, 2].tolist()) == {1, 2}
    assert not ended.any()


@pytest.mark.slow
def test_the_benchmark_keeps_to_its_real_steps():
    budget = Budget(real_steps=170, imagined_steps=16384, rounds=1, test_games=1)
    *rounds, final = learn("Pong", 0, budget)
    assert len(rounds) == 1
    assert final["real_steps"] == 168
    assert -21 <= final["score"] <= -15
