"""That each model learns, and what can be done with it."""

import imageio.v3 as imageio
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    agent_presets,
    cli,
    fingerprints,
    identical,
    play,
    random_actions,
    signal_in_update,
)

import jaxrl
from benchmarks.common import rows, summary
from jaxrl.config.files import presets
from jaxrl.extensions.offline.config import load_fit_config
from jaxrl.extensions.offline.models import build_fitter
from jaxrl.extensions.offline.models.contract import DatasetSpec
from jaxrl.extensions.offline.models.ram_rules import Outcomes, choose_rules
from jaxrl.extensions.offline.networks.frames import CellPredictor, spread

KEY = jax.random.key(0)
SHAPES = {"ram": (128,), "frames": (12, 12, 1), "action": (), "reward": (), "discount": ()}
FACTS = DatasetSpec(game="Pong-v5", shapes=SHAPES, stack=4, num_actions=6)
MODELS = sorted(presets().keys() - agent_presets())


def fit(preset, data, out, *settings):
    status, _, err = cli("fit", preset, *settings, "--data", data, "--out", out)
    assert status == 0, err
    return out


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    game = "env.id=Pong", "--frame-size", 8
    assert cli("collect", "random", *game, "--steps", 8192, "--out", folder / "data").status == 0
    small = "total_steps=800", "model.width=64", "model.blocks=1", "model.learning_rate=0.005"
    return fit("ram/best", folder / "data", folder / "fit", *small, "model.batch_size=64")


@pytest.fixture(scope="module")
def rallies(tmp_path_factory):
    out, game = tmp_path_factory.mktemp("rallies") / "data", ("env.id=DuelPong", "--frame-size", 12)
    assert cli("collect", "random", *game, "--steps", 20_000, "--out", out).status == 0
    return out


def test_rules_are_the_fewest_that_explain_the_changes():
    counts = np.zeros((2, 256, 256), int)
    for value in range(250, 256):  # A counter that wraps round, and is sometimes set to 7.
        counts[0, value, [(value + 4) % 256, 7]] = 3, 1
    counts[1, 9, 9] = 1
    rules = choose_rules(counts, 3)
    assert set(zip(*map(np.ndarray.tolist, jax.device_get(rules)), strict=True)) == {
        (0, True, 4),
        (0, False, 7),
        (1, True, 0),
    }
    outcomes = Outcomes(rules, jnp.where(rules.adds, np.log(3), 0), jnp.uint8([255, 20]))
    assert outcomes.likeliest().tolist() == [3, 20]
    assert np.allclose(outcomes.mean(), [4, 20], atol=0.01)
    assert np.allclose(outcomes.probability(jnp.uint8([7, 21])), [0.25, 0], atol=0.01)


@pytest.mark.slow
def test_the_ram_predictor_beats_copying_and_heeds_the_action(world):
    test, baseline = summary(world)["test"], summary(world)["baseline"]
    assert test["loss"] < baseline["loss"] / 2
    assert test["after_1/loss"] < test["after_10/loss"] < baseline["after_10/loss"]
    assert test["ball_median_error"] <= 1 < baseline["ball_median_error"]
    assert test["error_with_shuffled_actions/player_paddle"] > 1.2 * test["error/player_paddle"]


@pytest.mark.slow
def test_a_model_meets_the_env_contract_without_the_host(world):
    model = jaxrl.load_model(world)
    env = model.env(num_envs=2)
    actions = random_actions(env, 3100)

    def run(key):
        return play(env, env.reset(key)[0], actions)[1]

    assert "callback" not in str(jax.make_jaxpr(run)(KEY))
    steps = jax.jit(run)(KEY)
    assert steps.obs.dtype == env.observation_spec.dtype == np.uint8
    assert steps.last.any(0).all()
    assert np.array_equal(steps.first[1:], steps.last[:-1])
    assert (steps.reward == -1).any()
    said = model.predict(steps.obs[:50], actions[1:51])
    assert (said.ram == steps.obs[1:51]).mean() > 0.999
    with pytest.raises(ValueError, match="ram should be uint8"):
        model.predict(np.zeros((2, 128)), actions[0])


@pytest.mark.slow
def test_an_agent_trains_inside_a_model_and_is_evaluated_in_the_game(world, tmp_path):
    small = "total_steps=256", "env.num_envs=2", "network.hidden_sizes=8", "agent.epochs=1"
    train = "train", "ppo/pong-ram", f"env.model={world}", *small, "eval_episodes=1", "--out"
    assert cli(*train, tmp_path / "whole", "eval_every=256").status == 0
    [played] = rows(tmp_path / "whole" / "evaluations.csv")
    assert float(played["episode_return"]) <= -18
    with signal_in_update(2):
        assert cli(*train, tmp_path / "broken").status == 143
    assert cli("resume", tmp_path / "broken").status == 0
    assert fingerprints(tmp_path / "broken") == fingerprints(tmp_path / "whole")
    assert "inside a model" in cli("report", tmp_path / "whole", "--out", tmp_path / "r").err
    assert "Pong-v5 in the data" in cli(*train, tmp_path / "other", "env.id=Breakout").err


@pytest.mark.slow
@pytest.mark.optimized
def test_the_probe_finds_the_ball_and_its_torso_starts_an_agent(rallies, tmp_path):
    probe = fit("probe/duel", rallies, tmp_path / "probe", "total_steps=500")
    for name, error in summary(probe)["test"].items():
        assert error < summary(probe)["baseline"][name] / 3
    model = jaxrl.load_model(probe)
    env = jaxrl.make_env("DuelPong", 2, observation="pixels", frame_size=12)
    assert np.allclose(model.predict(env.reset(KEY)[1].obs)["player_paddle"], 100, atol=10)
    start = {"init_from": str(probe), "env.frame_size": 12}
    state = jaxrl.make_trainer(jaxrl.load_config("ppo/duel-pixels", start)).init(KEY)
    assert identical(state.params["params"]["actor_torso"], model.params["params"]["torso"])
    assert identical(state.params["seen"], model.params["seen"])


@pytest.mark.parametrize(("convolutional", "classes"), [(True, "none"), (False, 32)])
@pytest.mark.slow
@pytest.mark.optimized
def test_the_frame_predictor_beats_both_baselines(convolutional, classes, rallies, tmp_path):
    small = "total_steps=600", "model.horizon=2", "model.learning_rate=0.01"
    small += (f"model.convolutional={convolutional}", f"model.width={16 if convolutional else 64}")
    fit("frames/pong", rallies, tmp_path, *small, f"model.classes={classes}", "model.batch_size=16")
    test, baseline = summary(tmp_path)["test"], summary(tmp_path)["baseline"]
    assert test["loss"] < 0.9 * min(baseline["loss"], baseline["median_frame/loss"])
    film = imageio.imread(tmp_path / "prediction.gif")
    truth, guess = np.split(film, 2, axis=2)
    assert np.array_equal(truth[0], guess[0])
    assert not np.array_equal(truth[-1], guess[-1])
    seen = np.load(rallies / "shard-000000.npz")
    frames, actions = seen["frames"][:4].swapaxes(0, 1), seen["action"][:6].T
    model = jaxrl.load_model(tmp_path)
    up, down = (model.predict(frames, np.full_like(actions, move)) for move in (1, 2))
    assert up.shape == (8, 3, 12, 12, 1)
    assert not np.array_equal(up, down)


def example(learner, seed=0):
    rng, axes = np.random.default_rng(seed), (2, learner.window)
    batch = {
        k: rng.integers(256, size=(*axes, *SHAPES[k]), dtype=np.uint8) for k in ("ram", "frames")
    }
    flags = {"first": np.zeros(axes, bool), "valid": np.ones(axes, bool)}
    numbers = {"reward": np.zeros(axes, np.float32), "discount": np.ones(axes, np.float32)}
    return batch | flags | numbers | {"action": rng.integers(6, size=axes, dtype=np.int32)}


@pytest.mark.parametrize(("reset", "unseen"), [(2, slice(0, 2)), (6, slice(6, 9))])
@pytest.mark.parametrize("convolutional", [False, True])
@pytest.mark.slow
def test_frames_across_a_reset_change_neither_memory_nor_loss(reset, unseen, convolutional):
    small = {"model.width": 8, "model.horizon": 5, "model.convolutional": convolutional}
    learner = build_fitter(load_fit_config("frames/pong", {"data": "x"} | small), FACTS)
    state, batch, update = learner.init(KEY), example(learner), jax.jit(learner.update)
    other = batch | {"frames": batch["frames"].copy()}
    other["frames"][:, unseen] = 0
    assert not identical(update(state, batch, KEY, 0), update(state, other, KEY, 0))
    batch["first"][:, reset] = True
    assert identical(update(state, batch, KEY, 0), update(state, other, KEY, 0))


@pytest.mark.parametrize("shape", [(42, 42, 1), (9, 23, 3)])
def test_each_cell_draws_the_patch_that_it_sees(shape):
    frames = np.arange(2.0 * np.prod(shape)).reshape(2, -1)
    maps, _ = CellPredictor(4, shape, 2, None).init_with_output(
        KEY, method=lambda network: network._as_maps(network._as_patches(frames))
    )
    assert np.array_equal(maps[:, 0], frames)


def test_a_pixel_spreads_by_its_own_shares_and_does_not_wrap_around():
    image = np.array([[0, 8.0, 0, 4]])
    shares = np.array([[0, 0.25, 0, 0], [1, 0, 1, 0.5], [0, 0.75, 0, 0.5]])[:, None]
    assert spread(image, shares, 1).tolist() == [[2, 0, 6, 2]]


@pytest.mark.slow
def test_the_grid_of_cells_learns_only_from_the_hardest_clips():
    small = {"data": "x", "model.width": 8, "model.horizon": 2}
    learner = build_fitter(load_fit_config("frames/pong", small), FACTS)
    state, batch, update = learner.init(KEY), example(learner), jax.jit(learner.update)

    def dimmed(*divisors):
        frames = batch["frames"] // np.array(divisors, np.uint8).reshape(2, 1, 1, 1, 1)
        return update(state, batch | {"frames": frames}, KEY, 0)

    assert identical(dimmed(8, 1), dimmed(16, 1))
    assert not identical(dimmed(8, 1), dimmed(8, 2))


@pytest.mark.parametrize("preset", MODELS)
@pytest.mark.slow
def test_every_key_of_a_model_changes_its_program(preset):
    def program(overrides):
        learner = build_fitter(load_fit_config(preset, {"data": "x"} | overrides), FACTS)
        state = jax.eval_shape(learner.init, KEY)
        traced = jax.make_jaxpr(learner.update)(state, example(learner), KEY, 0)
        return str(traced.in_avals), traced.jaxpr.pretty_print(), str(traced.consts)

    usual, values = program({}), load_fit_config(preset, {"data": "x"}).model.model_dump()
    for key in values.keys() - {"name", "batch_size", "features"}:
        value = {"weights": "0:1", "classes": 2, "average_decay": 0.5}.get(key) or (
            not values[key] if isinstance(values[key], bool) else 2 * values[key]
        )
        assert program({f"model.{key}": value}) != usual, key
    assert program({}) == usual
