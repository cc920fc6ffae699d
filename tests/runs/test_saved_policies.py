"""Policies in folders of their own: saving, loading, and refusing a stranger's tricks."""

import json
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import probes
import pytest
import residual_torso
from helpers import cli, contents, files_of_at_most, identical, keys, small_config

import jaxrl
from jaxrl.runs.policies import saved
from jaxrl.runs.policies.loading import PRETRAINED
from jaxrl.runs.storage.files import digests, seal_of

FIXTURES = Path(__file__).parents[1] / "stored_runs"
OBS = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(scope="module")
def policies():
    config = small_config(total_steps=256, network__normalize_observations=True)
    states, _ = jax.jit(jax.vmap(jaxrl.make_train(config)))(keys(4, 7))
    return jaxrl.make_trainer(config).policy(states)


@pytest.fixture(scope="module")
def original(policies, tmp_path_factory):
    policies.save(path := tmp_path_factory.mktemp("saved") / "policy")
    return path


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "policy")


def one(policies, index):
    return jax.tree.map(lambda x: x[index], policies)


def test_each_vmapped_policy_loads_with_the_same_predictions(policies, folder):
    for seed in (0, 1):
        loaded = jaxrl.load_policy(folder, seed=seed)
        assert identical(loaded.predict(OBS), one(policies, seed).predict(OBS))
        assert loaded.step == 256
    assert not identical(loaded.predict(OBS), jaxrl.load_policy(folder).predict(OBS))
    status, out, _ = cli("eval", folder, "--episodes", 2, "--json")
    assert (status, list(json.loads(out)["seeds"])) == (0, ["0", "1"])
    assert "has only step 256" in cli("eval", folder, "--checkpoint", 128).err


def test_orbax_reads_the_weights(policies, folder):
    import orbax.checkpoint as ocp

    arrays = ocp.PyTreeCheckpointer().restore(next(folder.glob("data-*/weights")))
    assert np.array_equal(arrays["seen.mean"], policies.params["seen"].mean)


def test_a_save_replaces_a_policy_and_nothing_else(policies, folder, tmp_path):
    (folder / "README.md").write_text("mine")
    one(policies, 1).save(folder)
    assert identical(jaxrl.load_policy(folder).params, one(policies, 1).params)
    assert (len(list(folder.glob("data*"))), (folder / "README.md").read_text()) == (1, "mine")
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "policy.json").write_text("{}")
    before = contents(tmp_path)
    for path in (tmp_path, tmp_path / "other", folder / "README.md"):
        with pytest.raises(ValueError, match=r"other files|not from jaxrl|cannot write"):
            policies.save(path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("killed_in", ["sync", "write_json", "shutil.rmtree"])
def test_a_kill_leaves_the_old_policy_or_the_new(killed_in, policies, folder):
    def die(path, *_, ignore_errors=False):
        if not ignore_errors:
            raise SystemExit

    with mock.patch(f"{saved.__name__}.{killed_in}", die), pytest.raises(SystemExit):
        one(policies, 1).save(folder)
    expected = one(policies, int(killed_in == "shutil.rmtree"))
    assert identical(jaxrl.load_policy(folder).params, expected.params)
    policies.save(folder)
    assert len(list(folder.glob("data*"))) == 1


def test_a_full_disk_keeps_the_old_policy(policies, folder):
    with files_of_at_most(100), pytest.raises(RuntimeError, match="could not save"):
        one(policies, 1).save(folder)
    assert identical(jaxrl.load_policy(folder).params, one(policies, 0).params)


def test_a_run_starts_from_a_saved_policy_and_its_own_names_no_path(policies, folder, tmp_path):
    config = small_config(network__normalize_observations=True, init_from=str(folder))
    trainer = jaxrl.make_trainer(config)
    state = trainer.init(jax.random.key(1))
    assert identical(state.params, one(policies, 0).params)
    trainer.policy(state).save(tmp_path / "next")
    assert not [x for x in contents(tmp_path / "next").values() if tmp_path.name.encode() in x]
    assert jaxrl.load_policy(tmp_path / "next").config.init_from is None


@pytest.mark.parametrize("kind", ["manager", "league", "imitation", "replay"])
def test_a_policy_of_several_parts_travels_alone(kind, tmp_path):
    policy = jaxrl.load_policy(FIXTURES / f"format-1-{kind}")
    policy.save(tmp_path / "a")
    assert identical(jaxrl.load_policy(tmp_path / "a").params, policy.params)


@pytest.mark.slow
def test_a_saved_policy_is_a_skill_a_teacher_and_a_player(folder, tmp_path):
    jaxrl.load_policy(FIXTURES / "format-1-league").save(duellist := tmp_path / "duellist")
    assert cli("match", duellist, "random", "--episodes", 2).status == 0
    pupil = jaxrl.load_config("ppo/duel", {"agent.teacher": str(duellist), "env.pool": "random"})
    for config in (pupil, small_config(agent__skills=str(folder))):
        trainer = jaxrl.make_trainer(config)
        metrics = jax.eval_shape(trainer.update, trainer.init.eval_shape(jax.random.key(0)))[1]
        assert {"agreement", "skill_0/share"} & metrics.keys()


def test_one_that_needs_code_names_it_and_takes_it_from_the_user(tmp_path):
    factories = {"env": probes.late_reward, "network": lambda _: residual_torso.Residual(4, 1)}
    trainer = jaxrl.make_trainer(small_config(), **factories)
    trainer.policy(trainer.init(jax.random.key(0))).save(tmp_path)
    with pytest.raises(ValueError, match="was trained with env=probes"):
        jaxrl.load_policy(tmp_path)
    assert jaxrl.evaluate(jaxrl.load_policy(tmp_path, **factories), 2).tolist() == [1, 1]


def forge(folder, **changes):
    """As someone would who knows the format, so that every digest is right."""
    content = json.loads((folder / "policy.json").read_text())
    content["files"] = digests(folder / content["data"])
    for name, x in changes.items():
        content[name] = content[name] | x if isinstance(x, dict) else x
    del content["seal"]
    (folder / "policy.json").write_text(json.dumps(content | {"seal": seal_of(content)}))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"plugins": ["trap"], "settings": {"agent.name": "trap"}}, "needs --plugin trap"),
        ({"factories": {"agent": "trap.make"}}, "was trained with agent=trap.make"),
        ({"settings": {"env.id": "gymnasium:trap:Game-v0"}}, "does not apply|unknown env.id"),
        ({"settings": {"init_from": "/etc"}}, "init_from names something outside"),
        ({"settings": {"agent.skills": "trap.py"}}, "agent.skills names something outside"),
        ({"settings": {"network.hidden_sizes": [2**31 - 1] * 2}}, "does not fit"),
        ({"settings": {"seeds": "0-99999"}}, "may have 4,096 seeds"),
        (
            {"arrays": {"seen.mean": {"shape": [2**40], "dtype": "float32"}}},
            "may have 1,073,741,824",
        ),
        (
            {"arrays": {"seen.mean": {"shape": [2, 5], "dtype": "float32"}}},
            "not the size of its shape",
        ),
        ({"arrays": {"seen.mean": {"shape": [2, 4], "dtype": "object"}}}, "damaged"),
        ({"arrays": {"../../../x": {"shape": [1], "dtype": "uint8"}}}, "damaged"),
        ({"data": ".."}, "damaged"),
        ({"files": {"../../trap.py": "0"}}, "missing or has changed"),
        ({"format": 2}, "format 2, from a newer jaxrl"),
    ],
)
def test_a_forged_record_is_refused_and_runs_nothing(changes, cause, folder, monkeypatch):
    (folder / "trap.py").write_text("raise SystemExit('it ran')")
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    forge(folder, **changes)
    with pytest.raises(ValueError, match=cause):
        jaxrl.load_policy(folder)
    assert "trap" not in sys.modules


def test_a_further_config_may_name_nothing_outside(tmp_path):
    jaxrl.load_policy(FIXTURES / "format-1-manager").save(tmp_path)
    [part] = tmp_path.glob("data-*/skill_0.toml")
    part.write_text('init_from = "/etc"\n' + part.read_text())
    forge(tmp_path)
    with pytest.raises(ValueError, match="init_from names something outside"):
        jaxrl.load_policy(tmp_path)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes().replace(b"2", b"3") + b"1"), "damaged"),
        (lambda path: path.write_bytes(b"[" * 10**5), "damaged"),
        (lambda path: os.truncate(path, 2**31), "may have"),
        (lambda path: path.symlink_to(path.rename(path.with_name("elsewhere"))), "is a link"),
        (lambda path: path.unlink() or os.mkfifo(path), "or a device"),
    ],
)
@pytest.mark.parametrize("pattern", ["policy.json", "data-*/weights/seen.mean/0.0"])
def test_a_damaged_file_is_refused_with_its_cause(pattern, damage, cause, folder):
    damage(next(folder.glob(pattern)))
    status, _, err = cli("eval", folder)
    assert status == 2
    assert cause in err


def test_the_stored_policy_of_format_1_opens():
    expected = json.loads((FIXTURES / "policy-1-values.json").read_text())
    for seed, values in enumerate(expected):
        policy = jaxrl.load_policy(FIXTURES / "policy-1", seed=seed)
        np.testing.assert_allclose(policy.predict(OBS)["value"], values, atol=1e-3)


def test_the_package_has_three_small_policies_that_trained_with_sticky_actions():
    assert sum(map(len, contents(PRETRAINED).values())) < 3_000_000
    for game in ("Pong", "Breakout", "Boxing"):
        env = jaxrl.load_policy(f"pretrained/{game.lower()}").config.env
        assert (env.id, env.rules.repeat_action_probability) == (f"{game}-v5", 0.25)
    assert "did you mean 'pretrained/pong'" in cli("watch", "pretrained/pnog").err


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize(("game", "least"), [("pong", 10), ("breakout", 20), ("boxing", 12)])
def test_a_pretrained_policy_plays_well(game, least):
    assert jaxrl.evaluate(jaxrl.load_policy(f"pretrained/{game}"), 4).mean() > least
