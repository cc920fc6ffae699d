"""The habits of a notebook."""

import jax
import numpy as np
import optuna
import optuna_search
import pytest
from helpers import identical, keys, small_config

import jaxrl

KEY = jax.random.key(0)


def test_other_values_of_a_setting_are_not_traced_again():
    traces = []

    def counted(config, env):
        traces.append(config)
        return jaxrl.make_agent(config, env)

    train = jaxrl.make_train(small_config(total_steps=128), agent=counted)
    first, before = train(KEY, {"agent.learning_rate": 1e-3}), len(traces)
    for rate in (2e-3, np.float32(0.25), 1):
        state, metrics = train(KEY, {"agent.learning_rate": rate})
        assert metrics["learning_rate"][0] == pytest.approx(rate)
        assert not identical(state.params, first[0].params)
    assert len(traces) == before


def test_a_plain_number_may_still_steer_python():
    def branching(config, env):
        return jaxrl.make_agent(
            config.replace({"agent.learning_rate": 0.5}) if config.agent.gamma < 0.6 else config,
            env,
        )

    train = jaxrl.make_train(small_config(total_steps=128), agent=branching)
    assert train(KEY, {"agent.gamma": 0.5})[1]["learning_rate"][0] == 0.5


def test_metrics_become_a_row_for_each_seed_and_update():
    _, metrics = jax.vmap(jaxrl.make_train(small_config(total_steps=256)))(keys(4, 7))
    table = jaxrl.to_table(metrics, seeds=[4, 7])
    assert [*table][:2] == ["seed", "step"]
    assert (table["seed"].tolist(), table["step"].tolist()) == ([4, 4, 7, 7], [128, 256] * 2)
    assert table["loss"][2] == metrics["loss"][1, 0]
    assert jaxrl.to_table(jax.tree.map(lambda x: x[0], metrics))["seed"].tolist() == [0, 0]
    with pytest.raises(ValueError, match="2 runs, and seeds has 1"):
        jaxrl.to_table(metrics, seeds=[4])


@pytest.mark.slow
def test_the_optuna_example_prunes_through_its_callback():
    for lowest, state in ((0, "COMPLETE"), (1e9, "PRUNED")):
        pruner, sampler = optuna.pruners.ThresholdPruner(lowest), optuna.samplers.RandomSampler(0)
        study = optuna.create_study(pruner=pruner, sampler=sampler)
        study.optimize(lambda trial: optuna_search.objective(trial, 2048), n_trials=1)
        assert study.trials[0].state.name == state
