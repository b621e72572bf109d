"""Density models: the protocol, the registry, and one file for each kind."""
