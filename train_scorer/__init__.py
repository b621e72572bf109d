"""Train a density model and save it as a scorer."""
