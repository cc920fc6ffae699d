import re

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import keys, slow, small_config
from jax.scipy import stats

import jaxrl
from jaxrl.networks import conv
from jaxrl.networks.distributions import Categorical, Gaussian, to_action
from jaxrl.networks.layers import dense_product, spectrally_normalized

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def network_for(shape, dtype=np.float32, **settings):
    env = jaxrl.Env(2, jaxrl.ArraySpec(shape, dtype), jaxrl.DiscreteSpec(3), None, None)
    overrides = {f"network.{key}": value for key, value in settings.items()}
    return jaxrl.make_network(jaxrl.load_config("ppo/atari", overrides), env)


def lax_conv(x, kernel, stride):
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, "VALID", dimension_numbers=layout)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("height", "width", "size", "stride"), [(84, 84, 8, 4), (21, 18, 4, 2), (9, 7, 3, 1)]
)
def test_the_fast_convolution_matches_lax_conv(height, width, size, stride, platform, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    x, kernel = normal(2, height, width, 3), normal(size, size, 3, 5)
    cotangent = normal(*lax_conv(x, kernel, stride).shape)

    def output_and_gradients(convolve):
        y, pull_back = jax.vjp(lambda x, kernel: convolve(x, kernel, stride), x, kernel)
        return y, *pull_back(cotangent)

    with jax.default_matmul_precision("highest"):
        *fast, reference = map(output_and_gradients, (conv.patch_conv, conv.tile_conv, lax_conv))
    chex.assert_trees_all_close(reference, *fast, atol=5e-4)


@jax.default_matmul_precision("highest")
def test_same_padding_is_flaxs():
    x, ours, theirs = normal(2, 21, 10, 3), conv.Conv(5, 4, 2, "SAME"), nn.Conv(5, (4, 4), 2)
    expected, params = jax.jit(theirs.init_with_output)(jax.random.key(0), x)
    np.testing.assert_allclose(jax.jit(ours.apply)(params, x), expected, atol=1e-5)


@jax.default_matmul_precision("highest")
def test_a_large_dense_layer_on_few_rows_is_flaxs():
    x, ours, theirs = normal(3, 2048), nn.Dense(512, dot_general=dense_product), nn.Dense(512)
    params = jax.jit(theirs.init)(jax.random.key(0), x)

    def value_and_gradients(layer):
        return jax.value_and_grad(lambda *a: jnp.sin(layer.apply(*a)).sum(), (0, 1))(params, x)

    chex.assert_trees_all_close(*map(value_and_gradients, (ours, theirs)), atol=1e-3)


def test_spectral_norm_leaves_a_largest_singular_value_of_one():
    kernel = spectrally_normalized(jax.random.uniform(jax.random.key(0), (2, 2, 5, 8)))
    assert np.linalg.norm(kernel.reshape(20, 8), 2) == pytest.approx(1, abs=0.01)


def test_the_nature_cnn_has_its_published_size():
    params = jax.eval_shape(network_for((84, 84, 4), np.uint8).init, jax.random.key(0))
    assert sum(x.size for x in jax.tree.leaves(params["params"]["actor_torso"])) == 1_684_128


@pytest.mark.parametrize(
    ("torso", "memory"),
    [("mlp", "lstm"), slow("nature", "lnlstm"), ("small", "lnlstm"), slow("impala", "lstm")],
)
def test_memory_carries_over_steps_and_forgets_at_an_episodes_start(torso, memory):
    network = network_for((36, 36, 2), np.uint8, torso=torso, memory=memory)
    params, apply = jax.jit(network.init)(jax.random.key(0)), jax.jit(network.apply)
    obs = RNG.integers(256, size=(3, 2, 36, 36, 2), dtype=np.uint8)
    obs[1:, 1] = obs[1:, 0]
    first = jnp.array([[1, 1], [0, 0], [1, 1]], bool)
    values = apply(params, network.init_memory(2), obs, first)[0]["value"]
    assert abs(values[1, 0] - values[1, 1]) > 1e-4
    np.testing.assert_allclose(values[2, 0], values[2, 1], atol=1e-6)

    carried = network.init_memory(2)
    for t in range(3):
        outputs, carried = apply(params, carried, obs[t : t + 1], first[t : t + 1])
        np.testing.assert_allclose(outputs["value"][0], values[t], atol=1e-3)


def test_normalised_inputs_make_a_network_blind_to_their_scale():
    network = network_for((3,), torso="mlp", normalize_observations=True)
    obs, rows = normal(20, 2, 3), jnp.ones((20, 2), bool)

    def values(obs):
        params = network.observe(network.init(jax.random.key(0)), obs, rows)
        return network.apply(params, {}, obs, rows)[0]["value"]

    assert values(obs).std() > 0.05
    np.testing.assert_allclose(values(obs), values(30 * obs + 7), atol=1e-3)


def test_distributions_match_their_formulas():
    gaussian = Gaussian(jnp.array([0.5, -1]), jnp.log(jnp.array([0.3, 2])))
    samples = jax.vmap(gaussian.sample)(jax.random.split(jax.random.key(0), 20_000))
    expected = stats.norm.logpdf(samples, gaussian.mean, jnp.array([0.3, 2])).sum(-1)
    np.testing.assert_allclose(gaussian.log_prob(samples), expected, atol=1e-4)
    assert gaussian.entropy() == pytest.approx(-float(expected.mean()), abs=0.03)
    categorical = Categorical(jnp.log(jnp.array([2.0, 1, 1])))
    assert categorical.log_prob(jnp.array(1)) == pytest.approx(np.log(0.25))
    assert categorical.entropy() == pytest.approx(1.5 * np.log(2))


def test_asymmetric_bounds_are_covered_and_never_left():
    actions = to_action(jnp.array([[-9.0], [-1], [0], [1], [9]]), jaxrl.BoxSpec((1.0,), (3.0,)))
    assert actions[:, 0].tolist() == [1, 1, 2, 3, 3]


def test_unbounded_actions_are_refused():
    env = jaxrl.Env(4, jaxrl.ArraySpec((1,)), jaxrl.BoxSpec((0.0,), (np.inf,)), None, None)
    with pytest.raises(ValueError, match=r"'ppo' needs .* finite bounds"):
        jaxrl.make_network(small_config(), env)


def test_centred_frames_hide_whatever_stands_still():
    network = network_for((12, 12, 4), torso="small", center_frames=True)
    params, frames = jax.jit(network.init)(jax.random.key(0)), normal(1, 2, 12, 12, 4)

    def values(obs):
        return network.apply(params, {}, obs, jnp.ones((1, 2), bool))[0]["value"]

    np.testing.assert_allclose(values(frames + normal(12, 12, 1)), values(frames), atol=1e-3)
    assert not np.allclose(values(frames + normal(12, 12, 4)), values(frames), atol=1e-2)


def test_under_vmap_seeds_are_initialised_in_turn():
    init = network_for((3,), torso="mlp", hidden_sizes=5).init
    both = jax.jit(jax.vmap(init)).trace(keys(0, 1))
    shapes = re.findall(r"f32\[([\d,]+)\] [^=]*= qr\[", str(both.jaxpr))
    assert shapes
    assert all(shape.count(",") == 1 for shape in shapes)
    second = jax.tree.map(lambda x: x[1], both.lower().compile()(keys(0, 1)))
    chex.assert_trees_all_close(second, jax.jit(init)(jax.random.key(1)), atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((12, 12, 4), (2, 0, 1)),
        ((12, 14, 3), (2, 0, 1)),
        ((12, 12, 3, 4), (3, 0, 1, 2)),
        ((12, 12, 3, 4), (3, 2, 0, 1)),
    ],
)
def test_images_with_their_channels_first_are_seen_as_the_same_pictures(shape, axes):
    def features(image):
        network = network_for(image.shape, torso="small", features=4)
        params, first = network.init(jax.random.key(0)), jnp.ones((1, 1), bool)
        return network.apply(params, {}, image[None, None], first)[0]["features"]

    image, features = normal(*shape), jax.jit(features)
    np.testing.assert_allclose(features(image.transpose(axes)), features(image), atol=1e-5)
