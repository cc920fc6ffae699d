"""Every built-in agent, set up to learn a probe quickly."""

import jax

import jaxrl
from jaxrl.core.registry import components
from jaxrl.runs.loading import open_loop

KEY = jax.random.key(0)
AGENTS = [name for name, component in components["agent"].items() if not component.plugin]
ONLY_DISCRETE, ONLY_CONTINUOUS = ["dqn", "pqn", "quick", "iqn", "spr", "bbf"], ["td3", "sac"]
DISCRETE = [name for name in AGENTS if name not in ONLY_CONTINUOUS]
CONTINUOUS = [name for name in AGENTS if name not in ONLY_DISCRETE]
PRESETS = {name: f"{name}/{'cartpole' if name in DISCRETE else 'pendulum'}" for name in AGENTS}
PRESETS |= dict.fromkeys(["spr", "bbf"], "dqn/cartpole")

REPLAY = {
    "total_steps": 10_000,
    "agent.learning_rate": 3e-3,
    "agent.anneal_learning_rate": True,
    "agent.buffer_size": 2_000,
    "agent.learning_starts": 256,
    "agent.batch_size": 64,
    "agent.gradient_steps": 64,
    "agent.n_step": 1,
}
CRITICS = REPLAY | {"agent.tau": 0.05, "agent.critic_learning_rate": None}
SHORT_RETURNS = {"agent.final_n_step": 1, "agent.first_gamma": 0.5}
SUPPORT = {"agent.min_value": -3, "agent.max_value": 5}
SPR = REPLAY | SUPPORT | {"agent.hidden_size": 32, "agent.jumps": 2, "agent.prediction_coef": 0.5}
OWN_SETTINGS = {
    "impala": {"agent.learning_rate": 3e-3, "lag": 0, "total_steps": 320_000},
    "iqn": REPLAY | {"agent.hidden_size": 32},
    "spr": SPR | {"agent.name": "spr"},
    "bbf": SPR
    | SHORT_RETURNS
    | {"agent.name": "bbf", "agent.target_period": 1, "agent.tau": 0.05, "agent.resets": 2_000},
    "ppo": {"agent.learning_rate": 3e-3},
    "a2c": {"agent.learning_rate": 3e-2},
    "reinforce": {"agent.learning_rate": 1e-2},
    "pqn": {"agent.learning_rate": 3e-3, "total_steps": 40_000},
    "dqn": REPLAY,
    "quick": REPLAY | SHORT_RETURNS | SUPPORT,
    "ddpg": CRITICS | {"network.normalize_observations": False},
    "td3": CRITICS,
    "sac": CRITICS | {"agent.initial_temperature": 0.01},
}


def config_for(agent, without=(), **settings):
    """Dots in keys are written as double underscores. `without` are keys to leave unset."""
    overrides = {
        "total_steps": 80_000,
        "env.num_envs": 16,
        "agent.rollout_length": 16,
        "agent.gamma": 0.5,
        "agent.normalize_rewards": False,
        "network.hidden_sizes": 16,
    }
    changes = {key.replace("__", "."): value for key, value in settings.items()}
    overrides |= OWN_SETTINGS[agent] | changes
    return jaxrl.load_config(
        PRESETS[agent], {k: x for k, x in overrides.items() if k not in without}
    )


def trained_state(config, env):
    return jaxrl.make_train(config, env=env)(KEY)


def trained(config, env):
    state, metrics = trained_state(config, env)
    return jaxrl.make_trainer(config, env=env).policy(state), metrics


def first_rollout(config, env):
    loop = open_loop(config.with_factories(env=env))
    return loop, *collected(loop, jax.jit(loop.init)(KEY))


def collected(loop, state):
    position, rollout = jax.jit(loop.collect)(state)
    return state._replace(**position._asdict()), rollout


def learning(loop):
    """A function from a state and a rollout to the state after learning, and the metrics."""

    def learn(state, rollout):
        agent, metrics = loop.learn(state, rollout)
        return state._replace(agent=agent), metrics

    return jax.jit(learn)
