"""Trained agents that no longer learn: playing, scoring, saving, loading and sharing them."""
