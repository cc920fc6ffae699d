"""The host's side of a run: starting, driving and resuming it, and its folder."""
