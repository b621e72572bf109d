"""The parsers that we wrote, on bytes that no writer would give them."""
