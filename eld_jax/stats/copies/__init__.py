"""Which images are copies of each other. It needs no JAX."""
