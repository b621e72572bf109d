"""Trained density models, ready to use."""
