"""Statistics of energies, in pure JAX: arrays in, arrays out."""
