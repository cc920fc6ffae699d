"""The programs that a GPU would be given, traced and lowered without one."""

import os
import subprocess
import sys
import warnings

import flax.linen as nn
import jax
import numpy as np
import pytest
from helpers import slow, small_config

import jaxrl
from benchmarks.speed.gpu_memory import gpu_programs, needed_bytes
from jaxrl.core.errors import InputError
from jaxrl.envs.host import pools
from jaxrl.extensions.offline.config import load_fit_config
from jaxrl.networks.layers import Embed, max_pool
from jaxrl.runs.devices import memory
from jaxrl.runs.devices.replicas import Replicas
from jaxrl.runs.devices.slow_operations import equations, slow_operations
from jaxrl.runs.process import hosts

SMALL_BUFFER = {"agent.buffer_size": 1000}
AGENTS = {
    "ppo/atari-gpu": {},
    "ppo/pong": {"network.torso": "impala", "network.memory": "lstm"},
    "a2c/atari": {},
    "pqn/atari-gpu": {},
    "reinforce/pong-frames": {},
    "rainbow/atari": SMALL_BUFFER,
    "quick/atari100k": SMALL_BUFFER,
    **dict.fromkeys(["der/atari100k", "drq/atari100k", "spr/atari100k"], SMALL_BUFFER),
    **dict.fromkeys(["bbf/atari100k", "iqn/atari", "btr/atari"], SMALL_BUFFER),
    "impala/atari": {},
    "pqn/atari-hadamax": {},
    "ddpg/cartpole": {},
    "td3/pendulum": {},
    "sac/pendulum": {"seeds": "0,1"},
    "ppo/instructions": {},
    "ppo/captions": {},
    "ppo/duel-pixels": {},
}


@pytest.fixture(autouse=True)
def forgotten_traces():
    """A jitted helper that was traced for one backend must not serve the other."""
    jax.clear_caches()
    yield
    jax.clear_caches()


def host_calls(traced):
    return sum("callback" in x.primitive.name for x in equations(traced.jaxpr.jaxpr))


def check_for_cuda(traced):
    assert slow_operations(traced.jaxpr.jaxpr) == []
    if host_calls(traced):  # Only CUDA's own backend can lower those.
        return
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "select_and_scatter" not in text
    assert "stablehlo.convolution" not in text


@pytest.mark.slow
@pytest.mark.parametrize("preset", AGENTS)
def test_no_agent_has_a_serial_operation_or_a_needless_call_to_the_host(preset):
    config = jaxrl.load_config(preset, AGENTS[preset])
    for traced in gpu_programs(config):
        check_for_cuda(traced)
        # A step in the loop, or a swap of halves; and the sending and receiving around it.
        assert host_calls(traced) <= (3 if config.half_batches or config.lag else 1)


@pytest.mark.parametrize("preset", ["dqn/atari", slow("rainbow/atari")])
def test_once_learning_has_begun_only_the_emulators_stop_a_gpu(preset, monkeypatch):
    """A `while` or a `cond` waits for the host, and each turn of a `scan` is a launch."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    replicas = Replicas(jaxrl.load_config(preset, SMALL_BUFFER), [])
    steps = list(equations(replicas.traced["whole"].jaxpr.jaxpr))
    assert not {"while", "cond"} & {x.primitive.name for x in steps}
    scans = [x.params for x in steps if x.primitive.name == "scan"]
    assert [x["length"] for x in scans if x["length"] > max(x["unroll"], 1)] == [128]
    calls = [x for x in steps if x.primitive.name == "io_callback"]
    assert {(len(x.invars), len(x.outvars)) for x in calls} == {(1, 1)}
    # Without a barrier before each change of the sum tree, XLA copies the tree.
    made_by = {var: x.primitive.name for x in steps for var in x.outvars}
    changes = [made_by[x.invars[0]] for x in steps if x.primitive.name == "scatter-min"]
    assert set(changes) == {"optimization_barrier"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "gigabytes"),
    [({}, 2), ({"network.torso": "impala", "network.dtype": "float32"}, 8)],
)
def test_activations_stay_within_their_budget(changes, gigabytes):
    config = jaxrl.load_config("ppo/atari-gpu", changes | {"agent.rollout_length": 128})
    assert 0.5e9 < needed_bytes(config) < 1e9 * gigabytes + 2 * 128 * 129 * 84 * 84 * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "preset", ["ram/best", "ram/deep", "frames/pong", "probe/pong", "gan/frames"]
)
def test_no_fit_has_a_serial_operation(preset):
    [traced] = gpu_programs(load_fit_config(preset, {}))
    check_for_cuda(traced)
    assert host_calls(traced) == 0


class Ordinary(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.max_pool(nn.Conv(2, 2)(x[..., None]), (2,))
        return x.reshape(len(x), -1) + nn.Embed(3, 6)((x[:, 0, 0] > 0) * 1)


@pytest.mark.parametrize("deterministic", [True, False])
def test_a_torso_that_determinism_would_cripple_is_warned_of(deterministic):
    config = small_config(deterministic=deterministic).with_factories(network=lambda _: Ordinary())
    with warnings.catch_warnings(record=True, action="always") as caught:
        gpu_programs(config)
    said = " ".join(str(x.message) for x in caught)
    assert [word in said for word in ("convolution", "pooling", "nn.Embed")] == [deterministic] * 3


def test_a_program_that_does_not_fit_is_refused_with_a_remedy(monkeypatch):
    replicas = Replicas(small_config(), [])
    monkeypatch.setattr(memory, "_device_limit", lambda: 1000)
    with pytest.raises(InputError, match=r"compiled update needs .* raise agent.num_minibatches"):
        replicas.compile()


@pytest.mark.parametrize("size", [7, 8])
def test_pooling_is_flaxs_with_its_gradient(size):
    images = np.random.default_rng(0).normal(size=(2, size, 5, 3)).astype(np.float32)
    ours, theirs = (
        jax.jit(jax.value_and_grad(lambda x, pool=pool: (pool(x) ** 3).sum()))(images)
        for pool in (lambda x: max_pool(x, 3, 2), lambda x: nn.max_pool(x, (3, 3), (2, 2), "SAME"))
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), ours, theirs)


def test_an_embedding_reads_flaxs_weights():
    words = np.array([[2, 0]])
    expected, weights = nn.Embed(3, 4).init_with_output(jax.random.key(0), words)
    assert np.array_equal(Embed(3, 4).apply(weights, words), expected)


def test_a_pool_has_a_thread_for_each_core_that_the_job_was_given(monkeypatch):
    monkeypatch.setattr(pools, "cores", lambda: 3)
    builder = pools.pool_builder(jaxrl.load_config("ppo/atari").env, list(range(8)))
    assert builder.keywords["num_threads"] == 3


@pytest.mark.parametrize(("visible", "asked"), [("0", [0]), ("0,1", None)])
def test_a_slurm_task_that_sees_one_gpu_takes_that_one(visible, asked, monkeypatch):
    for name in hosts.SLURM_VARIABLES:
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    calls = []
    monkeypatch.setattr(hosts, "_initialize", lambda **options: calls.append(options))
    hosts.connect(None, None, None, slurm=True)
    assert calls[0]["local_device_ids"] == asked


@pytest.mark.slow
def test_a_list_of_platforms_gains_the_cpu_that_emulators_need():
    script = "import jax, jaxrl; jaxrl.load_config('ppo/atari'); print(jax.config.jax_platforms)"
    variables = os.environ | {"JAX_PLATFORMS": "cuda"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)
    assert printed.strip() == "cuda,cpu"
