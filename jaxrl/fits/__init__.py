"""The host's side of learning from recorded play: datasets, and the runs that fit models."""
