"""Scored sets in, results out."""
