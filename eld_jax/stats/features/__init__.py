"""Statistics of feature vectors."""
