"""From a diagnosis to a better training set: selection, mixing, export and feature metrics."""
