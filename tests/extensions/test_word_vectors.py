import json

import jax
import numpy as np
import pytest
from helpers import cli

import jaxrl
from jaxrl.core.errors import InputError
from jaxrl.extensions.language.minigrid import SYNONYMS, WORDS, read_mission
from jaxrl.extensions.language.word_vectors import read_glove


def glove_lines():
    """A synonym has the very vector of its word."""
    vectors = dict(zip(WORDS, np.random.default_rng(0).normal(size=(len(WORDS), 3)), strict=True))
    vectors |= {synonym: vectors[word] for word, synonym in SYNONYMS.items()}
    return [f"{word} {' '.join(f'{x:.4f}' for x in row)}" for word, row in vectors.items()]


def written(path, lines, end="\n", start=""):
    path.write_bytes((start + end.join(lines) + end).encode())
    return path


def test_a_file_as_editors_and_glove_itself_write_it_reads_as_the_clean_one(tmp_path):
    first, *rest = glove_lines()
    odd = [first, "", "at name@domain.com 1 2 3", ". . . 1 2 3", "\xa0 1 2 3", *rest]
    clean = read_glove(written(tmp_path / "clean.txt", glove_lines()))
    assert read_glove(written(tmp_path / "odd.txt", odd, "\r\n", "\ufeff")) == clean
    assert read_glove(written(tmp_path / "header.vec", ["99 3", *glove_lines()], " \n")) == clean
    assert clean["red"] == clean["crimson"] != clean["blue"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("other 1 2 3", "no vector for after$"),
        ("other 1 2", "line 2: expected a word and 3 numbers"),
        ("after 1 2 3 4", "line 2: expected a word and 3 finite numbers"),
        ("after 1 nan 3", "line 2: expected a word and 3 finite numbers"),
        ("after 1 2,5 3", "line 2: could not convert"),
    ],
)
def test_a_missing_word_or_a_malformed_line_is_named(line, cause, tmp_path):
    lines = glove_lines()
    lines[1] = line
    with pytest.raises(InputError, match=cause):
        read_glove(written(tmp_path / "vectors.txt", lines))


@pytest.mark.slow
@pytest.mark.parametrize("trained", [False, True])
def test_a_run_keeps_its_vectors_and_frozen_ones_carry_over_to_synonyms(trained, tmp_path):
    file, run = written(tmp_path / "vectors.txt", glove_lines()), tmp_path / "run"
    words = f"total_steps=128 env.num_envs=4 network.train_word_vectors={trained}".split()
    assert (
        cli(
            "train", "ppo/instructions", f"network.word_vectors={file}", *words, "--out", run
        ).status
        == 0
    )
    file.unlink()
    policy, env = (
        jaxrl.load_policy(run),
        jaxrl.make_env("MiniGrid-GoToObject-6x6-N2-v0", max_words=5),
    )
    state, timestep = env.reset(jax.random.key(0))
    env.close(state)

    def logits(*mission):
        words = np.array([read_mission(mission[0], 5, *mission[1:])], np.int32)
        return policy.predict(timestep.obs | {"words": words}, policy.init_memory(1))["logits"]

    usual = logits(b"go to the red ball")
    assert np.array_equal(usual, logits(b"go to the red ball", True)) != trained
    assert not np.array_equal(usual, logits(b"go to the blue box"))
    if not trained:
        played = cli("eval", run, "env.synonyms=true", "--episodes", 1, "--json")
        assert json.loads(played.out)["rules"] == "synonyms"
