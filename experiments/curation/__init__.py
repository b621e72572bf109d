"""Does a selection train a better network? The pools, the methods and the probes."""
