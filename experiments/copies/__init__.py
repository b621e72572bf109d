"""How well copies are found, beside other tools."""
