"""Learning from a teacher's actions, or from recorded play."""

from jaxrl.core.errors import InputError
from jaxrl.core.extension import Extension, Hooks, Opening
from jaxrl.core.settings import Config
from jaxrl.extensions.imitation import dagger
from jaxrl.extensions.imitation.adversarial import imitate
from jaxrl.extensions.imitation.experts import load_expert
from jaxrl.extensions.imitation.settings import ENV_TEACHES, ImitationSettings, TeacherSettings
from jaxrl.extensions.imitation.teaching import with_teacher
from jaxrl.extensions.selfplay import duel
from jaxrl.extensions.selfplay.players import load_player


def _load(config: Config[ImitationSettings], opening: Opening) -> Hooks | None:
    hooks, settings = Hooks(), config.agent
    loaded = {}
    name = settings.teacher if isinstance(settings, TeacherSettings) else None
    if name and name != ENV_TEACHES and opening.training:
        teacher = load_player(name, greedy=True)
        loaded[f"agent.teacher = {name}"] = teacher.weights
        duel.check_built_in(config, "agent.teacher")
        if not getattr(config.env, "can_stay", True):
            raise InputError("agent.teacher needs env.can_stay = true, since a teacher may stay")
        hooks = hooks._replace(wrap_env=lambda env, config, agent: with_teacher(env, teacher))
    if settings.imitate:
        # Once there is a checkpoint, the expert's moves are in it.
        expert = None if opening.folder else load_expert(settings.imitate, config)
        loaded[f"agent.imitate = {settings.imitate}"] = expert
        hooks = hooks._replace(
            wrap_agent=lambda build, config, env: imitate(
                build(config, env), config.agent, env, expert
            )
        )
    return hooks._replace(loaded=loaded) if loaded else None


EXTENSION = Extension(
    settings=[TeacherSettings, ImitationSettings], load=_load, wrap_algorithm=dagger.wrap_algorithm
)
