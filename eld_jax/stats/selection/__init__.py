"""Which images to take from a pool, and how much of each source."""
