"""Training steps, with their checkpoints and logs."""
