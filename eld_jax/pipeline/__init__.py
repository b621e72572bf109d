"""The one loop that runs measures over a source, and what is built on it."""
