"""Files of scores from other tools."""
