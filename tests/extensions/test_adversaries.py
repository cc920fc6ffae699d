import sys

import imageio.v3 as imageio
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.linalg
from helpers import cli, fingerprints, signal_in_update

import jaxrl
from benchmarks.common import summary
from jaxrl.core.errors import InputError
from jaxrl.extensions.offline.adversary import Critic
from jaxrl.extensions.offline.data.images import read_images
from jaxrl.extensions.offline.models.distances import frechet_distance, sliced_distance

KEY = jax.random.key(0)


def dirac_orbit(penalty):
    """The data is the point 0, the generator the point theta, and the critic psi times x."""
    critic = Critic(lambda psi, x: psi * x[:, 0], optax.sgd(0.02), penalty)

    def turn(carry, key):
        theta, judge = carry
        judge, _ = critic.learn(judge, lambda key: (jnp.zeros((1, 1)), theta), key, 5)
        theta += 0.1 * jax.grad(lambda x: critic.score(judge.params, x).sum())(theta)
        return (theta, judge), theta[0, 0] + 1j * judge.params

    start = jnp.ones((1, 1)), critic.start(jnp.float32(1))
    return np.asarray(jax.lax.scan(turn, start, jax.random.split(KEY, 1000))[1])


def test_the_dirac_gan_converges_with_a_penalty_and_circles_without():
    assert abs(dirac_orbit(1.0)[-1]) < 1e-4
    circling = dirac_orbit(0.0)
    assert 1.2 < abs(circling).min() < abs(circling).max() < 1.6
    assert abs(np.unwrap(np.angle(circling))[-1]) > 10 * 2 * np.pi


def test_the_distance_is_of_sets_and_in_grey_levels():
    points = np.random.default_rng(0).uniform(0, 255, (50, 1))
    assert sliced_distance(points, points[::-1]) == 0
    assert sliced_distance(points, points + 3) == pytest.approx(3)


def test_the_frechet_distance_is_the_formulas():
    rng = np.random.default_rng(0)
    first, second = (rng.normal(size=(n, 5)) @ rng.normal(size=(5, 5)) + n / 100 for n in (90, 200))
    a, b = np.cov(first.T), np.cov(second.T)
    gap = first.mean(0) - second.mean(0)
    expected = gap @ gap + np.trace(a + b - 2 * scipy.linalg.sqrtm(a @ b).real)
    assert frechet_distance(first, second, np.asarray) == pytest.approx(expected)
    assert frechet_distance(first[:3], first[:3], np.asarray) == pytest.approx(0, abs=1e-9)
    with pytest.raises(InputError, match="a row of finite numbers for each of 64"):
        frechet_distance(first, second, np.sum)


@pytest.mark.parametrize(
    ("dark", "bright", "dtype"),
    [(0, 1, bool), (0, 1, np.uint8), (-0.01, 1.001, np.float32), (0, 255.3, float), (0, 255, int)],
)
def test_images_on_either_scale_are_black_and_white(dark, bright, dtype, tmp_path):
    pattern = np.eye(4)[None, ..., None].repeat(10, 0)
    np.savez(tmp_path / "x.npz", np.where(pattern, bright, dark).astype(dtype))
    assert np.array_equal(read_images(tmp_path / "x.npz"), 255 * pattern)


def test_images_on_another_scale_or_in_a_damaged_file_are_refused(tmp_path):
    np.savez_compressed(path := tmp_path / "x.npz", np.arange(1600).reshape(-1, 4, 4) % 17)
    with pytest.raises(InputError, match="from 0 to 16"):
        read_images(path)
    path.write_bytes(path.read_bytes()[:70] + bytes(20) + path.read_bytes()[90:])
    with pytest.raises(InputError, match=r"x\.npz"):
        read_images(path)


def test_a_feature_network_that_is_not_installed_is_named_before_the_fit(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    np.savez(tmp_path / "blank.npz", np.zeros((30, 4, 4)))
    words = "model.features=timm/resnet18.a1_in1k", "model.filters=none", "model.width=2"
    out = cli(
        "fit", "gan/frames", *words, "--data", tmp_path / "blank.npz", "--out", tmp_path / "x"
    )
    assert out.status == 2
    assert "jaxrl[frechet]" in out.err
    assert not list(tmp_path.glob("x/checkpoints/*"))


@pytest.mark.slow
@pytest.mark.optimized
def test_a_gan_learns_the_images_of_a_file_and_not_just_their_mean(tmp_path):
    bars = np.eye(4)[np.random.default_rng(0).integers(4, size=3000), :, None].repeat(4, 2)
    np.savez(tmp_path / "bars.npz", labels=np.zeros(3000), images=bars)
    fit = "fit", "gan/frames", "model.width=32", "model.learning_rate=0.003", "total_steps=1500"
    assert cli(*fit, "--data", tmp_path / "bars.npz", "--out", tmp_path / "fit").status == 0
    result = summary(tmp_path / "fit")
    assert result["test"]["loss"] < min(result["baseline"].values()) / 2
    assert imageio.imread(tmp_path / "fit" / "samples.png").shape == (780, 780, 3)
    model, real = jaxrl.load_model(tmp_path / "fit"), np.uint8(255 * bars[:500, ..., None])
    assert model.sample(KEY, 5).shape == (5, 4, 4, 1)
    near, far = (model.frechet_distance(x, lambda x: x[:, 0, :, 0]) for x in (real, real // 2))
    assert near < far / 4
    with pytest.raises(InputError, match="should be uint8"):
        model.frechet_distance(bars, np.ravel)
    for images, cause in [
        (bars[::-1], "differs"),
        (bars - 1, "from 0 to 255"),
        (bars[0], "no array"),
    ]:
        np.savez(tmp_path / "bars.npz", images=images)
        status, _, err = cli(*fit, "--data", tmp_path / "bars.npz", "--out", tmp_path / "fit")
        assert status == 2
        assert "bars.npz" in err
        assert cause in err


POLE = "ppo/cartpole", "env.backend=jax"  # At a third of its length, some imitators still fall.


@pytest.fixture(scope="module")
def games(tmp_path_factory):
    out = tmp_path_factory.mktemp("games") / "data"
    assert cli("collect", "random", "env.id=CartPole-v1", "--steps", 800, "--out", out).status == 0
    return out


@pytest.mark.slow
@pytest.mark.optimized
def test_an_imitator_becomes_like_whom_it_is_shown(tmp_path):
    """Any reward above 0 would teach it to balance, so the novice's imitator must not."""
    assert cli("train", *POLE, "--out", tmp_path / "teacher").status == 0
    scores, games = {}, tmp_path / "games"
    for name, epsilon in {"expert": 0, "novice": 1}.items():
        play = "--epsilon", epsilon, "--steps", 8100, "--out", games / name
        assert cli("collect", tmp_path / "teacher", *play).status == 0
        assert (
            cli("train", *POLE, f"agent.imitate={games / name}", "--out", tmp_path / name).status
            == 0
        )
        scores[name] = jaxrl.evaluate(jaxrl.load_policy(tmp_path / name), 16).mean()
    assert scores["expert"] > 300
    assert scores["novice"] < 60


@pytest.mark.slow
def test_an_imitator_never_sees_the_true_reward_and_resumes(games, tmp_path):
    def unpaid(settings):
        env = jaxrl.make_env(**dict(settings))

        def step(state, action):
            state, timestep = env.step(state, action)
            return state, timestep._replace(reward=-timestep.reward)

        return env._replace(step=step)

    settings = {"env.backend": "jax", "total_steps": 1536, "agent.imitate": str(games)}
    config = jaxrl.load_config("ppo/cartpole", settings)
    jaxrl.run(config, out=tmp_path / "unpaid", env=unpaid)
    with signal_in_update(2), pytest.raises(SystemExit):
        jaxrl.run(config, out=tmp_path / "broken")
    jaxrl.run(config, out=tmp_path / "broken")
    assert fingerprints(tmp_path / "broken") == fingerprints(tmp_path / "unpaid")


@pytest.mark.parametrize(
    ("word", "cause"),
    [("agent.expert_episodes=900", "games are whole"), ("env.id=Acrobot-v1", "CartPole-v1 there")],
)
def test_games_that_do_not_fit_are_refused(word, cause, games, tmp_path):
    status, _, err = cli("train", *POLE, f"agent.imitate={games}", word, "--out", tmp_path)
    assert status == 2
    assert "dataset.json" in err
    assert cause in err
