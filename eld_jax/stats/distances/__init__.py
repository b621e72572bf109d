"""How far one sample lies from another."""
