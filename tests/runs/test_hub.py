"""Pushing policies and loading them, against a stand-in for the Hub."""

import shlex
import sys

import numpy as np
import pytest
from helpers import cli, identical
from stand_in_hub import TOKEN, Hub, commit_id

import jaxrl
from jaxrl.arguments import pairs
from jaxrl.runs.policies import saved

OBS = np.ones((2, 4), np.float32)


def forget_the_library():
    """It reads its variables once, as it is imported."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "huggingface_hub"]:
        del sys.modules[name]


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with Hub() as server:
        variables = {"ENDPOINT": server.url, "HOME": tmp_path / "hf", "TOKEN": TOKEN}
        variables |= {"HUB_CACHE": tmp_path / "hf" / "hub", "HUB_OFFLINE": 0}
        variables |= {"HUB_DISABLE_XET": 1, "HUB_DISABLE_TELEMETRY": 1}
        for name, value in variables.items():
            monkeypatch.setenv(f"HF_{name}", str(value))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        forget_the_library()
        yield server
        server.shutdown()
    forget_the_library()


def push(run, *more):
    return cli("push", run, "someone/pole", "--episodes", 2, *more)


def test_a_push_and_a_load_give_the_same_predictions(hub, finished_run, monkeypatch):
    for seed in (3, 5):
        assert push(finished_run, "--seeds", seed).status == 0
    first, second = (jaxrl.load_policy(finished_run, seed).predict(OBS) for seed in (3, 5))
    assert identical(jaxrl.load_policy("hf://someone/pole").predict(OBS), second)
    assert identical(jaxrl.load_policy(f"hf://someone/pole@{commit_id(1)}").predict(OBS), first)
    assert cli("eval", "hf://someone/pole", "--episodes", 1).status == 0
    assert "No such revision" in cli("eval", "hf://someone/pole@v9").err

    files = hub.repos["someone/pole"][-1]
    names = sorted({name.partition("/")[0] for name in files})
    assert [x[:5] for x in names] == ["READM", "data-", "polic", "repla"]
    for secret in (TOKEN, str(finished_run.parent), "/tmp"):
        assert not [name for name, data in files.items() if secret.encode() in data]
    card = files["README.md"].decode()
    assert "over 2 episodes" in card
    [(_, _, preset, *words, _, seed)] = [
        shlex.split(x) for x in card.splitlines() if "jaxrl train" in x
    ]
    again = jaxrl.load_config(preset, pairs(words) | {"seeds": "3,5"})
    assert (again.flat(), seed) == (jaxrl.load_policy(finished_run).config.flat(), "5")

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    forget_the_library()
    assert identical(jaxrl.load_policy("hf://someone/pole").predict(OBS), second)
    assert "no copy is cached" in cli("eval", "hf://someone/other").err


def test_a_private_policy_needs_the_token(hub, finished_run, monkeypatch):
    assert push(finished_run, "--private").status == 0
    monkeypatch.setenv("HF_TOKEN", "hf_another")
    for status, _, err in (cli("eval", "hf://someone/pole"), push(finished_run)):
        assert status == 2
        assert "error: cannot" in err
    assert len(hub.repos["someone/pole"]) == 2


@pytest.mark.parametrize(
    ("files", "more", "cause"),
    [({"README.md": b"mine"}, [], "holds other files"), ({}, ["--private"], "is public")],
)
def test_a_push_harms_no_other_repository(files, more, cause, hub, finished_run):
    hub.repos["someone/pole"] = [files]
    assert cause in push(finished_run, *more).err
    assert hub.repos["someone/pole"] == [files]


def test_what_is_no_policy_or_too_large_is_not_downloaded(hub, monkeypatch, tmp_path):
    hub.repos |= {"a/model": [{"model.pkl": b"x"}], "a/large": [{"policy.json": b"x" * 101}]}
    monkeypatch.setattr(saved, "MAX_BYTES", 100)
    for name, cause in {
        "a/model": "is no saved policy",
        "a/large": "101 bytes",
        "a": "OWNER/NAME",
    }.items():
        with pytest.raises(ValueError, match=cause):
            jaxrl.load_policy(f"hf://{name}")
    assert not list(tmp_path.glob("hf/**/blobs/*"))


def test_without_the_library_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "hub extra" in cli("eval", "hf://someone/pole").err
