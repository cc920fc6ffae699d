"""A plug-in that has another process move to fresh emulators often, as the fixture does here."""

from jaxrl.envs.host import emulators

emulators.GENERATION_STEPS = 40
