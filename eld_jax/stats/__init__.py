"""Statistics of energies and features: arrays in, arrays out."""
