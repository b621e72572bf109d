"""A scored set, in memory and on disk."""
