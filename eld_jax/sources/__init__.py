"""Images and plain scores, read from the files that people have."""
