"""Recorded play, and images, as examples to learn from."""
