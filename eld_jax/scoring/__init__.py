"""From sources to energies, and from energies to comparisons."""
