import jax
import jax.numpy as jnp
import numpy as np
import optax
import probes
import pytest
from helpers import cli, fingerprints, identical, signal_in_update, small_config
from learners import DISCRETE, KEY, config_for

import jaxrl
from jaxrl.agents.common.optimizers import make_optimizer


@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        ({}, [1, 0.75, 0.5, 0]),
        ({"anneal_learning_rate": False}, [1, 1, 1, 1]),
        ({"anneal_to": 0.2}, [1, 0.8, 0.6, 0.2]),
        ({"anneal_schedule": "cosine"}, [1, (1 + 0.5**0.5) / 2, 0.5, 0]),
        ({"anneal_schedule": "exponential", "anneal_to": 1e-4}, [1, 0.1, 0.01, 1e-4]),
        ({"warmup_steps": 512}, [0.25, 0.75 * 0.75, 0.5, 0]),
    ],
)
def test_a_schedule_has_its_shape(settings, shares):
    config = small_config(total_steps=1024, agent=settings)
    rates = make_optimizer(config, list).schedule(jnp.array([0, 256, 512, 1024]))
    np.testing.assert_allclose(rates / config.agent.learning_rate, shares, atol=1e-6)


def test_with_replay_the_warm_up_begins_when_learning_does():
    config = jaxrl.load_config("dqn/atari", {"agent.warmup_steps": 400})
    rates = make_optimizer(config, list).schedule(100_000 - 4 + jnp.array([-100, 100, 400]))
    np.testing.assert_allclose(rates, [0, 0.25e-4, 1e-4], rtol=1e-6)


def test_weight_decay_is_adamws_on_the_kernels():
    config = small_config(agent={"weight_decay": 0.5, "max_grad_norm": None})
    params = {"kernel": jnp.array([1.0, -2]), "bias": jnp.array([3.0])}
    grads = {"kernel": jnp.array([0.1, 0.3]), "bias": jnp.array([-0.2])}
    ours = make_optimizer(config, lambda: [optax.scale_by_adam()])
    theirs = optax.adamw(1e-3, weight_decay=0.5, mask={"kernel": True, "bias": False})
    expected = optax.apply_updates(params, theirs.update(grads, theirs.init(params), params)[0])
    stepped, _ = ours.step(params, ours.init(params), grads, jnp.int32(0))
    jax.tree.map(lambda *x: np.testing.assert_allclose(*x, rtol=1e-6), stepped, expected)


@pytest.mark.parametrize("agent", ["a2c", "pqn", "dqn", "sac"])
def test_the_users_optimiser_is_the_only_one_and_leaves_the_statistics_alone(agent):
    """It halves every weight at its first step, and does nothing more."""
    halving = optax.chain(
        optax.set_to_zero(),
        optax.add_decayed_weights(-0.5),
        optax.scale_by_schedule(lambda count: count == 0),
    )
    env = probes.match_the_cue if agent in DISCRETE else probes.aim
    rates = {f"agent.{x}learning_rate" for x in ("", "critic_", "anneal_")}
    config = config_for(agent, without=rates, network__normalize_observations=True)
    trainer = jaxrl.make_trainer(config, env=env, optimizer=lambda config: halving)
    before = trainer.init(KEY)
    after, metrics = trainer.update(before)
    old, new = (x.params["actor"] if agent == "sac" else x.params for x in (before, after))
    assert identical(new["params"], jax.tree.map(lambda x: x / 2, old["params"]))
    assert new["seen"].rows == 16 * 8
    assert "learning_rate" not in metrics


def test_a_run_needs_its_optimiser_to_resume_and_not_to_play(tmp_path):
    def adamw(config):
        return optax.adamw(optax.warmup_cosine_decay_schedule(0, 1e-2, 4, 4 * config.num_updates))

    config, whole, broken = small_config(total_steps=512), tmp_path / "whole", tmp_path / "broken"
    jaxrl.run(config, out=whole, optimizer=adamw)
    with signal_in_update(2), pytest.raises(SystemExit):
        jaxrl.run(config, out=broken, optimizer=adamw)
    status, _, err = cli("resume", broken)
    assert (status, "optimizer= is" in err) == (2, True)
    assert "optimizer=" in cli("verify", whole).err
    jaxrl.run(config, out=broken, optimizer=adamw)
    assert fingerprints(broken) == fingerprints(whole)

    later = small_config(init_from=str(whole), network__freeze_torso=True, agent__weight_decay=1)
    trainer = jaxrl.make_trainer(later)
    torsos = [jaxrl.load_policy(whole).params, trainer.update(trainer.init(KEY))[0].params]
    assert identical(*(x["params"]["actor_torso"] for x in torsos))


def test_an_optimiser_that_is_no_factory_is_refused():
    with pytest.raises(ValueError, match="lambda config: optax"):
        jaxrl.make_train(small_config(), optimizer=optax.adam(1e-3))
