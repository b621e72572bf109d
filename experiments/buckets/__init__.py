"""A real S3 server on loopback, and the benchmark of reading from it."""
