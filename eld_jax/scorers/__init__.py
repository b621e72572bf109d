"""Density models, and the scorers made from them."""
