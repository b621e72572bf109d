"""The models of Guth, Kadkhodaie and Simoncelli (2025), and their files."""
