"""The side features. This is the one list that loads them."""

from jaxrl.core.extension import installed
from jaxrl.extensions import (
    balance,
    imitation,
    language,
    offline,
    selfplay,
    skills,
    teams,
    transfer,
)
from jaxrl.extensions.offline import load_model

__all__ = ["load_model"]

# The order in which their wrappers nest is part of the checkpoints' format.
installed += [
    selfplay.EXTENSION,
    offline.EXTENSION,
    language.EXTENSION,
    balance.EXTENSION,
    skills.EXTENSION,
    imitation.EXTENSION,
    teams.EXTENSION,
    transfer.EXTENSION,
]
