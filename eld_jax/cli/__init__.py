"""Parse, call, print. Commands import what they use when they run, so `--help` loads no JAX."""
