"""From bytes to pixels. It imports no JAX, so that workers start quickly."""
