"""Whatever turns a batch of pixels into named columns: scorers, encoders and hashes."""
