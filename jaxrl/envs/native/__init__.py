"""Games that are written in JAX."""
