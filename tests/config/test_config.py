import contextlib
import copy
import os
import pickle
import tempfile
import tomllib
from pathlib import Path
from random import Random

import jax
import pytest
from helpers import agent_presets, cli, skip_without_qt
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxrl
from jaxrl.config import any_config, determinism
from jaxrl.config.files import Source, presets, read_source, to_toml
from jaxrl.core.errors import InputError
from jaxrl.core.settings import flatten
from jaxrl.runs.devices.replicas import Replicas

FILE = """\
# Réglages
base = "ppo/atari"
label = "True story, à la Breakout"
total_steps = 10_000_000

[env]
id = "Breakout-v5"

[network]
normalize_observations = true
"""
EXPECTED = jaxrl.load_config(
    "ppo/atari",
    {
        "label": "True story, à la Breakout",
        "env.id": "Breakout-v5",
        "network.normalize_observations": True,
    },
)


def read(folder, data, name="config.toml"):
    path = folder / name
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return jaxrl.load_config(path)


@pytest.mark.slow
@pytest.mark.parametrize("preset", agent_presets())  # The tests of the models trace the rest.
def test_every_preset_traces(preset):
    skip_without_qt(jaxrl.load_config(preset).env.id)
    assert Replicas(jaxrl.load_config(preset), []).metric_names


def test_every_preset_loads_and_is_listed():
    lines = cli("list").out.splitlines()
    assert [line.split()[0] for line in lines] == list(presets())
    assert all(line.endswith(".") for line in lines)
    assert all(any_config(read_source(preset)).num_updates for preset in presets())


def test_every_preset_is_labelled_with_its_own_name():
    assert [any_config(read_source(preset)).label for preset in presets()] == list(presets())


@pytest.mark.parametrize(
    "data",
    [
        FILE,
        FILE.encode("utf-8-sig"),
        FILE.replace("\n", "\r\n"),
        FILE.replace("\n", "\r"),
        FILE.replace("= true", "= True"),
        *(FILE.replace("10_000_000", count) for count in ("1e7", '"10M"', '"10000k"', '"1e7"')),
    ],
    ids=["plain", "mark", "crlf", "cr", "True", "1e7", "10M", "10000k", "quoted"],
)
def test_a_file_is_read_as_people_save_it(data, tmp_path):
    assert read(tmp_path, data, "mes réglages (1).toml").flat() == EXPECTED.flat()


@pytest.mark.parametrize(
    ("name", "id"),
    [
        ("pong", "Pong-v5"),
        ("Pong", "Pong-v5"),
        ("ALE/Pong-v5", "Pong-v5"),
        ("PongNoFrameskip-v4", "Pong-v5"),
        ("space_invaders", "SpaceInvaders-v5"),
        ("cartpole", "CartPole-v1"),
        ("Ms. Pac-Man", "MsPacman-v5"),
        ("Q*bert", "Qbert-v5"),
        ("Montezuma's Revenge", "MontezumaRevenge-v5"),
        ("Up and Down", "UpNDown-v5"),
    ],
)
def test_a_game_is_found_by_its_usual_names(name, id):
    assert jaxrl.load_config("ppo/atari", {"env.id": name}).env.id == id


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.toml", FILE.replace("[env]", "[env"), "line 6"),
        ("a.toml", FILE + "gamma = ", "line 11"),
        ("a.toml", FILE.encode("latin-1"), "line 1 is not UTF-8"),
        ("a.yaml", "env:\n  id: Pong-v5\n", "TOML is expected"),
        ("a.conf", "env:\n  id: Pong-v5\n", "TOML is expected"),
        ("a.toml", FILE.replace("ppo/atari", "ppo/atary"), "did you mean 'ppo/atari'"),
        ("a.toml", FILE + "total_steps = 5\n", r"above any \[table\]"),
        ("a.toml", FILE.replace("10_000_000", "2.5"), "total_steps"),
        ("a.toml", FILE.replace("10_000_000", "\"__import__('os').getpid()\""), "total_steps"),
        ("a.toml", "", "env.id is not set"),
        ("a.toml", "x = " + "[" * 1000 + "]" * 1000, "nested too deeply"),
        ("a.toml", "a." * 1500 + "a = 1", "nested too deeply"),
        ("a.toml", FILE.replace("10_000_000", "9" * 5000), "line 4 is longer than 4,000"),
        ("a.toml", FILE.replace("10_000_000", "9" * 3000), r"total_steps = 9+\.\.\.9+: "),
        ("a.toml", FILE + "#\n" * 200_000, "at most 256,000 bytes"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else None,
)
def test_a_wrong_file_is_refused_with_the_cause(name, data, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, data, name)


def test_another_game_or_agent_drops_only_what_no_longer_applies():
    config = jaxrl.load_config("ppo/pong", {"env.id": "CartPole-v1", "agent.name": "a2c"})
    assert config.target_return is None
    assert {"env.frame_size", "agent.epochs"}.isdisjoint(config.flat())
    assert config.agent.learning_rate == jaxrl.load_config("ppo/pong").agent.learning_rate


def test_turning_an_option_off_drops_its_inherited_settings():
    assert jaxrl.load_config("rainbow/cartpole", {"agent.atoms": 1}).agent.max_value == 10
    assert jaxrl.load_config("ppo/cartpole", {"agent.name": "pqn"}).network.shared


@pytest.mark.parametrize("wanted", [True, False])
def test_deterministic_sets_the_gpu_flags_before_jax_starts(wanted, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_autotune_level=2")
    monkeypatch.setattr(determinism, "jax_has_started", lambda: False)
    jaxrl.load_config("ppo/pong", {"deterministic": wanted})
    added = " --xla_gpu_deterministic_ops=true" if wanted else ""
    assert os.environ["XLA_FLAGS"] == "--xla_gpu_autotune_level=2" + added


def test_training_is_refused_once_a_gpu_has_started_without_the_flags(monkeypatch):
    jax.devices()
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    config = jaxrl.load_config("ppo/pong")
    with pytest.raises(InputError, match="already started"):
        jaxrl.make_train(config)


def test_a_config_is_plain_data():
    config = jaxrl.load_config("ppo/doom-manager", {"init_from": "somewhere"})
    assert pickle.loads(pickle.dumps(config)) == copy.deepcopy(config) == config
    assert hash(config) == hash(jaxrl.load_config("ppo/doom-manager", {"init_from": "somewhere"}))
    with pytest.raises(ValueError, match="frozen"):
        config.agent.gamma = 0.5


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("agent.lr", "did you mean 'agent.learning_rate'"),
        ("agnet.gamma", "did you mean 'agent.gamma'"),
        ("env.n_envs", "did you mean 'env.num_envs'"),
        ("agent.discount", "'agent.discount'; jaxrl show lists the keys$"),
        ("env.id=Zelda", "unknown env.id 'Zelda'$"),
        ("agent.name=muzero", "'muzero'; there are a2c, "),
    ],
)
def test_only_a_close_name_is_offered(key, message):
    name, _, value = key.partition("=")
    with pytest.raises(InputError, match=message):
        jaxrl.load_config("ppo/pong", {name: value or 1})


counts, fractions = st.integers(1, 10**9), st.floats(0, 1)
VALID = {
    "label": st.text(min_size=1).filter(str.isprintable),
    "seeds": st.lists(st.integers(0, 2**32 - 1), min_size=1, max_size=4, unique=True),
    "total_steps": counts,
    "target_return": st.none() | st.floats(allow_nan=False, allow_infinity=False),
    "deterministic": st.booleans(),
    "eval_every": counts,
    "checkpoint_seconds": st.floats(1e-300, 1e300),
    "env.id": st.sampled_from(["pong", "Qbert-v5", "CartPole-v1", "Hopper-v4"]),
    "env.num_envs": st.integers(1, 2048).map(lambda half: 2 * half),
    "agent.learning_rate": fractions,
    "agent.gamma": fractions,
    "network.torso": st.sampled_from(["mlp", "nature", "small", "impala"]),
    "network.normalize_observations": st.booleans(),
}


@given(st.sampled_from(agent_presets()), st.fixed_dictionaries({}, optional=VALID))
def test_any_valid_config_survives_being_written_and_read(preset, overrides):
    config = jaxrl.load_config(preset, overrides)
    with tempfile.TemporaryDirectory() as folder:
        assert read(Path(folder), to_toml(config)).flat() == config.flat()


@settings(max_examples=150)
@given(st.sampled_from(sorted(presets())), st.integers().map(Random))
def test_a_config_with_any_keys_changed_survives_being_written_and_read(preset, random):
    """Each key tries an odd value in turn, and keeps it if the config is still valid."""
    source = read_source(preset)
    changes = {"data": "pictures.npz"} if "data" in any_config(source).flat() else {}
    config = any_config(source, changes)
    keys = sorted(config.flat())
    for key in random.sample(keys, min(len(keys), 12)):
        for value in random.sample([None, "none", 0, 1, 2, 0.1 + 0.2, True, False, "a,é"], 4):
            with contextlib.suppress(InputError):
                config = any_config(source, changes | {key: value})
                changes[key] = value
                break
    read_back = any_config(Source("", [flatten(tomllib.loads(to_toml(config)))], {}))
    assert read_back.flat() == config.flat()


def test_a_plug_ins_key_can_be_unset_and_stays_so(tmp_path):
    class Settings(jaxrl.PPOSettings):
        limit: float | None = 1.0
        """May be unset."""

    jaxrl.register("agent", "limited", Settings)(lambda *given: jaxrl.make_agent(*given))
    unset = {"agent.name": "limited", "agent.limit": "none", "agent.max_grad_norm": None}
    stored = read(tmp_path, to_toml(jaxrl.load_config("ppo/cartpole", unset))).agent
    assert (stored.limit, stored.max_grad_norm) == (None, None)


ODD_TEXTS = ["", "0", "-1", "1", "3", "0.5", "1e400", "nan", "true", "none", "9" * 30, "[1,", "2,2"]


@given(
    st.sampled_from(sorted(jaxrl.load_config("ppo/pong").flat())) | st.text(max_size=8),
    st.sampled_from(ODD_TEXTS) | st.text(max_size=8) | st.integers().map(str),
)
def test_any_override_applies_or_is_refused(key, text):
    before = jaxrl.load_config("ppo/pong").flat()
    try:
        config = jaxrl.load_config("ppo/pong", {key: text})
    except InputError:
        with tempfile.TemporaryDirectory() as folder:
            # The command line strips spaces and quotes first, which could make the text valid.
            if text == text.strip(" '\"").strip() and key == key.strip() and "=" not in key:
                assert cli("train", "ppo/pong", "--out", folder, "--", f"{key}={text}").status == 2
            assert not any(Path(folder).iterdir())
        return
    after = config.flat()
    assert {name for name in after if after[name] != before.get(name)} <= {
        key,
        *config.unused_keys(),
    }
    if text.isdecimal():
        assert after[key] in (int(text), float(text), (int(text),), text, (text,))


def test_a_file_in_another_encoding_is_refused_with_the_remedy(tmp_path):
    (path := tmp_path / "mine.toml").write_bytes(FILE.encode("utf-16"))
    with pytest.raises(ValueError, match="line 1 is not UTF-8; save the file as UTF-8"):
        jaxrl.load_config(path)
