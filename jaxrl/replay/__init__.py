"""Replay as a part of an agent's state: arrays only, updated in place on the device."""
