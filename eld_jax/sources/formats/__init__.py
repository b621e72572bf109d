"""One file for each kind of container."""
