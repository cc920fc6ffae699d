"""Torsos of the user's own: linen and NNX, with dropout and batch norm."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from helpers import SMALL, cli, identical, keys, outcome, signal_in_update, small_config
from learners import DISCRETE, KEY, config_for

import jaxrl
from benchmarks.common import words

# Flax 0.12.12's cannot be imported with JAX 0.12.2.
nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
nnx_torso = pytest.importorskip("nnx_torso")


class Linen(nn.Module):
    @nn.compact
    def __call__(self, obs, train):
        x = nn.BatchNorm(not train, momentum=0.5)(nn.Dense(16)(obs + 3))
        return nn.Dropout(0.1)(nn.tanh(x), not train)


def linen(settings):
    return Linen()


def in_nnx(settings):
    return nnx_torso.Torso(nnx_torso.Settings(torso="nnx", inputs=3, width=16), nnx.Rngs(0))


@pytest.mark.parametrize(
    ("agent", "torso"),
    [("ppo", in_nnx), ("dqn", linen), ("td3", in_nnx)],
)
@pytest.mark.slow
def test_a_torso_learns_with_its_statistics_and_plays_without_dropout(agent, torso):
    env = probes.match_the_cue if agent in DISCRETE else probes.aim
    trainer = jaxrl.make_trainer(config_for(agent, total_steps=5000), env=env, network=torso)
    state = start = trainer.init(KEY)
    for _ in range(trainer.num_updates):
        state, _ = trainer.update(state)
    old, new = (x.params.get("actor", x.params) for x in (start, state))
    for collection in ("params", "batch_stats"):
        changed = jax.tree.map(lambda a, b: (a != b).any(), old[collection], new[collection])
        assert all(jax.tree.leaves(changed))
    policy = trainer.policy(state)
    assert jaxrl.evaluate(policy, 20, greedy=True).min() > (0.9 if agent in DISCRETE else -0.1)
    obs = np.array([[1, 0, 1], [1, 0, 1], [1, 0, -1]], np.float32)
    together, alone = (policy.predict(x)["features"] for x in (obs, obs[:1]))
    np.testing.assert_allclose(together[:2], alone.repeat(2, 0), atol=1e-4)


@pytest.mark.parametrize("torso", [linen, in_nnx])
def test_only_the_online_network_drops_out_and_each_step_drops_others(torso):
    def loss(learner, batch):
        online, detached = (x(batch.obs)["features"] for x in (learner.online, learner.detached))
        dropped = {"online": online == 0, "detached": detached == 0}
        return {"loss": 0 * batch.reward} | {k: x.mean(-1) for k, x in dropped.items()}

    def agent(config, env):
        return jaxrl.make_agent(config, env, loss=loss)

    config = config_for("a2c", total_steps=1024)
    _, metrics = jaxrl.make_train(config, env=probes.match_the_cue, network=torso, agent=agent)(KEY)
    np.testing.assert_allclose(metrics["online"], 0.1 if torso is linen else 0.05, atol=0.025)
    assert len(set(metrics["online"].tolist())) > 1
    assert not metrics["detached"].any()


def test_each_seed_and_each_torso_in_nnx_has_weights_of_its_own():
    trainer = jaxrl.make_trainer(config_for("ppo"), env=probes.match_the_cue, network=in_nnx)
    layers = jax.vmap(trainer.init)(keys(0, 1, 0)).params["params"]
    actor, critic = (
        layers[x]["module"]["first"]["kernel"] for x in ("actor_torso", "critic_torso")
    )
    assert identical(actor[0], actor[2])
    assert len({x.tobytes() for x in np.concatenate([actor[:2], critic[:2]])}) == 4


@pytest.mark.slow
def test_a_run_with_the_nnx_example_resumes(tmp_path):
    settings = {key: x for key, x in SMALL.items() if key != "network.hidden_sizes"}
    train = ["train", "ppo/cartpole", *words(settings), "network.torso=nnx", "--out"]
    assert cli(*train, tmp_path / "whole").status == 0
    with signal_in_update(5):
        assert cli(*train, tmp_path / "broken").status == 143
    assert cli("resume", tmp_path / "broken").status == 0
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")


class NoParams(nnx.Module):
    def __init__(self):
        self.kernel = nnx.Variable(jnp.ones((4, 4)))

    def __call__(self, obs):
        return obs @ self.kernel[...]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (
            lambda: nn.Sequential([nn.Dense(4), nn.Dropout(0.5, deterministic=False)]),
            "told when it learns",
        ),
        (lambda: nn.Sequential([nn.BatchNorm(use_running_average=True)]), "told when it learns"),
        (NoParams, "no nnx.Param"),
        (lambda: jax.tree_util.Partial(jnp.dot, b=jnp.ones((4, 4))), "cannot be trained"),
        (lambda: None, "cannot be trained"),
        (lambda: jnp.tanh, "cannot be trained"),
        (lambda: nn.Sequential([jnp.tanh]), "nothing in it would learn"),
    ],
)
def test_what_cannot_be_trained_is_refused(make, cause):
    with pytest.raises(ValueError, match=cause):
        jax.eval_shape(jaxrl.make_train(small_config(), network=lambda settings: make()), KEY)
