"""One script per table, figure or benchmark. Run them as `python -m experiments.NAME`."""
