"""From a diagnosis to a better training set: selection, mixing and export."""
