"""The built-in agents with parts replaced, from public names alone."""

import ast
from pathlib import Path

import drq
import jax
import jax.numpy as jnp
import munchausen
import numpy as np
import probes
import pytest
import qr_dqn
import spo
from helpers import cli, identical, outcome, signal_in_update, small_config
from learners import KEY, config_for, first_rollout, learning, trained

import jaxrl
from benchmarks.common import rows
from jaxrl import losses

EXAMPLES = {munchausen: "dqn", qr_dqn: "dqn", drq: "dqn", spo: "ppo"}
EXAMPLE_FILES = sorted(Path(spo.__file__).parent.glob("*.py"))


def with_parts(**parts):
    return lambda config, env: jaxrl.make_agent(config, env, **parts)


def after_one_update(config, env, **parts):
    loop, state, rollout = first_rollout(config.with_factories(agent=with_parts(**parts)), env)
    return learning(loop)(state, rollout)


@pytest.mark.parametrize("path", EXAMPLE_FILES, ids=lambda path: path.stem)
def test_an_example_uses_only_public_names(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    attributes = [x for x in nodes if isinstance(x, ast.Attribute)]
    for module in (jaxrl, losses, jaxrl.parts):
        name = module.__name__.rpartition(".")[2]
        assert {x.attr for x in attributes if getattr(x.value, "id", "") == name} <= {
            *module.__all__
        }
    of_others = [x.attr for x in attributes if getattr(x.value, "id", "") != "self"]
    assert {name for name in of_others if name.startswith("_")} <= {"_replace"}
    assert not [x for x in nodes if isinstance(x, ast.ImportFrom) and x.module.startswith("jaxrl.")]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda module: module.__name__)
@pytest.mark.slow
def test_an_example_learns(example):
    config = config_for(EXAMPLES[example], agent__name=example.__name__, total_steps=5000)
    config = config.replace({"agent.double": False}) if example is munchausen else config
    env = probes.match_the_picture if example is drq else probes.match_the_cue
    assert jaxrl.evaluate(trained(config, env)[0], 200).mean() > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda module: module.__name__)
def test_an_example_trains_on_pong_from_the_command_line(example, tmp_path):
    short = ["total_steps=128", "env.frame_size=16", "agent.rollout_length=8"]
    short += ["agent.learning_starts=64", "agent.buffer_size=256"] * (example is not spo)
    train = ["train", f"{EXAMPLES[example]}/pong", f"agent.name={example.__name__}", *short]
    assert cli(*train, "--plugin", example.__file__, "--out", tmp_path).status == 0
    assert float(rows(tmp_path / "metrics.csv")[-1]["loss"]) != 0


@pytest.mark.slow
def test_quantiles_spread_over_a_return_that_is_left_to_chance():
    env = probes.probe(2, lambda cue, time, action: 4 * cue * (time == 1))
    config = config_for("dqn", agent__name="qr_dqn", agent__atoms=4, agent__kappa=0.1)
    metrics = trained(config, env)[1]
    # The second step hides the cue, so its return is -4 or 4. The first bootstraps half of that.
    assert metrics["spread"][-1] == pytest.approx((8 + 4) / 2, abs=0.3)


def test_drq_shifts_each_image_by_its_own_offset():
    dots = jnp.zeros((400, 7, 7, 1), jnp.uint8).at[:, 3, 3].set(9)
    _, *places, _ = np.nonzero(np.asarray(drq.shifted(dots, KEY, 2)))
    assert set(zip(*places, strict=True)) == {(y, x) for y in range(1, 6) for x in range(1, 6)}


def test_a_loss_sees_the_old_policy_and_keeps_a_state_that_resumes(tmp_path):
    def loss(learner, batch):
        new, old = learner.online(batch.obs)["policy"], batch.old_policy
        kl = (jax.nn.softmax(old.logits) * jax.nn.log_softmax(old.logits - new.logits)).sum(-1)
        return {
            "loss": -batch.advantage * new.log_prob(batch.action) + kl / learner.state["count"],
            "mismatch": jnp.abs(old.log_prob(batch.action) - batch.log_prob),
            "count": jnp.full(batch.valid.shape, learner.state["count"]),
        }

    agent = with_parts(
        loss=loss,
        loss_state={"count": 1.0},
        update_loss_state=lambda state, means: {"count": means["count"] + 1},
    )
    config = small_config(total_steps=512, log_every=128, lag=1)
    jaxrl.run(config, out=tmp_path / "whole", agent=agent)
    with signal_in_update(2), pytest.raises(SystemExit):
        jaxrl.run(config, out=tmp_path / "broken", agent=agent)
    jaxrl.run(config, out=tmp_path / "broken", agent=agent)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")
    logged = rows(tmp_path / "whole" / "metrics.csv")[1:]
    assert [float(row["count"]) for row in logged] == pytest.approx([2.5, 6.5, 10.5])
    assert max(float(row["mismatch"]) for row in logged) < 1e-6


@pytest.mark.parametrize("agent", ["dqn", "td3"])
def test_a_replay_loss_keeps_n_step_returns_and_sets_the_priorities(agent):
    def loss(learner, batch):
        q = learner.online(batch.obs, *[batch.action] * (agent == "td3"))
        return {"loss": 0 * q.mean() + batch.reward, "error": 9 + 0 * batch.reward}

    config = config_for(agent, agent__n_step=3, agent__prioritized=True, agent__beta_start=0)
    actions = probes.TWO_ACTIONS if agent == "dqn" else probes.ONE_TO_THREE
    counting = {"loss_state": 0, "update_loss_state": lambda count, means: count + 1}
    env = probes.probe(100, lambda *_: 1.0, actions)
    after, metrics = after_one_update(config, env, loss=loss, **counting)
    assert metrics["loss" if agent == "dqn" else "critic_loss"] == pytest.approx(1 + 0.5 + 0.25)
    assert "error" not in metrics
    assert after.agent.replay.max_priority == pytest.approx(3)
    assert after.agent.learner.loss_state == config.agent.gradient_steps


@pytest.mark.parametrize("agent", ["a2c", "pqn", "dqn"])
def test_a_transform_has_a_new_key_for_each_batch_and_only_online_has_a_gradient(agent):
    def noisy_rewards(batch, key):
        return batch._replace(reward=jnp.full(batch.reward.shape, jax.random.uniform(key)))

    def loss(learner, batch):
        outputs = jax.tree.leaves([learner.detached(batch.obs), learner.target(batch.obs)])
        return {"loss": sum(x.sum() for x in outputs) + 0 * batch.reward, "drawn": batch.reward}

    config = config_for(agent, total_steps=1024)
    trainer = jaxrl.make_trainer(config, env=probes.late_reward)
    train = jaxrl.make_train(
        config, env=probes.late_reward, agent=with_parts(loss=loss, transform=noisy_rewards)
    )
    state, metrics = train(KEY)
    assert len(set(metrics["drawn"].tolist())) == 4
    assert identical(state.params, trainer.init(KEY).params)


@pytest.mark.parametrize(
    ("agent", "parts", "cause"),
    [
        ("ppo", {"loss": lambda learner, batch: batch.reward}, 'a dict with "loss"'),
        ("ppo", {"loss": lambda learner, batch: {"loss": batch.reward.mean()}}, "takes the mean"),
        ("dqn", {"loss": lambda learner, batch: {"loss": batch.reward[:, None]}}, r"shape \(64,\)"),
        ("dqn", {"extra_loss": print}, "'dqn' would ignore extra_loss"),
        ("pqn", {"q_values": print}, "'pqn' would ignore q_values"),
        ("impala", {"targets": print}, "'impala' would ignore targets"),
        ("ppo", {"sequence_length": 2}, "'ppo' would ignore sequence_length"),
        ("dqn", {"extras": print}, "'dqn' would ignore extras"),
        ("dqn", {"network": print}, "should be from jaxrl.make_network"),
        (
            "ppo",
            {"targets": lambda params, rollout, outputs: {"target": outputs["value"]}},
            "should lead with",
        ),
    ],
)
def test_a_part_that_does_not_fit_is_refused(agent, parts, cause):
    with pytest.raises(ValueError, match=cause):
        train = jaxrl.make_train(
            config_for(agent), env=probes.late_reward, agent=with_parts(**parts)
        )
        jax.eval_shape(train, KEY)


def test_a_settings_class_joins_the_keys_of_the_agent_that_it_extends():
    class Settings(jaxrl.AgentSettings):
        gamma: float = 0.5
        weight: float = 2.0
        """What it says."""

    jaxrl.register("agent", "weighted-sac", Settings, extends="sac")(with_parts())
    config = jaxrl.load_config("sac/mujoco", {"agent.name": "weighted-sac"})
    assert (config.agent.gamma, config.agent.weight, config.agent.tau) == (0.5, 2, 0.005)
    assert type(config.agent).model_fields["rollout_length"].default == 1
    assert (
        "agent.weight = 2.0\n    What it says."
        in cli("show", "sac/mujoco", "agent.name=weighted-sac").out
    )
    assert jaxrl.make_trainer(config).num_updates
    with pytest.raises(ValueError, match=r"subclass of jaxrl\.EnvSettings"):
        jaxrl.register("env", "wrong", Settings)
