"""How much of a distance is sampling noise."""
